#include "io/errand.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

/* Ample for the resolver, and small enough for thousands of threads. */
enum { THREAD_STACK_SIZE = 1024 * 1024 };

static void errand_delete(struct errand *errand)
{
    if (errand->destroy != NULL)
        errand->destroy(errand);
    pthread_mutex_destroy(&errand->lock);
    free(errand);
}

static void *run_thread(void *argument)
{
    struct errand *errand = argument;
    errand->run(errand);
    pthread_mutex_lock(&errand->lock);
    errand->is_done = true;
    bool has_owner = errand->ev != NULL;
    if (has_owner)
        ev_async_send(errand->ev, &errand->finished);
    pthread_mutex_unlock(&errand->lock);
    if (!has_owner)
        errand_delete(errand);
    return NULL;
}

/* The thread blocks all signals, so that they go on interrupting the loop's sleep. */
static int start_thread(struct errand *errand)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pthread_t thread;
    int failure = pthread_create(&thread, &attributes, run_thread, errand);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

static void on_finished(struct ev_loop *ev, ev_async *finished, int events)
{
    (void)events;
    ev_async_stop(ev, finished);
    waitq_wake_all(&container_of(finished, struct errand, finished)->waiters, WAIT_DONE);
}

int errand_start(struct errand *errand, struct loop *loop)
{
    struct ev_loop *ev = loop_open(loop);
    if (ev == NULL)
        return errno;
    errand->ev = ev;
    errand->is_done = false;
    pthread_mutex_init(&errand->lock, NULL);
    waitq_create(&errand->waiters);
    ev_async_init(&errand->finished, on_finished);
    ev_async_start(ev, &errand->finished);
    int failure = start_thread(errand);
    if (failure != 0) {
        ev_async_stop(ev, &errand->finished);
        pthread_mutex_destroy(&errand->lock);
    }
    return failure;
}

static bool is_done(struct errand *errand)
{
    pthread_mutex_lock(&errand->lock);
    bool result = errand->is_done;
    pthread_mutex_unlock(&errand->lock);
    return result;
}

enum wait_status errand_wait(struct errand *errand, struct fiber *self,
                             const struct wait_kind *kind, nanos timeout)
{
    while (!is_done(errand)) {
        if (timeout == 0)
            return WAIT_TIMED_OUT;
        struct waiter waiter;
        waitq_add(&errand->waiters, self, &waiter);
        enum wait_status status = wait_park_holding(self, kind, timeout);
        if (status != WAIT_DONE)
            return status;
    }
    return WAIT_DONE;
}

void errand_release(struct errand *errand)
{
    waitq_wake_all(&errand->waiters, WAIT_CLOSED);
    pthread_mutex_lock(&errand->lock);
    ev_async_stop(errand->ev, &errand->finished);
    errand->ev = NULL;
    bool has_thread = !errand->is_done;
    pthread_mutex_unlock(&errand->lock);
    if (!has_thread)
        errand_delete(errand);
}
