#include "thread/pool.h"

#include <stdlib.h>

#include "loop/signal.h"

/* Tasks run on fibers' stacks. This one compiles modules and runs finalizers. */
#define THREAD_STACK_SIZE ((size_t)4 << 20)

#define each_worker(worker, pool) \
    for (struct pool_end * (worker) = (pool)->workers; \
         (worker) < (pool)->workers + (pool)->options.size; (worker)++)

void task_delete(struct task *task)
{
    if (task == NULL)
        return;
    message_release(task->request);
    message_release(task->answer.message);
    free(task);
}

static struct task *task_at(struct list *link)
{
    return container_of(link, struct task, link);
}

/* From here to run_thread, the lock is held. */

static bool is_subtask(const struct task *task)
{
    return task->sender != &task->sender->pool->owner;
}

static bool is_drained(const struct thread_pool *pool)
{
    return pool->counts.queued == 0 && pool->counts.running == 0;
}

static bool is_short_of_workers(const struct thread_pool *pool)
{
    return pool->counts.queued > pool->free_count;
}

static void notify_workers(struct thread_pool *pool)
{
    each_worker (worker, pool) {
        if (worker->has_thread)
            notifier_notify(&worker->notifier);
    }
}

static void hurry(struct thread_pool *pool)
{
    pool->is_hurried = true;
    each_worker (worker, pool)
        worker->has_cancellation = worker->is_deaf = true;
    notify_workers(pool);
}

static void set_has_fibers(struct pool_end *worker, bool has_fibers)
{
    struct thread_pool *pool = worker->pool;
    pool->workers_with_fibers += (size_t)has_fibers - worker->has_fibers;
    if (worker->has_fibers && pool->workers_with_fibers == 0)
        notifier_notify(&pool->owner.notifier);
    worker->has_fibers = has_fibers;
}

static void stop_waiting(struct pool_end *worker)
{
    list_remove(&worker->in_waiting);
    list_create(&worker->in_waiting);
}

/* Takes the first worker off `idle` or `helpers`, for the caller to notify. */
static struct notifier *call_up(struct list *waiting)
{
    struct pool_end *worker = container_of(waiting->next, struct pool_end, in_waiting);
    stop_waiting(worker);
    return &worker->notifier;
}

static void set_allowance(struct pool_end *worker, size_t allowance)
{
    worker->allowance = allowance;
    worker->pool->free_count -= worker->is_free;
    worker->is_free = allowance > 0 && list_is_empty(&worker->running);
    worker->pool->free_count += worker->is_free;
}

static void dequeue(struct thread_pool *pool, struct task *task)
{
    ASSERT(task->state == TASK_QUEUED && pool->counts.queued > 0);
    list_remove(&task->link);
    pool->counts.queued--;
    pool->queued_subtasks -= is_subtask(task);
}

/* The caller notifies the sender. */
static void deliver(struct thread_pool *pool, struct task *task, struct answer answer)
{
    if (task->state == TASK_RUNNING) {
        list_remove(&task->link);
        pool->counts.running--;
        set_allowance(task->worker, task->worker->allowance);
    } else {
        dequeue(pool, task);
    }
    if (task->is_cancelled)
        pool->counts.cancelled++;
    else if (answer.kind == ANSWER_RETURNED)
        pool->counts.completed++;
    else
        pool->counts.failed++;
    task->state = TASK_ANSWERED;
    task->answer = answer;
    ASSERT(task->sender->expected > 0);
    task->sender->expected--;
    list_append(&task->sender->answered, &task->link);
    if (is_drained(pool))
        pool->most_threads = pool->options.size;
    if (is_drained(pool) && is_subtask(task))
        notifier_notify(&pool->owner.notifier);
    if (is_drained(pool) && pool->is_closing)
        notify_workers(pool);
}

static void fail(struct thread_pool *pool, struct task *task, struct answer answer)
{
    message_retain(answer.message);
    deliver(pool, task, answer);
    notifier_notify(&task->sender->notifier);
}

static void fail_all(struct thread_pool *pool, struct list *tasks, struct answer answer)
{
    while (!list_is_empty(tasks))
        fail(pool, task_at(tasks->next), answer);
}

static void *run_thread(void *argument);

/* Returns 0 or an error number. */
static int start_thread(struct pool_end *worker)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_t thread;
    family_join(&worker->member, worker->pool->options.owner);
    int failure = pthread_create(&thread, &attributes, run_thread, worker);
    pthread_attr_destroy(&attributes);
    if (failure != 0) {
        family_leave(&worker->member);
        return failure;
    }
    worker->has_thread = true;
    worker->has_asked_for_task = false;
    worker->pool->counts.threads++;
    set_allowance(worker, worker->pool->options.tasks_per_thread);
    return 0;
}

