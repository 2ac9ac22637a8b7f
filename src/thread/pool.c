#include "thread/pool.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/loop.h"

/* Tasks run on fibers' stacks. This one compiles modules and runs finalizers. */
#define THREAD_STACK_SIZE ((size_t)4 << 20)

struct message message_copy(const char *bytes, size_t size)
{
    char *copy = bytes != NULL ? malloc(size + 1) : NULL;
    if (copy == NULL)
        return (struct message){0};
    return (struct message){.bytes = memcpy(copy, bytes, size), .size = size};
}

void task_delete(struct task *task)
{
    if (task == NULL)
        return;
    free(task->request.bytes);
    free(task->answer.message.bytes);
    free(task);
}

static struct task *task_at(struct list *link)
{
    return container_of(link, struct task, link);
}

static void delete_tasks(struct list *tasks)
{
    for (struct list *link = tasks->next, *next; link != tasks; link = next) {
        next = link->next;
        task_delete(task_at(link));
    }
}

static void mailbox_create(struct mailbox *mailbox)
{
    bell_create(&mailbox->bell);
    list_create(&mailbox->answered);
}

static void mailbox_destroy(struct mailbox *mailbox)
{
    bell_destroy(&mailbox->bell);
    delete_tasks(&mailbox->answered);
}

/* From here to pool_new, the lock is held. */

static bool is_drained(const struct pool *pool)
{
    return pool->counts.queued == 0 && pool->counts.running == 0;
}

static void ring_workers(struct pool *pool)
{
    for (size_t i = 0; i < pool->options.size; i++) {
        if (pool->workers[i].is_live)
            bell_ring(&pool->workers[i].mailbox.bell);
    }
}

static void stop_waiting(struct worker *worker)
{
    list_remove(&worker->in_waiting);
    list_create(&worker->in_waiting);
}

/* Takes the first worker off `idle` or `helpers`, and returns the bell to ring. */
static struct bell *call_up(struct list *waiting)
{
    struct worker *worker = container_of(waiting->next, struct worker, in_waiting);
    stop_waiting(worker);
    return &worker->mailbox.bell;
}

static void update_freedom(struct worker *worker)
{
    worker->pool->free_count -= worker->is_free;
    worker->is_free = worker->allowance > 0 && list_is_empty(&worker->running);
    worker->pool->free_count += worker->is_free;
}

static void retire(struct worker *worker)
{
    worker->allowance = 0;
    update_freedom(worker);
    stop_waiting(worker);
}

/* Takes a task out of its queue or off its worker. The caller rings the sender. */
static void withdraw(struct pool *pool, struct task *task)
{
    list_remove(&task->link);
    task->sender->expected--;
    if (task->state == TASK_RUNNING) {
        pool->counts.running--;
        update_freedom(task->worker);
    } else {
        pool->counts.queued--;
        pool->forked_count -= task->sender != &pool->owner;
    }
    if (!is_drained(pool))
        return;
    if (task->sender != &pool->owner)
        bell_ring(&pool->owner.bell);
    if (pool->is_closing)
        ring_workers(pool);
}

static void deliver(struct pool *pool, struct task *task, struct answer answer)
{
    withdraw(pool, task);
    if (task->is_cancelled)
        pool->counts.cancelled++;
    else if (answer.outcome == TASK_RETURNED)
        pool->counts.completed++;
    else
        pool->counts.failed++;
    task->state = TASK_ANSWERED;
    task->answer = answer;
    list_append(&task->sender->answered, &task->link);
}

/* Gives the task a copy of `answer`. */
static void fail(struct pool *pool, struct task *task, struct answer answer)
{
    answer.message = message_copy(answer.message.bytes, answer.message.size);
    deliver(pool, task, answer);
    bell_ring(&task->sender->bell);
}

static void fail_all(struct pool *pool, struct list *tasks, struct answer answer)
{
    while (!list_is_empty(tasks))
        fail(pool, task_at(tasks->next), answer);
}

