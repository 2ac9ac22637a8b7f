/* A descriptor that any thread, or a signal handler, can make readable. */
#pragma once

#include <stdbool.h>

struct wakeup {
    int read_fd;
    int write_fd;
};

/* Returns false with errno set. */
bool wakeup_open(struct wakeup *wakeup);
void wakeup_close(const struct wakeup *wakeup);

void wakeup_send(const struct wakeup *wakeup);

/* Makes it unreadable again. */
void wakeup_clear(const struct wakeup *wakeup);
