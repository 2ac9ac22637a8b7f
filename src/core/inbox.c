#include "core/inbox.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/loop.h"

struct inbox {
    atomic_size_t references;
    pthread_mutex_t lock;
    struct list letters;
    /* NULL once the scheduler has closed. */
    struct ev_loop *ev;
    ev_async arrival;
};

static struct letter *take_oldest(struct inbox *inbox)
{
    struct letter *letter = NULL;
    pthread_mutex_lock(&inbox->lock);
    if (!list_is_empty(&inbox->letters)) {
        letter = container_of(list_shift(&inbox->letters), struct letter, in_inbox);
        letter->is_posted = false;
    }
    pthread_mutex_unlock(&inbox->lock);
    return letter;
}

static void deliver_all(struct inbox *inbox)
{
    for (struct letter *letter; (letter = take_oldest(inbox)) != NULL;)
        letter->deliver(letter);
}

static void on_arrival(struct ev_loop *ev, ev_async *arrival, int events)
{
    (void)ev, (void)events;
    deliver_all(container_of(arrival, struct inbox, arrival));
}

struct inbox *inbox_acquire(struct loop *loop)
{
    if (loop->inbox == NULL) {
        struct inbox *inbox = loop_open(loop) != NULL ? malloc(sizeof(*inbox)) : NULL;
        if (inbox == NULL)
            return NULL;
        *inbox = (struct inbox){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .ev = loop->ev};
        list_create(&inbox->letters);
        ev_async_init(&inbox->arrival, on_arrival);
        ev_async_start(loop->ev, &inbox->arrival);
        loop->inbox = inbox;
    }
    inbox_retain(loop->inbox);
    return loop->inbox;
}

void inbox_retain(struct inbox *inbox)
{
    atomic_fetch_add(&inbox->references, 1);
}

void inbox_release(struct inbox *inbox)
{
    if (atomic_fetch_sub(&inbox->references, 1) > 1)
        return;
    ASSERT(inbox->ev == NULL && list_is_empty(&inbox->letters));
    pthread_mutex_destroy(&inbox->lock);
    free(inbox);
}

bool inbox_post(struct inbox *inbox, struct letter *letter)
{
    pthread_mutex_lock(&inbox->lock);
    bool is_open = inbox->ev != NULL;
    if (is_open && !letter->is_posted) {
        letter->is_posted = true;
        list_append(&inbox->letters, &letter->in_inbox);
        /* Under the lock, as the loop could be destroyed right after it. */
        ev_async_send(inbox->ev, &inbox->arrival);
    }
    pthread_mutex_unlock(&inbox->lock);
    return is_open;
}

bool inbox_recall(struct inbox *inbox, struct letter *letter)
{
    pthread_mutex_lock(&inbox->lock);
    bool was_posted = letter->is_posted;
    if (was_posted)
        list_remove(&letter->in_inbox);
    letter->is_posted = false;
    pthread_mutex_unlock(&inbox->lock);
    return was_posted;
}

void inbox_close(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    ev_async_stop(inbox->ev, &inbox->arrival);
    inbox->ev = NULL;
    pthread_mutex_unlock(&inbox->lock);
    deliver_all(inbox);
    inbox_release(inbox);
}