static void *run_thread(void *argument);

/* Returns 0 or an error number. */
static int start_thread(struct worker *worker)
{
    /* The thread inherits the mask, and so never takes a signal, but for its own faults. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigset_t earlier;
    sigfillset(&blocked);
    for (size_t i = 0; i < length_of(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    worker->has_predecessor = worker->has_thread;
    worker->predecessor = worker->thread;
    pthread_t thread;
    pthread_sigmask(SIG_SETMASK, &blocked, &earlier);
    int failure = pthread_create(&thread, &attributes, run_thread, worker);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    pthread_attr_destroy(&attributes);
    if (failure != 0)
        return failure;
    worker->thread = thread;
    worker->has_thread = worker->is_live = true;
    worker->is_set_up = false;
    worker->allowance = worker->pool->options.tasks_per_thread;
    worker->pool->counts.threads++;
    update_freedom(worker);
    return 0;
}

static bool is_short_of_workers(const struct pool *pool)
{
    return pool->counts.queued > pool->free_count;
}

/* Starts a thread for each task that no free worker will take, and calls the helpers for the rest.
 * If the system refuses, those that there are will do; with none, the tasks fail. */
static void staff(struct pool *pool)
{
    struct worker *vacant = pool->workers;
    int failure = 0;
    while (is_short_of_workers(pool) && pool->counts.threads < pool->options.size &&
           !pool->is_aborted && failure == 0) {
        while (vacant->is_live)
            vacant++;
        failure = start_thread(vacant);
    }
    /* A helper's own tasks may have gone back to work, so no single one can be relied on. */
    while (is_short_of_workers(pool) && !list_is_empty(&pool->helpers))
        bell_ring(call_up(&pool->helpers));
    if (failure == 0 || pool->counts.threads > 0)
        return;
    struct answer answer = {.outcome = TASK_UNSTAFFED, .error_number = failure};
    fail_all(pool, &pool->submitted, answer);
}

/* The oldest task in the next worker's queue that has any. There must be one. */
static struct task *steal(struct pool *pool, const struct worker *thief)
{
    size_t victim = (size_t)(thief - pool->workers);
    while (list_is_empty(&pool->workers[victim].forked))
        victim = (victim + 1) % pool->options.size;
    pool->counts.stolen++;
    return task_at(pool->workers[victim].forked.next);
}

/* Forked tasks come first, so that what has begun ends before more begins. A helper leaves what it
 * can to the free workers, since a task that blocks would hold up its own. */
static struct task *take_task(struct pool *pool, struct worker *worker)
{
    bool is_needed = worker->is_free || is_short_of_workers(pool);
    struct task *task;
    if (!list_is_empty(&worker->forked))
        task = task_at(worker->forked.prev);
    else if (is_needed && pool->forked_count > 0)
        task = steal(pool, worker);
    else if (is_needed && worker->allowance > 0 && !list_is_empty(&pool->submitted))
        task = task_at(pool->submitted.next);
    else
        return NULL;
    list_remove(&task->link);
    list_append(&worker->running, &task->link);
    task->state = TASK_RUNNING;
    task->worker = worker;
    pool->forked_count -= task->sender != &pool->owner;
    pool->counts.queued--;
    pool->counts.running++;
    worker->allowance -= worker->allowance > 0;
    update_freedom(worker);
    return task;
}

static enum pool_news find_work(struct pool *pool, struct worker *worker, bool has_room,
                                struct task **task)
{
    bool is_involved = !list_is_empty(&worker->running) || worker->mailbox.expected > 0;
    bool is_wanted = worker->allowance > 0 && !(pool->is_closing && is_drained(pool));
    /* One that has no room and no task is still setting itself up. */
    if (pool->is_aborted || (has_room && !is_involved && !is_wanted)) {
        retire(worker);
        return POOL_END;
    }
    if (!has_room)
        return POOL_NOTHING;
    worker->is_set_up = true;
    *task = take_task(pool, worker);
    if (*task != NULL)
        return POOL_TASK;
    list_prepend(worker->is_free ? &pool->idle : &pool->helpers, &worker->in_waiting);
    return POOL_NOTHING;
}

static void cancel_running(struct task *task)
{
    task->is_cancelled = true;
    task->worker->has_cancellation = true;
    bell_ring(&task->worker->mailbox.bell);
}

/* A thread that breaks down before its first task takes one with it. So the failure is heard of,
 * and a pool whose threads all fail does not start them for ever. */
static void leave(struct pool *pool, struct worker *worker, struct answer failure)
{
    bool is_unused = worker->allowance == pool->options.tasks_per_thread;
    retire(worker);
    fail_all(pool, &worker->running, failure);
    fail_all(pool, &worker->forked, failure);
    if (failure.outcome != TASK_RETURNED && is_unused && pool->counts.queued > 0)
        fail(pool, pool->forked_count > 0 ? steal(pool, worker) : task_at(pool->submitted.next),
             failure);
    worker->is_live = false;
    pool->counts.threads--;
    staff(pool);
    bell_ring(&pool->owner.bell);
}

struct pool *pool_new(struct pool_options options)
{
    struct pool *pool = calloc(1, sizeof(*pool) + options.size * sizeof(struct worker));
    if (pool == NULL || options.setup.bytes == NULL) {
        free(pool);
        free(options.setup.bytes);
        return NULL;
    }
    pool->options = options;
    pthread_mutex_init(&pool->lock, NULL);
    mailbox_create(&pool->owner);
    list_create(&pool->submitted);
    list_create(&pool->idle);
    list_create(&pool->helpers);
    for (size_t i = 0; i < options.size; i++) {
        struct worker *worker = &pool->workers[i];
        worker->pool = pool;
        mailbox_create(&worker->mailbox);
        list_create(&worker->forked);
        list_create(&worker->running);
        list_create(&worker->in_waiting);
    }
    return pool;
}

static void *run_thread(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    if (worker->has_predecessor)
        pthread_join(worker->predecessor, NULL);
    struct answer failure = pool->options.serve(worker);
    pthread_mutex_lock(&pool->lock);
    leave(pool, worker, failure);
    pthread_mutex_unlock(&pool->lock);
    free(failure.message.bytes);
    return NULL;
}

void pool_close(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = true;
    ring_workers(pool);
    pthread_mutex_unlock(&pool->lock);
}

void pool_join(struct pool *pool)
{
    for (size_t i = 0; i < pool->options.size; i++) {
        struct worker *worker = &pool->workers[i];
        if (worker->has_thread)
            pthread_join(worker->thread, NULL);
        worker->has_thread = false;
    }
}

/* Tells the workers to stop, and returns whether they had anything left to do. */
static bool abort_work(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool had_work = !is_drained(pool);
    for (size_t i = 0; i < pool->options.size; i++)
        had_work |= pool->workers[i].is_live && !pool->workers[i].is_set_up;
    pool->is_aborted = true;
    ring_workers(pool);
    pthread_mutex_unlock(&pool->lock);
    return had_work;
}

void pool_delete(struct pool *pool, nanos patience)
{
    bool is_hurried = abort_work(pool) && patience != FOREVER;
    nanos deadline = is_hurried ? clock_read(CLOCK_REALTIME) + patience : FOREVER;
    while (pool_count(pool).threads > 0) {
        if (bell_sleep(&pool->owner.bell, deadline))
            continue;
        for (size_t i = 0; i < pool->options.size; i++) {
            if (pool->workers[i].has_thread)
                pthread_detach(pool->workers[i].thread);
        }
        return;
    }
    pool_join(pool);
    for (size_t i = 0; i < pool->options.size; i++)
        mailbox_destroy(&pool->workers[i].mailbox);
    mailbox_destroy(&pool->owner);
    delete_tasks(&pool->submitted);
    pthread_mutex_destroy(&pool->lock);
    free(pool->options.setup.bytes);
    free(pool);
}

struct pool_counts pool_count(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct pool_counts counts = pool->counts;
    pthread_mutex_unlock(&pool->lock);
    return counts;
}

struct ev_loop *pool_open_loop(struct pool *pool, struct loop *loop)
{
    pthread_mutex_lock(&pool->lock);
    struct ev_loop *ev = loop_open(loop);
    int failure = errno;
    pthread_mutex_unlock(&pool->lock);
    errno = failure;
    return ev;
}

struct task *pool_submit(struct pool *pool, struct worker *caller, const char *bytes, size_t size)
{
    struct task *task = malloc(sizeof(*task));
    if (task == NULL)
        return NULL;
    *task = (struct task){.sender = pool_mailbox(pool, caller)};
    task->request = message_copy(bytes, size);
    if (task->request.bytes == NULL) {
        task_delete(task);
        return NULL;
    }
    struct bell *bell = NULL;
    pthread_mutex_lock(&pool->lock);
    list_append(caller != NULL ? &caller->forked : &pool->submitted, &task->link);
    task->sender->expected++;
    pool->forked_count += caller != NULL;
    pool->counts.queued++;
    pool->counts.submitted++;
    if (!list_is_empty(&pool->idle))
        bell = call_up(&pool->idle);
    staff(pool);
    pthread_mutex_unlock(&pool->lock);
    /* Outside the lock, which is the first thing that the woken thread needs. */
    if (bell != NULL)
        bell_ring(bell);
    return task;
}

bool pool_cancel(struct pool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->lock);
    bool is_dropped = task->state == TASK_QUEUED;
    if (is_dropped) {
        withdraw(pool, task);
        pool->counts.cancelled++;
        bell_ring(&task->sender->bell);
        task_delete(task);
    } else if (task->state == TASK_RUNNING) {
        cancel_running(task);
    }
    pthread_mutex_unlock(&pool->lock);
    return is_dropped;
}

