/* The one way by which another thread wakes a fiber: it posts a message, and the scheduler's own
 * thread delivers that at its next poll. An inbox is counted, so that a sender can outlive the
 * scheduler, and it needs no descriptor beyond the loop's. */
#pragma once

#include "base/list.h"

struct inbox;
struct loop;

/* Part of the sender's own struct. */
struct inbox_message {
    struct list in_inbox;
    /* Under the inbox's lock. A message starts zeroed. */
    bool is_posted;
    /* Runs on the scheduler's thread. It may decide waits, but must not switch or call Lua.
     * Messages that were posted before the scheduler closes are delivered then, with no waiter
     * left. */
    void (*deliver)(struct inbox_message *);
};

/* The loop's inbox with a reference for the caller, or NULL with errno set. A wait for a message
 * needs wait_expect_outside. */
struct inbox *inbox_acquire(struct loop *loop);

/* The rest may be called from any thread. */
void inbox_retain(struct inbox *inbox);
void inbox_release(struct inbox *inbox);

/* Returns false if the scheduler has closed: the message then stays the sender's. Posting a message
 * that has not been delivered yet adds no second delivery. */
bool inbox_post(struct inbox *inbox, struct inbox_message *message);

/* Its two halves, for a sender with a lock to give up before the other thread wakes. */
bool inbox_post_quietly(struct inbox *inbox, struct inbox_message *message);
void inbox_alert(struct inbox *inbox);

/* On the scheduler's thread: takes a message back, and returns whether it was still posted. */
bool inbox_recall(struct inbox *inbox, struct inbox_message *message);

/* On that thread: delivers now what the next poll would. */
void inbox_deliver_all(struct inbox *inbox);
