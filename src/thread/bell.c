#include "thread/bell.h"

#include <errno.h>

/* Long enough for the thread that was just answered to wake up and ask again. */
#define LINGERING (MILLISECOND / 20)

enum { MOST_TURNS_OFF = 127 };

void bell_create(struct bell *bell)
{
    *bell = (struct bell){0};
    pthread_mutex_init(&bell->lock, NULL);
    sem_init(&bell->rung, 0, 0);
}

void bell_destroy(struct bell *bell)
{
    sem_destroy(&bell->rung);
    pthread_mutex_destroy(&bell->lock);
}

void bell_connect(struct bell *bell, struct ev_loop *ev, ev_async *async)
{
    pthread_mutex_lock(&bell->lock);
    bell->ev = ev;
    bell->async = async;
    pthread_mutex_unlock(&bell->lock);
}

void bell_ring(struct bell *bell)
{
    pthread_mutex_lock(&bell->lock);
    if (bell->ev != NULL)
        ev_async_send(bell->ev, bell->async);
    pthread_mutex_unlock(&bell->lock);
    if (!atomic_exchange(&bell->is_rung, true))
        sem_post(&bell->rung);
}

void bell_linger(struct bell *bell)
{
    if (bell->turns_off > 0) {
        bell->turns_off--;
        return;
    }
    nanos deadline = clock_now() + LINGERING;
    while (!bell->is_rung) {
        if (clock_now() < deadline)
            continue;
        /* Rings are rare, or the ringer needs this very core. */
        bell->turns_off = bell->penalty;
        bell->penalty = bell->penalty < MOST_TURNS_OFF ? 2 * bell->penalty + 1 : MOST_TURNS_OFF;
        return;
    }
    bell->penalty /= 2;
}

bool bell_sleep(struct bell *bell, nanos deadline)
{
    struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
    while (deadline == FOREVER ? sem_wait(&bell->rung) : sem_timedwait(&bell->rung, &until)) {
        if (errno != EINTR)
            return false;
    }
    bell->is_rung = false;
    return true;
}
