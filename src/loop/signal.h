/* Watching a signal from a loop, and putting the earlier handler back afterwards.
 * libev's own signal watchers wake no host, restore nothing, and abort if two loops share one. */
#pragma once

#include <signal.h>

#include "loop/loop.h"

struct signal_watch {
    int number;
    /* Runs as a libev callback does, and must not stop a watch. */
    void (*deliver)(struct signal_watch *);
    void *owner;
    struct list in_signal;
};

/* For a thread of a pool. It does not block them, as a program that it starts would inherit that.
 */
void signal_leave_to_main_thread(void);

/* NULL if the signal can be watched from this loop and thread; else the reason. */
const char *signal_find_obstacle(const struct loop *loop, int number);

/* The loop must be open. */
void signal_watch_start(struct signal_watch *watch, struct loop *loop);
void signal_watch_stop(struct signal_watch *watch);

/* If the loop watches the signal, puts its handler back over any other and returns true. */
bool signal_reinstall(struct loop *loop, int number);
