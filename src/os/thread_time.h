#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Whether the thread uses the processor during the next millisecond. True if the system does not
 * tell. */
bool os_thread_is_computing(pthread_t thread);
