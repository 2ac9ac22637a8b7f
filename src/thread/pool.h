/* A pool of threads that trade messages of bytes for answers. Knows nothing of Lua.
 *
 * The owner's tasks wait in one line, first in, first out. Those that a worker forks wait in that
 * worker's own queue: it takes the newest, and others steal the oldest.
 * Invariant: a task is in one list at a time: a queue, then its worker's `running`, then its
 * sender's mailbox. Whoever takes it out of the mailbox deletes it.
 * Invariant: while a task is queued, no worker is listed in `idle` unless another is on its way.
 * One lock guards it all; what is done under it is far shorter than the least of tasks. */
#pragma once

#include <stdatomic.h>

#include "core/list.h"
#include "thread/bell.h"

struct loop;

/* Owns its bytes, which are NULL if there was no memory for them. */
struct message {
    char *bytes;
    size_t size;
};

struct message message_copy(const char *bytes, size_t size);

enum task_state { TASK_QUEUED, TASK_RUNNING, TASK_ANSWERED };

enum task_outcome {
    TASK_RETURNED,
    TASK_RAISED,
    /* Its worker broke down. The message is plain text. */
    TASK_LOST,
    /* No thread could be started. There is no message, but an `error_number`. */
    TASK_UNSTAFFED,
};

struct answer {
    enum task_outcome outcome;
    int error_number;
    struct message message;
};

struct task {
    struct list link;
    enum task_state state;
    bool is_cancelled;
    struct mailbox *sender;
    struct worker *worker;
    /* For that worker's own use. */
    void *context;
    struct message request;
    struct answer answer;
};

void task_delete(struct task *task);

/* Where the answers for the owner, or for one worker, arrive. It lasts as long as the pool. */
struct mailbox {
    struct bell bell;
    struct list answered;
    /* Tasks that were sent from here and are not answered yet. */
    size_t expected;
};

/* A place for one thread, and after it for the next. */
struct worker {
    struct pool *pool;
    struct mailbox mailbox;
    struct list forked;
    struct list running;
    /* In the pool's `idle` or `helpers`, or linked to itself. */
    struct list in_waiting;
    /* Tasks that this thread may still take. At 0 it only helps with forked ones, and then ends. */
    size_t allowance;
    bool is_live;
    bool is_free;
    /* Whether it has asked for a task yet. */
    bool is_set_up;
    /* Set when one of `running` is cancelled. */
    atomic_bool has_cancellation;
    /* The last thread that was started here, and the one before it, which that one joins. */
    bool has_thread;
    bool has_predecessor;
    pthread_t thread;
    pthread_t predecessor;
};

struct pool_counts {
    size_t threads;
    size_t queued;
    size_t running;
    uint64_t submitted;
    uint64_t completed;
    uint64_t failed;
    uint64_t cancelled;
    uint64_t stolen;
};

struct pool_options {
    size_t size;
    size_t tasks_per_thread;
    /* The body of a thread. It polls until POOL_END and returns an answer with TASK_RETURNED; or
     * gives up, and returns the answer for the tasks that this costs. */
    struct answer (*serve)(struct worker *);
    /* For `serve` to read. The pool takes it over. */
    struct message setup;
};

struct pool {
    struct pool_options options;
    pthread_mutex_t lock;
    struct mailbox owner;
    struct list submitted;
    /* Workers that wait for a task: with none in hand, latest first; and while theirs wait. */
    struct list idle;
    struct list helpers;
    /* Workers with no task in hand that will take one, those that are still starting included. */
    size_t free_count;
    size_t forked_count;
    struct pool_counts counts;
    bool is_closing;
    atomic_bool is_aborted;
    struct worker workers[];
};

/* In what follows, `caller` is the calling worker, or NULL for the owner. */

enum pool_news {
    /* The caller's bell will ring when there is some. */
    POOL_NOTHING,
    POOL_ANSWER,
    POOL_TASK,
    /* To a worker: stop. To the owner: no task is unfinished, nor a thread left if it is closing.
     */
    POOL_END,
};

/* Starts no thread. Returns NULL, having freed the setup, if there is no memory. */
struct pool *pool_new(struct pool_options options);

/* Lets the workers end once every task is answered. */
void pool_close(struct pool *pool);

/* Cancels all tasks, joins the threads and frees the pool. If a task or a set-up is unfinished and
 * the threads take longer than `patience`, it leaves them to themselves, and the pool to them. */
void pool_delete(struct pool *pool, nanos patience);

/* Once a closing pool has said POOL_END, waits the moment until its threads are quite gone. */
void pool_join(struct pool *pool);

struct pool_counts pool_count(struct pool *pool);

static inline struct mailbox *pool_mailbox(struct pool *pool, struct worker *caller)
{
    return caller != NULL ? &caller->mailbox : &pool->owner;
}

/* loop_open, one thread at a time: it checks for spare descriptors and then takes them. */
struct ev_loop *pool_open_loop(struct pool *pool, struct loop *loop);

/* Returns NULL if there is no memory. */
struct task *pool_submit(struct pool *pool, struct worker *caller, const char *bytes, size_t size);

/* For the task's sender. Returns true if it was still queued, and is now deleted. */
bool pool_cancel(struct pool *pool, struct task *task);

/* Never blocks. `task` is set for POOL_ANSWER and POOL_TASK; the latter needs `has_room`. */
enum pool_news pool_poll(struct pool *pool, struct worker *caller, bool has_room,
                         struct task **task);

/* If a task that the worker has forked is still queued, makes it the newest. */
void worker_hasten(struct worker *worker, struct task *task);

/* Hands a running task back to its sender. Returns whether it was cancelled. */
bool worker_answer(struct worker *worker, struct task *task, struct answer answer);

/* If a task was cancelled since the last call, visits all running ones that are. Cheap if not. */
void worker_visit_cancelled(struct worker *worker, void (*visit)(struct task *));
