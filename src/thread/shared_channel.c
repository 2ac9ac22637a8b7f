#include "thread/shared_channel.h"

#include <stdlib.h>

#include "thread/spin.h"

/* Far longer than the lock is held, unless its holder has lost its core. */
enum { TRIES_BEFORE_SLEEP = 100 };

static atomic_size_t channel_count;

size_t shared_channel_count_all(void)
{
    return channel_count;
}

struct shared_channel *shared_channel_new(uint32_t capacity)
{
    struct shared_channel *channel = malloc(sizeof(*channel));
    if (channel == NULL)
        return NULL;
    *channel = (struct shared_channel){.lock = PTHREAD_MUTEX_INITIALIZER, .capacity = capacity};
    list_create(&channel->buffer);
    list_create(&channel->readers);
    list_create(&channel->writers);
    list_create(&channel->references);
    channel_count++;
    return channel;
}

void shared_channel_delete(struct shared_channel *channel)
{
    ASSERT(list_is_empty(&channel->buffer) && list_is_empty(&channel->references));
    ASSERT(list_is_empty(&channel->readers) && list_is_empty(&channel->writers));
    pthread_mutex_destroy(&channel->lock);
    channel_count--;
    free(channel);
}

void shared_channel_lock(struct shared_channel *channel)
{
    for (int tries = 0; tries < TRIES_BEFORE_SLEEP; tries++) {
        if (likely(pthread_mutex_trylock(&channel->lock) == 0))
            return;
        spin_relax();
    }
    pthread_mutex_lock(&channel->lock);
}

void shared_channel_unlock(struct shared_channel *channel)
{
    pthread_mutex_unlock(&channel->lock);
}

/* The oldest waiter whose wait this call has claimed, or NULL. Those before it were too late. */
static struct shared_waiter *claim_oldest(struct list *queue)
{
    while (!list_is_empty(queue)) {
        struct shared_waiter *waiter = container_of(list_shift(queue), struct shared_waiter, link);
        list_create(&waiter->link);
        if (!atomic_exchange(waiter->is_claimed, true))
            return waiter;
    }
    return NULL;
}

static bool hand_to_reader(struct shared_channel *channel, struct message *message)
{
    struct shared_waiter *reader = claim_oldest(&channel->readers);
    if (reader == NULL)
        return false;
    ASSERT(channel->count == 0 && reader->message == NULL);
    reader->message = message;
    reader->wake(reader, SHARED_DONE);
    return true;
}

enum shared_result shared_channel_put(struct shared_channel *channel, struct message *message)
{
    if (channel->is_closed)
        return SHARED_CLOSED;
    if (hand_to_reader(channel, message))
        return SHARED_DONE;
    if (channel->count >= channel->capacity)
        return SHARED_MUST_WAIT;
    list_append(&channel->buffer, &message->link);
    channel->count++;
    return SHARED_DONE;
}

enum shared_result shared_channel_get(struct shared_channel *channel, struct message **message)
{
    struct shared_waiter *writer = claim_oldest(&channel->writers);
    if (writer != NULL) {
        ASSERT(channel->count >= channel->capacity && !channel->is_closed);
        list_append(&channel->buffer, &writer->message->link);
        writer->message = NULL;
        writer->wake(writer, SHARED_DONE);
    } else if (channel->count > 0) {
        channel->count--;
    } else {
        return channel->is_closed ? SHARED_CLOSED : SHARED_MUST_WAIT;
    }
    *message = message_at(list_shift(&channel->buffer));
    return SHARED_DONE;
}

void shared_channel_put_back(struct shared_channel *channel, struct message *message)
{
    if (!hand_to_reader(channel, message)) {
        list_prepend(&channel->buffer, &message->link);
        channel->count++;
    }
}

bool shared_channel_has_waiter(const struct list *queue, const atomic_bool *own)
{
    list_each (link, queue) {
        const atomic_bool *is_claimed = container_of(link, struct shared_waiter, link)->is_claimed;
        if (is_claimed != own && !*is_claimed)
            return true;
    }
    return false;
}

bool shared_channel_enqueue(struct shared_channel *channel, struct shared_waiter *waiter)
{
    bool is_writer = waiter->message != NULL;
    const struct list *peers = is_writer ? &channel->readers : &channel->writers;
    if (channel->is_closed ||
        (is_writer ? channel->count < channel->capacity : channel->count > 0) ||
        shared_channel_has_waiter(peers, waiter->is_claimed))
        return false;
    list_append(is_writer ? &channel->writers : &channel->readers, &waiter->link);
    return true;
}

void shared_channel_close(struct shared_channel *channel, struct list *discarded)
{
    if (discarded != NULL && !channel->is_closed) {
        list_append_all(discarded, &channel->buffer);
        channel->count = 0;
    }
    channel->is_closed = true;
    for (struct shared_waiter *waiter; (waiter = claim_oldest(&channel->readers)) != NULL ||
                                       (waiter = claim_oldest(&channel->writers)) != NULL;)
        waiter->wake(waiter, SHARED_CLOSED);
}
