#include "loop/signal.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>

/* A handler belongs to the process, so each signal belongs to at most one loop. */
static struct watched_signal {
    struct loop *_Atomic loop;
    atomic_bool is_pending;
    struct sigaction earlier;
    struct list watches;
} signals[NSIG];

static atomic_int watched_count;
static atomic_int running_handlers;

static _Thread_local bool is_worker_thread;

static void on_signal(int number)
{
    int failure = errno;
    atomic_fetch_add(&running_handlers, 1);
    struct loop *loop = atomic_load(&signals[number].loop);
    if (loop != NULL) {
        atomic_store(&signals[number].is_pending, true);
        loop_alert(loop);
    }
    atomic_fetch_sub(&running_handlers, 1);
    errno = failure;
}

static void install(int number, struct sigaction *earlier)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, earlier);
}

void signal_leave_to_main_thread(void)
{
    is_worker_thread = true;
}

const char *signal_find_obstacle(const struct loop *loop, int number)
{
    if (is_worker_thread)
        return "signals stay with the main thread";
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    if (sigismember(&blocked, number))
        return "it is blocked in this thread";
    const struct loop *owner = atomic_load(&signals[number].loop);
    return owner != NULL && owner != loop ? "another Lua state in this process watches it" : NULL;
}

static void deliver_all(struct loop_part *part)
{
    const struct loop *loop = container_of(part, struct loop, signals);
    if (atomic_load(&watched_count) == 0)
        return;
    for (struct watched_signal *signal = signals; signal < signals + NSIG; signal++) {
        if (atomic_load(&signal->loop) != loop || !atomic_exchange(&signal->is_pending, false))
            continue;
        list_each (link, &signal->watches) {
            struct signal_watch *watch = container_of(link, struct signal_watch, in_signal);
            watch->deliver(watch);
        }
    }
}

static void stop_all(struct loop_part *part)
{
    const struct loop *loop = container_of(part, struct loop, signals);
    for (struct watched_signal *signal = signals; signal < signals + NSIG; signal++) {
        while (atomic_load(&signal->loop) == loop)
            signal_watch_stop(container_of(signal->watches.next, struct signal_watch, in_signal));
    }
}

void signal_watch_start(struct signal_watch *watch, struct loop *loop)
{
    struct watched_signal *signal = &signals[watch->number];
    struct loop *owner = NULL;
    if (loop->signals.on_alert == NULL) {
        loop->signals = (struct loop_part){.on_alert = deliver_all, .on_destroy = stop_all};
        loop_add_part(loop, &loop->signals);
    }
    list_create(&watch->in_signal);
    if (atomic_compare_exchange_strong(&signal->loop, &owner, loop)) {
        atomic_fetch_add(&watched_count, 1);
        atomic_store(&signal->is_pending, false);
        list_create(&signal->watches);
        install(watch->number, &signal->earlier);
    } else if (owner != loop) {
        /* A state on another thread has taken it since signal_find_obstacle. */
        return;
    }
    list_append(&signal->watches, &watch->in_signal);
    install(watch->number, NULL);
}

void signal_watch_stop(struct signal_watch *watch)
{
    struct watched_signal *signal = &signals[watch->number];
    if (list_is_empty(&watch->in_signal))
        return;
    list_remove(&watch->in_signal);
    list_create(&watch->in_signal);
    if (!list_is_empty(&signal->watches))
        return;
    sigaction(watch->number, &signal->earlier, NULL);
    atomic_store(&signal->loop, NULL);
    atomic_fetch_sub(&watched_count, 1);
    /* A handler on another thread may still be using the loop, which may be about to be freed. */
    while (atomic_load(&running_handlers) > 0)
        sched_yield();
}

bool signal_reinstall(struct loop *loop, int number)
{
    bool is_watched = atomic_load(&signals[number].loop) == loop;
    if (is_watched)
        install(number, NULL);
    return is_watched;
}
