/* Watching a signal, and putting the earlier handler back afterwards, which libev does not do. */
#pragma once

#include <signal.h>

#include "core/loop.h"

struct signal_watch {
    ev_signal watcher;
    struct list in_loop;
    /* What was in place before this loop first watched the signal, and what libev put there. */
    struct sigaction earlier;
    struct sigaction installed;
};

/* NULL if the signal can be watched from this loop and thread; else the reason. */
const char *signal_find_obstacle(struct loop *loop, int number);

/* The loop must be open, and the watcher's callback and signal set. */
void signal_watch_start(struct signal_watch *watch, struct loop *loop);
void signal_watch_stop(struct signal_watch *watch, struct loop *loop);

/* If the signal is watched, puts libev's handler back over any other and returns true. */
bool signal_reinstall(struct loop *loop, int number);

void signal_stop_all(struct loop *loop);