/* Starts a thread for each task that no free worker will take, and calls the helpers for the rest.
 * If the system refuses, those that there are will do; with none, the tasks fail. */
static void staff(struct thread_pool *pool)
{
    struct pool_end *vacant = pool->workers;
    int failure = 0;
    while (is_short_of_workers(pool) && pool->counts.threads < pool->most_threads &&
           !pool->is_aborted && failure == 0) {
        while (vacant->has_thread)
            vacant++;
        failure = start_thread(vacant);
    }
    /* A helper's own tasks may have gone back to work, so no single one can be relied on. */
    while (is_short_of_workers(pool) && !list_is_empty(&pool->helpers))
        notifier_notify(call_up(&pool->helpers));
    if (failure != 0 && pool->counts.threads == 0)
        fail_all(pool, &pool->owner.queued,
                 (struct answer){ANSWER_UNSTAFFED, .error_number = failure});
}

/* The oldest subtask of the next worker that has any queued. There must be one. */
static struct task *steal(struct thread_pool *pool, const struct pool_end *thief)
{
    size_t victim = (size_t)(thief - pool->workers);
    while (list_is_empty(&pool->workers[victim].queued))
        victim = (victim + 1) % pool->options.size;
    pool->counts.stolen++;
    return task_at(pool->workers[victim].queued.next);
}

/* Subtasks come first, so that what has begun ends before more begins. A helper leaves what it can
 * to the free workers, since a task that blocks would hold up its own. */
static struct task *choose_task(struct thread_pool *pool, struct pool_end *worker)
{
    if (!list_is_empty(&worker->queued))
        return task_at(worker->queued.prev);
    if (!worker->is_free && !is_short_of_workers(pool))
        return NULL;
    if (pool->queued_subtasks > 0)
        return steal(pool, worker);
    bool may_take = worker->allowance > 0 && !list_is_empty(&pool->owner.queued);
    return may_take ? task_at(pool->owner.queued.next) : NULL;
}

static enum pool_news find_work(struct thread_pool *pool, struct pool_end *worker,
                                struct task **task)
{
    bool is_involved = !list_is_empty(&worker->running) || worker->expected > 0;
    bool is_wanted = worker->allowance > 0 && !(pool->is_closing && is_drained(pool));
    if (!is_involved && !is_wanted) {
        set_allowance(worker, 0);
        return POOL_END;
    }
    worker->has_asked_for_task = true;
    *task = choose_task(pool, worker);
    if (*task == NULL) {
        list_prepend(worker->is_free ? &pool->idle : &pool->helpers, &worker->in_waiting);
        return POOL_NOTHING;
    }
    dequeue(pool, *task);
    list_append(&worker->running, &(*task)->link);
    (*task)->state = TASK_RUNNING;
    (*task)->worker = worker;
    (*task)->started_at = clock_coarse();
    pool->counts.running++;
    set_allowance(worker, worker->allowance - (worker->allowance > 0));
    return POOL_TASK;
}

/* A thread that lacks the memory or the descriptors to begin leaves the queue to the others. The
 * last one, or one whose `init` raises, takes a task with it. So the failure is heard of, and a
 * pool whose threads all fail does not start them for ever. */
static void leave(struct thread_pool *pool, struct pool_end *worker, struct answer failure)
{
    bool is_unused = worker->allowance == pool->options.tasks_per_thread;
    set_allowance(worker, 0);
    stop_waiting(worker);
    fail_all(pool, &worker->running, failure);
    fail_all(pool, &worker->queued, failure);
    if (failure.kind == ANSWER_LOST && is_unused && pool->counts.threads > 1) {
        pool->most_threads = pool->counts.threads - 1;
    } else if (failure.kind != ANSWER_RETURNED && is_unused && pool->counts.queued > 0) {
        bool has_subtask = pool->queued_subtasks > 0;
        fail(pool, has_subtask ? steal(pool, worker) : task_at(pool->owner.queued.next), failure);
    }
    worker->has_thread = false;
    pool->counts.threads--;
    set_has_fibers(worker, false);
    /* First, so that the family does not seem parked before a successor has joined it. */
    notifier_notify(&pool->owner.notifier);
    family_leave(&worker->member);
    /* It may have been called for a task that is still queued. */
    if (pool->counts.queued > 0 && !list_is_empty(&pool->idle))
        notifier_notify(call_up(&pool->idle));
    staff(pool);
}

/* Unlocks the pool, and then waits the moment until the thread that left it last is quite gone. */
static void unlock_and_join(struct thread_pool *pool, bool is_leaving)
{
    bool has_last = pool->has_last_thread;
    pthread_t last = pool->last_thread;
    pool->has_last_thread = is_leaving;
    pool->last_thread = pthread_self();
    pthread_mutex_unlock(&pool->lock);
    if (has_last)
        pthread_join(last, NULL);
}

