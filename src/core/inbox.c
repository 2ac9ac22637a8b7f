#include "core/inbox.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/loop.h"

struct inbox {
    atomic_size_t references;
    pthread_mutex_t lock;
    struct list letters;
    /* The woken thread needs `lock` at once, so the system call that wakes it has its own. */
    pthread_mutex_t alert_lock;
    /* NULL once the scheduler has closed. Either lock keeps it as it is. */
    struct loop *loop;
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

void inbox_deliver_all(struct inbox *inbox)
{
    for (struct letter *letter; (letter = take_oldest(inbox)) != NULL;)
        letter->deliver(letter);
}

struct inbox *inbox_acquire(struct loop *loop)
{
    if (loop->inbox == NULL) {
        struct inbox *inbox = loop_open(loop) != NULL ? malloc(sizeof(*inbox)) : NULL;
        if (inbox == NULL)
            return NULL;
        *inbox = (struct inbox){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .loop = loop};
        pthread_mutex_init(&inbox->alert_lock, NULL);
        list_create(&inbox->letters);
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
    ASSERT(inbox->loop == NULL && list_is_empty(&inbox->letters));
    pthread_mutex_destroy(&inbox->lock);
    pthread_mutex_destroy(&inbox->alert_lock);
    free(inbox);
}

bool inbox_post_quietly(struct inbox *inbox, struct letter *letter)
{
    pthread_mutex_lock(&inbox->lock);
    bool is_open = inbox->loop != NULL;
    if (is_open && !letter->is_posted) {
        letter->is_posted = true;
        list_append(&inbox->letters, &letter->in_inbox);
    }
    pthread_mutex_unlock(&inbox->lock);
    return is_open;
}

void inbox_alert(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->alert_lock);
    if (inbox->loop != NULL)
        loop_alert(inbox->loop);
    pthread_mutex_unlock(&inbox->alert_lock);
}

bool inbox_post(struct inbox *inbox, struct letter *letter)
{
    /* The letter's delivery may give up the sender's reference. */
    inbox_retain(inbox);
    bool is_open = inbox_post_quietly(inbox, letter);
    inbox_alert(inbox);
    inbox_release(inbox);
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
    pthread_mutex_lock(&inbox->alert_lock);
    inbox->loop = NULL;
    pthread_mutex_unlock(&inbox->alert_lock);
    pthread_mutex_unlock(&inbox->lock);
    inbox_deliver_all(inbox);
    inbox_release(inbox);
}
