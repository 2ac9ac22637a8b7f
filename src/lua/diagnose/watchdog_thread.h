/* A thread that notices a fiber which holds on to the scheduler's, and a signal that asks for a
 * dump. Both have to work while no switch comes, so it nudges the scheduler's thread with SIGURG.
 * There is no thread, handler or observer while both are off. */
#pragma once

#include <pthread.h>

#include "loop/loop.h"

enum watchdog_request {
    /* Of the fiber that stalls. */
    REQUEST_TRACEBACK = 1,
    REQUEST_DUMP = 2,
};

struct watchdog;

/* All are called on the scheduler's thread. */
struct watchdog_host {
    /* In a signal handler: arranges for watchdog_take to be called soon, if a fiber is running. */
    void (*on_request)(struct watchdog *);
    /* In a signal handler: that has not happened, so the dump has to be made here. */
    void (*dump_in_handler)(struct watchdog *);
    /* As observers' are. */
    void (*on_turn_end)(struct watchdog *, struct fiber *);
    void (*on_poll_end)(struct watchdog *);
};

struct watchdog {
    struct scheduler *scheduler;
    const struct watchdog_host *host;
    struct observer observer;
    bool watches_main;
    volatile sig_atomic_t is_polling;
    volatile sig_atomic_t unanswered_nudges;
    _Atomic pthread_t owner;
    atomic_int requests;
    atomic_int dump_signal;

    /* The process that has the thread, or 0: the child of a fork has none. */
    pid_t process;
    pthread_t thread;
    struct wakeup wakeup;
    pthread_mutex_t lock;
    /* Under the lock. */
    bool must_stop;
    nanos longest_turn;
    struct {
        /* 0 while none that is watched runs. */
        uint64_t id;
        nanos started_at;
        bool is_named;
        char name[256];
    } turn;
};

void watchdog_create(struct watchdog *watchdog, struct scheduler *scheduler,
                     const struct watchdog_host *host);

/* FOREVER and 0 turn the two off. Returns 0, or an errno having changed nothing. */
int watchdog_configure(struct watchdog *watchdog, nanos longest_turn, int dump_signal);

/* Returns whether that was asked for, which it is no longer. */
static inline bool watchdog_take(struct watchdog *watchdog, enum watchdog_request request)
{
    if (request == REQUEST_DUMP)
        watchdog->unanswered_nudges = 0;
    return (atomic_load(&watchdog->requests) & request) &&
           (atomic_fetch_and(&watchdog->requests, ~(int)request) & request);
}

/* One line on stderr, without the C library's lock or an allocation. */
__attribute__((format(printf, 1, 2))) void watchdog_print(const char *format, ...);