static void *run_thread(void *argument)
{
    signal_leave_to_main_thread();
    struct pool_end *worker = argument;
    struct thread_pool *pool = worker->pool;
    struct answer failure = pool->options.serve(worker);
    pthread_mutex_lock(&pool->lock);
    leave(pool, worker, failure);
    unlock_and_join(pool, true);
    message_release(failure.message);
    return NULL;
}

static void create_end(struct pool_end *end, struct thread_pool *pool)
{
    *end = (struct pool_end){.pool = pool, .notifier = NOTIFIER_INITIALIZER};
    list_create(&end->queued);
    list_create(&end->answered);
    list_create(&end->running);
    list_create(&end->in_waiting);
}

static void destroy_end(struct pool_end *end)
{
    ASSERT(!end->has_thread && list_is_empty(&end->running));
    notifier_destroy(&end->notifier);
    list_append_all(&end->answered, &end->queued);
    while (!list_is_empty(&end->answered))
        task_delete(task_at(list_shift(&end->answered)));
}

struct thread_pool *pool_new(struct pool_options options)
{
    struct thread_pool *pool = malloc(sizeof(*pool) + options.size * sizeof(struct pool_end));
    if (pool == NULL || options.origin == NULL || options.setup == NULL || options.owner == NULL) {
        free(pool);
        message_release(options.origin);
        message_release(options.setup);
        return NULL;
    }
    *pool = (struct thread_pool){
        .options = options, .lock = PTHREAD_MUTEX_INITIALIZER, .most_threads = options.size};
    list_create(&pool->idle);
    list_create(&pool->helpers);
    create_end(&pool->owner, pool);
    each_worker (worker, pool)
        create_end(worker, pool);
    return pool;
}

void pool_close(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_closing = pool->is_heard = true;
    notify_workers(pool);
    pthread_mutex_unlock(&pool->lock);
}

bool pool_is_deaf(struct thread_pool *pool)
{
    bool is_deaf = false;
    pthread_mutex_lock(&pool->lock);
    each_worker (worker, pool)
        is_deaf |= worker->has_thread && worker->is_deaf;
    pthread_mutex_unlock(&pool->lock);
    return is_deaf;
}

void pool_delete(struct thread_pool *pool, nanos patience, bool awaits_clean_up)
{
    pthread_mutex_lock(&pool->lock);
    bool has_work = !is_drained(pool);
    each_worker (worker, pool)
        has_work |= worker->has_fibers || (worker->has_thread && !worker->has_asked_for_task);
    pool->is_aborted = true;
    pool->is_heard = false;
    hurry(pool);
    pthread_mutex_unlock(&pool->lock);

    nanos deadline = has_work && patience != FOREVER ? clock_now() + patience : FOREVER;
    size_t threads;
    while ((threads = pool_count(pool).threads) > 0 && clock_now() < deadline) {
        notifier_sleep(&pool->owner.notifier, deadline - clock_now());
        pool->owner.notifier.has_news = false;
        if (awaits_clean_up && clock_now() >= deadline && !pool_is_deaf(pool))
            deadline += patience;
    }
    pthread_mutex_lock(&pool->lock);
    unlock_and_join(pool, false);
    if (threads > 0)
        return;
    each_worker (worker, pool)
        destroy_end(worker);
    destroy_end(&pool->owner);
    pthread_mutex_destroy(&pool->lock);
    message_release(pool->options.origin);
    message_release(pool->options.setup);
    free(pool);
}

struct pool_counts pool_count(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct pool_counts counts = pool->counts;
    pthread_mutex_unlock(&pool->lock);
    return counts;
}

