/* One scheduler's reference to a shared channel, and the waits of its fibers there.
 *
 * A wait has a case for each time that it names a shared channel. The cases go into the channels'
 * queues when the wait begins. The thread that wins one does the transfer, and posts the handle's
 * notice; the wait is decided when that is delivered, or by whatever else tries to decide it first.
 */
#pragma once

#include "loop/inbox.h"
#include "loop/loop.h"
#include "thread/shared_channel.h"
#include "thread/spin.h"

struct shared_handle {
    struct reference reference;
    struct scheduler *scheduler;
    struct list in_owner;
    /* NULL until shared_handle_connect. */
    struct inbox *inbox;
    struct inbox_message notice;
    /* All its cases; and, under the channel's lock, those that have won a wait not yet decided. */
    struct list cases;
    struct list won;
    struct spin spin;
};

/* The caller has a reference to the channel, or has just made it. Returns NULL for no memory. */
struct shared_handle *shared_handle_new(struct scheduler *scheduler,
                                        struct shared_channel *channel);

/* Withdraws the waits that are left, whose fibers must never run again. */
void shared_handle_delete(struct shared_handle *handle);

/* Must succeed once before a wait. Returns false with errno set. */
bool shared_handle_connect(struct shared_handle *handle);

/* Makes `reference` one to the handle's channel, for a message to `holder`, which may be NULL. */
void shared_handle_share(struct shared_handle *handle, struct reference *reference,
                         struct shared_channel *holder);

/* Between these two, the calls of shared_channel.h may be made. */
struct shared_channel *shared_handle_lock(const struct shared_handle *handle);
void shared_handle_unlock(struct shared_handle *handle);

/* Add one alternative to the coming wait of `self`, as waitq_add does. The second takes the offer
 * over. If that is NULL, or the case has no memory, `waiter` wins at once with no result. */
void shared_handle_add_reader(struct shared_handle *handle, struct fiber *self,
                              struct waiter *waiter);
void shared_handle_add_writer(struct shared_handle *handle, struct fiber *self,
                              struct waiter *waiter, struct message *offer);

/* For a wait that one of those waiters has won. Returns false if it was for want of memory. A
 * reader's message, or NULL, is the caller's. */
bool shared_handle_take_result(struct fiber *self, struct message **message);