enum pool_news pool_poll(struct pool *pool, struct worker *caller, bool has_room,
                         struct task **task)
{
    struct mailbox *mailbox = pool_mailbox(pool, caller);
    enum pool_news news = POOL_NOTHING;
    pthread_mutex_lock(&pool->lock);
    if (caller != NULL)
        stop_waiting(caller);
    if (!list_is_empty(&mailbox->answered) && !pool->is_aborted) {
        *task = task_at(list_shift(&mailbox->answered));
        news = POOL_ANSWER;
    } else if (caller != NULL) {
        news = find_work(pool, caller, has_room, task);
    } else if (is_drained(pool) && !(pool->is_closing && pool->counts.threads > 0)) {
        news = POOL_END;
    }
    pthread_mutex_unlock(&pool->lock);
    return news;
}

void worker_hasten(struct worker *worker, struct task *task)
{
    pthread_mutex_lock(&worker->pool->lock);
    if (task->state == TASK_QUEUED) {
        list_remove(&task->link);
        list_append(&worker->forked, &task->link);
    }
    pthread_mutex_unlock(&worker->pool->lock);
}

bool worker_answer(struct worker *worker, struct task *task, struct answer answer)
{
    struct pool *pool = worker->pool;
    struct bell *bell = &task->sender->bell;
    pthread_mutex_lock(&pool->lock);
    bool was_cancelled = task->is_cancelled;
    deliver(pool, task, answer);
    pthread_mutex_unlock(&pool->lock);
    if (bell != &worker->mailbox.bell)
        bell_ring(bell);
    return was_cancelled;
}

void worker_visit_cancelled(struct worker *worker, void (*visit)(struct task *))
{
    if (likely(!worker->has_cancellation))
        return;
    pthread_mutex_lock(&worker->pool->lock);
    worker->has_cancellation = false;
    list_each (link, &worker->running) {
        if (task_at(link)->is_cancelled)
            visit(task_at(link));
    }
    pthread_mutex_unlock(&worker->pool->lock);
}
