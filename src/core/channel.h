/* A channel's rules: who meets whom, and which slot of the ring a message takes. The messages
 * themselves belong to the caller, who moves them as each `struct transfer` says.
 *
 * Invariants: readers wait only while the buffer is empty, writers only while it is full, and
 * nobody waits on a closed channel. A transfer is final once it is returned: the peer's wait is
 * decided, and it has only to be given, or relieved of, its message before anything switches. */
#pragma once

#include "core/wait.h"

#define CHANNEL_MAX_CAPACITY INT32_MAX

/* Slots count from 1, as in a Lua table. */
enum { NO_SLOT = 0 };

struct channel {
    struct waitq readers;
    struct waitq writers;
    uint32_t capacity;
    uint32_t count;
    /* The ring grows towards `capacity` as it fills. `head` counts from 0. */
    uint32_t ring_size;
    uint32_t head;
    bool is_closed;
};

enum transfer_kind {
    /* With the waiting `peer`, past the buffer. */
    TRANSFER_DIRECT,
    /* With `slot`. After a get, the message of `peer`, if there is one, goes to the same slot. */
    TRANSFER_BUFFERED,
    /* Nothing has happened in the other cases. */
    TRANSFER_MUST_WAIT,
    TRANSFER_CLOSED,
    TRANSFER_MUST_GROW,
    /* Other threads had won the waits of all the readers, which are gone now. */
    TRANSFER_AGAIN,
};

struct transfer {
    enum transfer_kind kind;
    int slot;
    struct waiter *peer;
};

void channel_create(struct channel *channel, uint32_t capacity);

struct transfer channel_put(struct channel *channel);
struct transfer channel_get(struct channel *channel);

/* The transfers that involve nothing but the ring. They return its slot, or else do nothing and
 * return NO_SLOT. */
bool channel_can_put_to_ring(const struct channel *channel);
int channel_put_to_ring(struct channel *channel);
int channel_get_from_ring(struct channel *channel);

/* Whether the call would end without waiting, if only by failing. */
bool channel_can_put(const struct channel *channel);
bool channel_can_get(const struct channel *channel);

/* The slot of the buffered message that has `position` others before it. */
int channel_slot(const struct channel *channel, uint32_t position);

/* The size for TRANSFER_MUST_GROW. The caller lays the messages out from slot 1 of a ring of that
 * size, and then calls channel_use_ring. */
uint32_t channel_next_ring_size(const struct channel *channel);
void channel_use_ring(struct channel *channel, uint32_t size);

/* Wakes all waiters with WAIT_CLOSED. Buffered messages can still be read. */
void channel_close(struct channel *channel);
