/* The poller: a private libev loop, where the thread sleeps and the outside world wakes fibers. */
#pragma once

#include <ev.h>
#include <stdatomic.h>

#include "core/scheduler.h"
#include "os/wakeup.h"

struct fd_table;
struct fd_watch;
struct inbox;

/* A queue that the outside world may wake, such as the readers of a signal channel. Whoever
 * waits in it waits for the outside. */
struct loop_source {
    struct list in_loop;
    const struct waitq *queue;
};

/* What stands on the loop, and must hear of its alerts and of its end. */
struct loop_part {
    struct loop_part *next;
    /* May be NULL. */
    void (*on_alert)(struct loop_part *);
    void (*on_destroy)(struct loop_part *);
};

struct loop;

/* The other threads that run fibers, and can end this one's waits. */
struct loop_peers {
    /* Before a sleep that only they can end. Returns false if none of them ever will. */
    bool (*park)(struct loop *);
    void (*unpark)(struct loop *);
};

struct loop {
    struct poller poller;
    struct scheduler *scheduler;
    /* Made on first use. libev aborts when it cannot allocate, so a program that needs only
     * channels and timers never meets it. */
    struct ev_loop *ev;
    /* Its backend's descriptor, or -1 if that has none. */
    int backend_fd;
    /* `loop_fork_count` when it was opened, or got peers. */
    unsigned fork_count;
    ev_timer alarm;
    /* How long to sleep while libev is not needed. */
    struct timespec nap;
    struct list sources;
    /* May be NULL. Observes the calls on descriptors. */
    void (*on_use)(struct fd_watch *);
    /* NULL if there are none. */
    struct loop_peers *peers;
    size_t waits_for_peers;
    /* Those that wait for the answers of a thread pool. Only a fork wakes them from here. */
    struct waitq pool_owners;
    bool is_parked;

    /* Alerts do not use ev_async, which writes to its descriptor only while libev itself sleeps,
     * and so would not wake a host. */
    struct wakeup wakeup;
    ev_io wakeup_watcher;
    atomic_bool is_alerted;
    /* Whether the thread may be asleep. If not, an alert needs no system call. */
    atomic_bool may_sleep;

    /* libev replaces its descriptor after an event of a closed descriptor that a child still has,
     * and calls that a fork. So the host gets that of a second loop, which watches the first. */
    struct ev_loop *outer;
    int outer_fd;
    ev_io inner_watcher;
    ev_fork renewal;
    bool is_renewed;
    bool needs_another_run;

    /* These three join the parts on first use. */
    struct loop_part *parts;
    struct inbox *inbox;
    struct fd_table *descriptors;
    struct loop_part signals;
};

/* How many forks lie between the process that loaded the module and this one. */
extern unsigned loop_fork_count;

/* The child of a fork shares the kernel's poller with its parent, and has none of the threads. So a
 * loop that had either by then is never run there, and all waits for the outside fail. */
static inline bool loop_is_forked(const struct loop *loop)
{
    return unlikely(loop->fork_count != loop_fork_count) &&
           (loop->ev != NULL || loop->peers != NULL);
}

void loop_create(struct loop *loop, struct scheduler *scheduler);

/* After scheduler_stop. It is then as if new. */
void loop_destroy(struct loop *loop);

static inline struct loop *scheduler_loop(const struct scheduler *scheduler)
{
    return container_of(scheduler->poller, struct loop, poller);
}

static inline void loop_add_part(struct loop *loop, struct loop_part *part)
{
    part->next = loop->parts;
    loop->parts = part;
}

/* The libev loop, or NULL with errno set. Watcher callbacks run on any fiber's stack; they may
 * decide waits, but must not switch or call Lua. */
struct ev_loop *loop_open(struct loop *loop);

/* A descriptor that stays the same, and is readable while loop_run has an event or an alert to
 * take; or -1 with errno set. */
int loop_pollfd(struct loop *loop);

/* Ends the open loop's sleep, and makes loop_pollfd readable until the next loop_run. Any thread
 * may call it, and so may a signal handler. */
void loop_alert(struct loop *loop);

/* The same for a signal handler on the loop's own thread, whether or not the loop is open. */
void loop_cut_sleep_short(struct loop *loop);

/* For work that arises on the loop's own thread while a host may be about to sleep: a fiber that
 * is ready, or a new libev watcher, which only loop_run registers with the kernel. */
static inline void loop_alert_host(struct loop *loop)
{
    if (unlikely(loop->outer != NULL)) {
        loop->needs_another_run = true;
        loop_alert(loop);
    }
}

/* Whether `fd` is a descriptor that the loop keeps to itself. */
bool loop_owns(const struct loop *loop, int fd);

/* Whether libev can watch the open descriptor `fd`. It aborts for one that the kernel refuses. */
bool loop_can_watch(const struct loop *loop, int fd);

/* Peers aside. */
bool loop_can_wake_someone(struct loop *loop);

/* Runs the callbacks of what has happened, first sleeping for up to `delay` if nothing has.
 * A signal ends the sleep. */
void loop_run(struct loop *loop, nanos delay);
