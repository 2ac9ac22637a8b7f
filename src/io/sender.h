/* The lowest transport of a stream, which also sends its leftovers: bytes that it has taken and the
 * system does not have yet. Those are what set_buffer gathers, a TLS record for which there was no
 * room, and a piece of a file that the blocking pool writes. They go out in the background, so a
 * sender can outlive its stream: see delivery.h.
 *
 * The thread that ends the process sends the leftovers of all threads, so each use of a sender, or
 * of a layer over it, is made under its lock. The fast path takes none. Invariant: only the owner's
 * thread moves or frees `unsent`, and while a file job runs nobody else touches it. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "io/buffer.h"
#include "io/nonblocking.h"
#include "io/transport.h"
#include "loop/fd.h"

/* What the user believes of the last write, and so whether its loss would be news. */
enum belief {
    BELIEF_NOTHING_WRITTEN,
    BELIEF_WRITTEN,
    /* Input has been read since. */
    BELIEF_ANSWERED,
    /* A read has since failed, timed out or met the end. */
    BELIEF_IN_DOUBT,
    BELIEF_FAILED,
};

struct sender {
    struct transport transport;
    /* Itself, or the topmost layer over it. */
    struct transport *top;
    struct buffer unsent;
    /* How far the fast path may fill `unsent`. 0 shuts it. */
    size_t append_end;
    /* How many bytes may stay for more to join them. */
    size_t buffer_limit;
    /* What went out after the user's last byte, such as a close_notify. Nobody would miss it. */
    size_t trailer;
    int fd;
    enum descriptor_kind kind;
    /* An errno that has stopped the sending. The next call takes it, and the one after tries again;
     * but on a socket it stays, since no byte may follow a gap. */
    int failure;
    enum belief belief;
    atomic_flag lock;
    /* Other processes use the descriptor, so it is neither shut down nor drained. */
    bool is_shared;
    bool is_accepted;
    /* The leftovers go out as soon as there is room, and not only when no fiber can run. */
    bool is_due;
    /* These two are to follow the leftovers. */
    bool must_shut_down;
    bool must_sync;
    /* A write to this file has held the thread for too long. */
    bool is_slow;
    /* The last one, or NULL. */
    struct file_job *job;

    /* Where its stream's calls wait. NULL once that is closed. */
    struct fd_watch *stream_watch;
    /* These are in use only while it has work. The source keeps the loop polling; it has no
     * waiters, so it does not keep the script running. */
    struct fd_watch watch;
    ev_prepare before_sleep;
    struct loop_source source;
    struct waitq nobody;
    /* Called when it may get on, and when the loop is destroyed under it. */
    void (*on_event)(struct sender *);
};

/* For zeroed memory. */
void sender_create(struct sender *sender, struct fd_watch *stream_watch, enum descriptor_kind kind);

/* Unlike a mutex, this may be tried by a signal handler. Returns false after `patience`. */
bool lock_within(atomic_flag *lock, nanos patience);

static inline void sender_lock(struct sender *sender)
{
    lock_within(&sender->lock, FOREVER);
}

/* For the owner's thread. Has the loop see to what is left. */
void sender_unlock(struct sender *sender);

/* The fast path. Returns false if the bytes do not fit, or would be the first. */
static inline bool sender_append(struct sender *sender, const char *bytes, size_t size)
{
    if (sender->append_end == 0 || sender->unsent.end + size > sender->append_end)
        return false;
    size_t end = sender->unsent.end;
    memcpy(sender->unsent.memory + end, bytes, size);
    __atomic_store_n(&sender->unsent.end, end + size, __ATOMIC_RELEASE);
    return true;
}

/* The rest need the lock. */
bool sender_has_job(const struct sender *sender);

/* Not while it has a job. */
static inline size_t sender_count_unsent(const struct sender *sender)
{
    return __atomic_load_n(&sender->unsent.end, __ATOMIC_ACQUIRE) - sender->unsent.start;
}

/* Sends what it can, or starts a file job. An impatient call holds the thread for the disk instead,
 * and may come from any thread. */
void sender_push(struct sender *sender, bool is_impatient);

/* These two return as a transport's methods do. The second flushes unless `size` more bytes fit in
 * the buffer. */
int sender_flush(struct sender *sender);
int sender_make_room(struct sender *sender, size_t size);

/* After a failure: forgets up to `size` of the newest leftovers, and returns their count. */
size_t sender_take_back(struct sender *sender, size_t size);

/* Returns false if there is no loop, or no memory. */
bool sender_join_loop(struct sender *sender, struct loop *loop);
void sender_leave_loop(struct sender *sender);

/* For one that has left the loop, and has no job. */
void sender_drop_leftovers(struct sender *sender);
