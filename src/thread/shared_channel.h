/* A channel that any threads can share: its buffer, and who meets whom. Its rules are those of
 * core/channel.h. Knows nothing of Lua; shared_handle.h ties it to fibers.
 *
 * A wait may have waiters in several channels, and can also be decided on its own thread. So
 * whoever would decide it must first claim it, and only the first claim counts.
 * Invariant: a waiter is claimed and served under one holding of its channel's lock. So a thread
 * that has taken that lock to withdraw it sees the whole transfer, or none will happen. */
#pragma once

#include <pthread.h>

#include "thread/message.h"

struct inbox;

struct shared_channel {
    pthread_mutex_t lock;
    struct list buffer;
    struct list readers;
    struct list writers;
    uint32_t capacity;
    uint32_t count;
    bool is_closed;
    /* For the waiters' `wake`: where the thread that has the lock has posted a notice. */
    struct inbox *to_alert;
    /* These are reference.c's. */
    struct list references;
    atomic_size_t reference_count;
    uint64_t last_search;
    struct shared_channel *next_in_search, *found_from;
    struct shared_channel *anchor;
    uint64_t anchored_in;
};

enum shared_result { SHARED_MUST_WAIT, SHARED_DONE, SHARED_CLOSED };

struct shared_waiter {
    /* In `readers` or `writers`, or linked to itself. */
    struct list link;
    /* One for all waiters of a wait. */
    atomic_bool *is_claimed;
    /* What a writer offers, or what a reader has been given. The waiter owns it. */
    struct message *message;
    /* Is called, under the lock, for the waiter that has won its wait. It may reuse `link`. */
    void (*wake)(struct shared_waiter *, enum shared_result);
};

/* The caller gives it its first reference. Returns NULL if there is no memory. */
struct shared_channel *shared_channel_new(uint32_t capacity);
void shared_channel_delete(struct shared_channel *channel);

/* How many there are in the process, for finding leaks. */
size_t shared_channel_count_all(void);

/* Those after these two must be called between them. */
void shared_channel_lock(struct shared_channel *channel);
void shared_channel_unlock(struct shared_channel *channel);

/* The message changes hands only with SHARED_DONE. */
enum shared_result shared_channel_put(struct shared_channel *channel, struct message *message);
enum shared_result shared_channel_get(struct shared_channel *channel, struct message **message);

/* Undoes a get. The buffer may then hold more than its capacity. */
void shared_channel_put_back(struct shared_channel *channel, struct message *message);

/* Queues a waiter, as a writer if it has a message; or returns false, if the call need not wait. */
bool shared_channel_enqueue(struct shared_channel *channel, struct shared_waiter *waiter);

/* Whether an unclaimed waiter is in `readers` or `writers`, but for those of the wait `own`. */
bool shared_channel_has_waiter(const struct list *queue, const atomic_bool *own);

/* If it was open and `discarded` is not NULL, the buffered messages move to that list. */
void shared_channel_close(struct shared_channel *channel, struct list *discarded);
