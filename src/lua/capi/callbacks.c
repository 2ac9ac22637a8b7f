/* The C API's watches and timers. A struct fiber_loop is the runtime. */
#include <errno.h>
#include <stdlib.h>

#include "io/peer.h"
#include "loop/fd.h"
#include "lua/capi/capi.h"

_Static_assert((int)FIBER_READABLE == EV_READ && (int)FIBER_WRITABLE == EV_WRITE, "same bits");

struct fiber_watch {
    struct fd_watch core;
    /* It counts as an outside wait while there are any. */
    int events;
    fiber_watch_callback *callback;
    void *data;
};

struct fiber_timer {
    struct timer core;
    struct runtime *runtime;
    fiber_callback *callback;
    void *data;
};

struct fiber_loop *capi_loop(lua_State *L)
{
    struct runtime *runtime = capi_runtime(L);
    errno = ECANCELED;
    bool is_open = !runtime->is_closed && loop_open(&runtime->loop) != NULL;
    return is_open ? (struct fiber_loop *)runtime : NULL;
}

static void on_event(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev;
    struct fiber_watch *watch = container_of(io, struct fiber_watch, core.io);
    fd_watch_note_use(&watch->core);
    /* After an error, the extension's own call will tell the cause. */
    watch->callback(watch->data, io->fd,
                    events & EV_ERROR ? watch->events : events & watch->events);
}

struct fiber_watch *capi_watch_new(struct fiber_loop *loop, int fd, fiber_watch_callback *callback,
                                   void *data)
{
    struct runtime *runtime = (struct runtime *)loop;
    if (runtime->is_closed || fd_probe(fd, 0) < 0 || !loop_can_watch(&runtime->loop, fd)) {
        errno = EBADF;
        return NULL;
    }
    struct fiber_watch *watch = malloc(sizeof(*watch));
    if (watch == NULL)
        return NULL;
    *watch = (struct fiber_watch){.callback = callback, .data = data};
    if (!fd_watch_create(&watch->core, &runtime->loop, fd)) {
        free(watch);
        return NULL;
    }
    ev_set_cb(&watch->core.io, on_event);
    peer_note_port(fd);
    return watch;
}

void capi_watch_set(struct fiber_watch *watch, int events)
{
    /* NULL once the state has closed. */
    struct loop *loop = watch->core.loop;
    events &= FD_BOTH_EVENTS;
    if (loop == NULL || events == watch->events)
        return;
    loop->scheduler->outside_waits =
        loop->scheduler->outside_waits + (events != 0) - (watch->events != 0);
    watch->events = events;
    fd_watch_set(&watch->core, events);
    fd_watch_note_use(&watch->core);
}

void capi_watch_free(struct fiber_watch *watch)
{
    capi_watch_set(watch, 0);
    fd_watch_destroy(&watch->core);
    free(watch);
}

static void fire(struct timer *core)
{
    const struct fiber_timer *timer = container_of(core, struct fiber_timer, core);
    timer->callback(timer->data);
}

struct fiber_timer *capi_timer_new(struct fiber_loop *loop, fiber_callback *callback, void *data)
{
    struct fiber_timer *timer = malloc(sizeof(*timer));
    if (timer != NULL)
        *timer = (struct fiber_timer){{.fire = fire}, (struct runtime *)loop, callback, data};
    return timer;
}

void capi_timer_set(struct fiber_timer *timer, double seconds)
{
    /* Closing has dropped all timers at once, without telling each. */
    if (timer->runtime->is_closed)
        return;
    struct scheduler *scheduler = &timer->runtime->scheduler;
    timer_stop(&scheduler->timers, &timer->core);
    if (seconds >= 0) {
        timer_start(&scheduler->timers, &timer->core, timeout_from_seconds(seconds));
        /* A host may be about to sleep for a time that it has asked for already. */
        loop_alert_host(scheduler_loop(scheduler));
    }
}

void capi_timer_free(struct fiber_timer *timer)
{
    capi_timer_set(timer, FIBER_FOREVER);
    free(timer);
}
