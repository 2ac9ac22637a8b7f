#include "loop/inbox.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "loop/loop.h"

struct inbox {
    struct loop_part part;
    atomic_size_t references;
    pthread_mutex_t lock;
    struct list messages;
    /* The woken thread needs `lock` at once, so the system call that wakes it has its own. */
    pthread_mutex_t alert_lock;
    /* NULL once the scheduler has closed. Either lock keeps it as it is. */
    struct loop *loop;
    unsigned fork_count;
};

/* At a fork, a thread that the child does not have may have held either lock. */
static void lock(struct inbox *inbox, pthread_mutex_t *mutex)
{
    if (unlikely(inbox->fork_count != loop_fork_count)) {
        inbox->fork_count = loop_fork_count;
        pthread_mutex_init(&inbox->lock, NULL);
        pthread_mutex_init(&inbox->alert_lock, NULL);
    }
    pthread_mutex_lock(mutex);
}

static struct inbox_message *take_oldest(struct inbox *inbox)
{
    struct inbox_message *message = NULL;
    lock(inbox, &inbox->lock);
    if (!list_is_empty(&inbox->messages)) {
        message = container_of(list_shift(&inbox->messages), struct inbox_message, in_inbox);
        message->is_posted = false;
    }
    pthread_mutex_unlock(&inbox->lock);
    return message;
}

void inbox_deliver_all(struct inbox *inbox)
{
    for (struct inbox_message *message; (message = take_oldest(inbox)) != NULL;)
        message->deliver(message);
}

static void on_alert(struct loop_part *part)
{
    inbox_deliver_all(container_of(part, struct inbox, part));
}

static void close_inbox(struct loop_part *part)
{
    struct inbox *inbox = container_of(part, struct inbox, part);
    lock(inbox, &inbox->lock);
    lock(inbox, &inbox->alert_lock);
    inbox->loop = NULL;
    pthread_mutex_unlock(&inbox->alert_lock);
    pthread_mutex_unlock(&inbox->lock);
    inbox_deliver_all(inbox);
    inbox_release(inbox);
}

struct inbox *inbox_acquire(struct loop *loop)
{
    if (loop_open(loop) == NULL)
        return NULL;
    if (loop->inbox == NULL) {
        struct inbox *inbox = malloc(sizeof(*inbox));
        if (inbox == NULL)
            return NULL;
        *inbox = (struct inbox){.references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .loop = loop};
        pthread_mutex_init(&inbox->alert_lock, NULL);
        inbox->fork_count = loop_fork_count;
        list_create(&inbox->messages);
        inbox->part = (struct loop_part){.on_alert = on_alert, .on_destroy = close_inbox};
        loop_add_part(loop, &inbox->part);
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
    ASSERT(inbox->loop == NULL && list_is_empty(&inbox->messages));
    pthread_mutex_destroy(&inbox->lock);
    pthread_mutex_destroy(&inbox->alert_lock);
    free(inbox);
}

bool inbox_post_quietly(struct inbox *inbox, struct inbox_message *message)
{
    lock(inbox, &inbox->lock);
    bool is_open = inbox->loop != NULL;
    if (is_open && !message->is_posted) {
        message->is_posted = true;
        list_append(&inbox->messages, &message->in_inbox);
    }
    pthread_mutex_unlock(&inbox->lock);
    return is_open;
}

void inbox_alert(struct inbox *inbox)
{
    lock(inbox, &inbox->alert_lock);
    if (inbox->loop != NULL)
        loop_alert(inbox->loop);
    pthread_mutex_unlock(&inbox->alert_lock);
}

bool inbox_post(struct inbox *inbox, struct inbox_message *message)
{
    /* The message's delivery may give up the sender's reference. */
    inbox_retain(inbox);
    bool is_open = inbox_post_quietly(inbox, message);
    inbox_alert(inbox);
    inbox_release(inbox);
    return is_open;
}

bool inbox_recall(struct inbox *inbox, struct inbox_message *message)
{
    lock(inbox, &inbox->lock);
    bool was_posted = message->is_posted;
    if (was_posted)
        list_remove(&message->in_inbox);
    message->is_posted = false;
    pthread_mutex_unlock(&inbox->lock);
    return was_posted;
}
