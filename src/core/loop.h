/* The private libev loop: where the thread sleeps, and how the outside world wakes fibers. */
#pragma once

#include <ev.h>

#include "core/clock.h"
#include "core/list.h"

struct inbox;
struct waitq;

/* A queue that the outside world may wake, such as the readers of a signal channel. Like a hold,
 * but only while somebody waits in it. */
struct loop_feed {
    struct list in_loop;
    const struct waitq *queue;
};

struct loop {
    /* Made on first use. libev aborts when it cannot allocate, so a program that needs only
     * channels and timers never meets it. */
    struct ev_loop *ev;
    /* libev's epoll descriptor, unless another thread took that number first. */
    int backend_fd;
    ev_timer alarm;
    /* Outside events that are being waited for. While there are any, idleness is no deadlock. */
    size_t holds;
    struct list feeds;
    struct list signals;
    /* Made on first use. */
    struct inbox *inbox;
};

void loop_create(struct loop *loop);
void loop_destroy(struct loop *loop);

/* The libev loop, or NULL with errno set. Watcher callbacks run on any fiber's stack; they may
 * decide waits, but must not switch or call Lua. */
struct ev_loop *loop_open(struct loop *loop);

/* Whether `fd` is the loop's own descriptor. Watching that would abort. */
bool loop_owns(const struct loop *loop, int fd);

bool loop_can_wake_someone(const struct loop *loop);

/* Runs the callbacks of what has happened, first sleeping for up to `delay` if nothing has.
 * A signal ends the sleep. */
void loop_run(struct loop *loop, nanos delay);
