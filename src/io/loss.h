/* The process's one count of failures that nobody handled, and of messages and bytes that were
 * lost. Under a stand-alone interpreter it decides the exit status. Any thread may add to it. */
#pragma once

#include <stdbool.h>

/* Writes `text` to stderr as it is, and counts it. */
void loss_report(const char *text);

bool loss_has_occurred(void);
