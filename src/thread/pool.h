/* A pool of threads that trade requests for answers. Knows nothing of Lua.
 *
 * The owner and each worker have an end, from which they send tasks. The owner's tasks are taken
 * first in, first out. Of a worker's, the subtasks, it takes the newest and others steal the
 * oldest. Invariant: a task is in one list at a time: its sender's `queued`, its worker's
 * `running`, and its sender's `answered`. Every task is answered once, and its sender then deletes
 * it. Invariant: while a task is queued, no worker is listed in `idle` unless another is on its
 * way. One lock guards it all; what is done under it is far shorter than the least of tasks. */
#pragma once

#include "base/clock.h"
#include "thread/family.h"
#include "thread/message.h"
#include "thread/notifier.h"

struct answer {
    enum {
        ANSWER_RETURNED,
        ANSWER_RAISED,
        /* Its worker broke down. The message is plain text. */
        ANSWER_LOST,
        /* No thread could be started. There is no message, but an `error_number`. */
        ANSWER_UNSTAFFED,
        /* It was cancelled in the queue. */
        ANSWER_DROPPED,
        /* It answers no task: a worker tells the owner of an error that nobody caught. */
        ANSWER_REPORT,
    } kind;
    int error_number;
    /* In the first three kinds, NULL only if there was no memory. */
    struct message *message;
    /* What the task's exchanges have met, for the region of whoever awaits it. */
    unsigned marks;
};

struct task {
    struct list link;
    enum { TASK_QUEUED, TASK_RUNNING, TASK_ANSWERED } state;
    atomic_bool is_cancelled;
    /* Its worker has yet to hear that. Such tasks are at the front of `running`. */
    bool is_newly_cancelled;
    struct pool_end *sender;
    struct pool_end *worker;
    nanos started_at;
    struct message *request;
    struct answer answer;
    /* Its worker's own: what to cancel. */
    void *scope;
};

void task_delete(struct task *task);

/* It lasts as long as the pool. A worker's serves one thread, and after it the next. */
struct pool_end {
    struct thread_pool *pool;
    struct notifier notifier;
    struct list queued;
    struct list answered;
    /* Tasks that were sent from here and are not answered yet. */
    size_t expected;

    /* The rest is for workers. */
    struct family_member member;
    struct list running;
    /* In the pool's `idle` or `helpers`, or linked to itself. */
    struct list in_waiting;
    /* Tasks that this thread may still take. At 0 it only helps with subtasks, and then ends. */
    size_t allowance;
    bool has_thread;
    /* It has no task in hand, and will take one. */
    bool is_free;
    bool has_asked_for_task;
    /* Tasks have left fibers running, which are no daemons. */
    bool has_fibers;
    atomic_bool has_cancellation;
    /* It has come to no cancellation point since the last one. */
    bool is_deaf;
};

struct pool_counts {
    size_t threads, queued, running;
    uint64_t completed, failed, cancelled, stolen;
};

struct pool_options {
    size_t size;
    size_t tasks_per_thread;
    const struct family_member *owner;
    /* The body of a thread. It polls until POOL_END and returns ANSWER_RETURNED; or gives up, and
     * returns the answer for the tasks that this costs. */
    struct answer (*serve)(struct pool_end *worker);
    /* For `serve` to read. The pool takes them over. */
    struct message *origin;
    struct message *setup;
};

struct thread_pool {
    struct pool_options options;
    pthread_mutex_t lock;
    struct pool_counts counts;
    /* Workers that wait for a task: with none in hand, latest first; and while theirs wait. */
    struct list idle;
    struct list helpers;
    /* Workers that are free, those that are still starting included. */
    size_t free_count;
    size_t queued_subtasks;
    size_t workers_with_fibers;
    /* Below `size` from when a thread could not set itself up, until the pool is drained. */
    size_t most_threads;
    /* The owner will poll again. */
    bool is_heard;
    bool is_closing;
    /* The workers cancel their fibers as they end, and do not wait for them. */
    atomic_bool is_hurried;
    atomic_bool is_aborted;
    /* Each thread that ends joins the one that ended before it, so only the last is left to join.
     */
    bool has_last_thread;
    pthread_t last_thread;
    struct pool_end owner;
    struct pool_end workers[];
};

enum pool_news {
    /* The end's notifier will tell when there is some. */
    POOL_NOTHING,
    POOL_ANSWER,
    POOL_TASK,
    /* To a worker: stop. To the owner: all tasks have ended, and the fibers that they left;
     * and the threads too if it is closing.
     */
    POOL_END,
};

/* Starts no thread. Returns NULL, having released the messages, if there is no memory. */
struct thread_pool *pool_new(struct pool_options options);

/* Lets the workers end once every task is answered. */
void pool_close(struct thread_pool *pool);

/* Stops the workers, joins their threads and frees the pool. If a task or a set-up is unfinished
 * and the threads take longer than `patience`, it leaves them to themselves, and the pool to them;
 * but if it `awaits_clean_up`, only while one is deaf. */
void pool_delete(struct thread_pool *pool, nanos patience, bool awaits_clean_up);

/* Whether a worker has yet to hear of a cancellation. */
bool pool_is_deaf(struct thread_pool *pool);

struct pool_counts pool_count(struct thread_pool *pool);

struct running_task {
    struct message *request;
    size_t worker;
    nanos age;
};

/* Describes up to `most` of them, and returns how many. The caller releases each request. */
size_t pool_list_running(struct thread_pool *pool, struct running_task *tasks, size_t most);

/* Takes the request over. Returns NULL if there is no memory. */
struct task *pool_submit(struct pool_end *sender, struct message *request);

/* For the task's sender: drops it from the queue, or tells its worker. */
void pool_cancel(struct task *task);

bool pool_is_queued(struct task *task);

/* For the sender of a subtask: if that is still queued, makes it the newest. */
void pool_hasten(struct task *task);

/* Neither waits. `task` is set for POOL_ANSWER and POOL_TASK; the latter needs `has_room`. An owner
 * that is hurried does not wait for the fibers that tasks have left. */
enum pool_news pool_poll_as_owner(struct thread_pool *pool, bool is_hurried, struct task **task);
enum pool_news pool_poll(struct pool_end *worker, bool has_room, bool has_fibers,
                         struct task **task);

/* Takes the message over. Returns false if the owner would not get it. */
bool pool_report(struct thread_pool *pool, struct message *message);

/* For the task's worker: hands it back to its sender. Returns whether it was cancelled. */
bool pool_answer(struct task *task, struct answer answer, bool has_fibers);

/* One of the worker's running tasks that is newly cancelled, or NULL. Cheap if there is none. */
struct task *pool_take_cancelled(struct pool_end *worker);