size_t pool_list_running(struct thread_pool *pool, struct running_task *tasks, size_t most)
{
    size_t count = 0;
    pthread_mutex_lock(&pool->lock);
    each_worker (worker, pool) {
        list_each (link, &worker->running) {
            if (count < most)
                tasks[count++] = (struct running_task){message_retain(task_at(link)->request),
                                                       (size_t)(worker - pool->workers),
                                                       clock_coarse() - task_at(link)->started_at};
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return count;
}

struct task *pool_submit(struct pool_end *sender, struct message *request)
{
    struct thread_pool *pool = sender->pool;
    struct task *task = request != NULL ? malloc(sizeof(*task)) : NULL;
    if (task == NULL) {
        message_release(request);
        return NULL;
    }
    *task = (struct task){.sender = sender, .request = request};
    pthread_mutex_lock(&pool->lock);
    list_append(&sender->queued, &task->link);
    sender->expected++;
    pool->is_heard |= !is_subtask(task);
    pool->counts.queued++;
    pool->queued_subtasks += is_subtask(task);
    struct notifier *taker = list_is_empty(&pool->idle) ? NULL : call_up(&pool->idle);
    staff(pool);
    pthread_mutex_unlock(&pool->lock);
    /* Outside the lock, which is the first thing that the woken thread needs. */
    if (taker != NULL)
        notifier_notify(taker);
    return task;
}

void pool_cancel(struct task *task)
{
    struct thread_pool *pool = task->sender->pool;
    pthread_mutex_lock(&pool->lock);
    task->is_cancelled = true;
    if (task->state == TASK_QUEUED) {
        fail(pool, task, (struct answer){.kind = ANSWER_DROPPED});
    } else if (task->state == TASK_RUNNING) {
        list_remove(&task->link);
        list_prepend(&task->worker->running, &task->link);
        task->is_newly_cancelled = true;
        task->worker->has_cancellation = task->worker->is_deaf = true;
        notifier_notify(&task->worker->notifier);
    }
    pthread_mutex_unlock(&pool->lock);
}

bool pool_is_queued(struct task *task)
{
    pthread_mutex_lock(&task->sender->pool->lock);
    bool is_queued = task->state == TASK_QUEUED;
    pthread_mutex_unlock(&task->sender->pool->lock);
    return is_queued;
}

void pool_hasten(struct task *task)
{
    ASSERT(is_subtask(task));
    pthread_mutex_lock(&task->sender->pool->lock);
    if (task->state == TASK_QUEUED) {
        list_remove(&task->link);
        list_append(&task->sender->queued, &task->link);
    }
    pthread_mutex_unlock(&task->sender->pool->lock);
}

static bool take_answer(struct pool_end *end, struct task **task)
{
    *task = list_is_empty(&end->answered) ? NULL : task_at(list_shift(&end->answered));
    return *task != NULL;
}

enum pool_news pool_poll_as_owner(struct thread_pool *pool, bool is_hurried, struct task **task)
{
    enum pool_news news = POOL_NOTHING;
    pthread_mutex_lock(&pool->lock);
    if (is_hurried && pool->is_closing && !pool->is_hurried && is_drained(pool))
        hurry(pool);
    if (take_answer(&pool->owner, task)) {
        news = POOL_ANSWER;
    } else if (pool->is_closing
                   ? pool->counts.threads == 0
                   : is_drained(pool) && (is_hurried || pool->workers_with_fibers == 0)) {
        news = POOL_END;
        pool->is_heard = false;
    }
    if (news == POOL_END && pool->is_closing)
        unlock_and_join(pool, false);
    else
        pthread_mutex_unlock(&pool->lock);
    return news;
}

enum pool_news pool_poll(struct pool_end *worker, bool has_room, bool has_fibers,
                         struct task **task)
{
    struct thread_pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    stop_waiting(worker);
    set_has_fibers(worker, has_fibers);
    enum pool_news news = pool->is_aborted            ? POOL_END
                          : take_answer(worker, task) ? POOL_ANSWER
                          : has_room                  ? find_work(pool, worker, task)
                                                      : POOL_NOTHING;
    pthread_mutex_unlock(&pool->lock);
    return news;
}

bool pool_report(struct thread_pool *pool, struct message *message)
{
    struct task *report = message != NULL ? malloc(sizeof(*report)) : NULL;
    pthread_mutex_lock(&pool->lock);
    bool is_sent = report != NULL && pool->is_heard;
    if (is_sent) {
        *report = (struct task){.answer = {ANSWER_REPORT, .message = message}};
        list_append(&pool->owner.answered, &report->link);
    }
    pthread_mutex_unlock(&pool->lock);
    if (is_sent) {
        notifier_notify(&pool->owner.notifier);
    } else {
        free(report);
        message_release(message);
    }
    return is_sent;
}

bool pool_answer(struct task *task, struct answer answer, bool has_fibers)
{
    struct pool_end *sender = task->sender;
    pthread_mutex_lock(&sender->pool->lock);
    ASSERT(task->state == TASK_RUNNING);
    bool was_cancelled = task->is_cancelled;
    set_has_fibers(task->worker, has_fibers);
    deliver(sender->pool, task, answer);
    pthread_mutex_unlock(&sender->pool->lock);
    notifier_notify(&sender->notifier);
    return was_cancelled;
}

struct task *pool_take_cancelled(struct pool_end *worker)
{
    if (likely(!worker->has_cancellation))
        return NULL;
    pthread_mutex_lock(&worker->pool->lock);
    struct task *task = list_is_empty(&worker->running) ? NULL : task_at(worker->running.next);
    if (task != NULL && task->is_newly_cancelled) {
        task->is_newly_cancelled = false;
        list_append(&worker->running, list_shift(&worker->running));
    } else {
        task = NULL;
        worker->has_cancellation = worker->pool->is_hurried;
        worker->is_deaf = false;
    }
    pthread_mutex_unlock(&worker->pool->lock);
    return task;
}
