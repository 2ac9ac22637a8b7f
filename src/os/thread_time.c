#include "os/thread_time.h"

#include <time.h>

bool os_thread_is_computing(pthread_t thread)
{
#ifdef __APPLE__
    (void)thread;
    return true;
#else
    clockid_t clock;
    struct timespec before;
    struct timespec after;
    if (pthread_getcpuclockid(thread, &clock) != 0 || clock_gettime(clock, &before) != 0)
        return false;
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return clock_gettime(clock, &after) == 0 &&
           (after.tv_sec != before.tv_sec || after.tv_nsec != before.tv_nsec);
#endif
}
