#include "core/channel.h"

enum { FIRST_RING_SIZE = 16 };

void channel_create(struct channel *channel, uint32_t capacity)
{
    *channel = (struct channel){.capacity = capacity};
    waitq_create(&channel->readers);
    waitq_create(&channel->writers);
}

int channel_slot(const struct channel *channel, uint32_t position)
{
    uint32_t index = channel->head + position;
    return (int)(index < channel->ring_size ? index : index - channel->ring_size) + 1;
}

static int push(struct channel *channel)
{
    ASSERT(channel->count < channel->ring_size && waitq_is_empty(&channel->readers));
    return channel_slot(channel, channel->count++);
}

static int shift(struct channel *channel)
{
    ASSERT(channel->count > 0 && waitq_is_empty(&channel->readers));
    uint32_t slot = channel->head + 1;
    channel->head = slot < channel->ring_size ? slot : 0;
    channel->count--;
    return (int)slot;
}

bool channel_can_put_to_ring(const struct channel *channel)
{
    return channel->count < channel->ring_size && !channel->is_closed &&
           waitq_is_empty(&channel->readers);
}

int channel_put_to_ring(struct channel *channel)
{
    return channel_can_put_to_ring(channel) ? push(channel) : NO_SLOT;
}

int channel_get_from_ring(struct channel *channel)
{
    if (channel->count == 0 || !waitq_is_empty(&channel->writers))
        return NO_SLOT;
    return shift(channel);
}

struct transfer channel_put(struct channel *channel)
{
    int slot = channel_put_to_ring(channel);
    if (slot != NO_SLOT)
        return (struct transfer){.kind = TRANSFER_BUFFERED, .slot = slot};
    struct waiter *reader = waitq_wake_one(&channel->readers, WAIT_DONE);
    if (reader != NULL)
        return (struct transfer){.kind = TRANSFER_DIRECT, .peer = reader};
    if (channel->is_closed)
        return (struct transfer){.kind = TRANSFER_CLOSED};
    if (unlikely(channel_can_put_to_ring(channel)))
        return (struct transfer){.kind = TRANSFER_AGAIN};
    bool has_room = channel->count < channel->capacity;
    return (struct transfer){.kind = has_room ? TRANSFER_MUST_GROW : TRANSFER_MUST_WAIT};
}

struct transfer channel_get(struct channel *channel)
{
    int slot = channel_get_from_ring(channel);
    if (slot != NO_SLOT)
        return (struct transfer){.kind = TRANSFER_BUFFERED, .slot = slot};
    struct waiter *writer = waitq_wake_one(&channel->writers, WAIT_DONE);
    /* Other threads have won the waits of all the writers. */
    if (unlikely(writer == NULL && channel->count > 0))
        return (struct transfer){.kind = TRANSFER_BUFFERED, .slot = shift(channel)};
    if (writer == NULL)
        return (struct transfer){.kind = channel->is_closed ? TRANSFER_CLOSED : TRANSFER_MUST_WAIT};
    if (channel->count == 0)
        return (struct transfer){.kind = TRANSFER_DIRECT, .peer = writer};
    /* The ring is full, so the slot that the oldest message leaves is the newest one's. */
    ASSERT(channel->count == channel->capacity && !channel->is_closed);
    shift(channel);
    return (struct transfer){.kind = TRANSFER_BUFFERED, .slot = push(channel), .peer = writer};
}

bool channel_can_put(const struct channel *channel)
{
    return channel->is_closed || channel->count < channel->capacity ||
           !waitq_is_empty(&channel->readers);
}

bool channel_can_get(const struct channel *channel)
{
    return channel->is_closed || channel->count > 0 || !waitq_is_empty(&channel->writers);
}

uint32_t channel_next_ring_size(const struct channel *channel)
{
    uint32_t size = channel->ring_size == 0 ? FIRST_RING_SIZE : channel->ring_size * 2;
    return size < channel->capacity ? size : channel->capacity;
}

void channel_use_ring(struct channel *channel, uint32_t size)
{
    channel->ring_size = size;
    channel->head = 0;
}

void channel_close(struct channel *channel)
{
    channel->is_closed = true;
    waitq_wake_all(&channel->readers, WAIT_CLOSED);
    waitq_wake_all(&channel->writers, WAIT_CLOSED);
}
