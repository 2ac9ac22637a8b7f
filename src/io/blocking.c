#include "io/blocking.h"

#include <pthread.h>

#define IDLE_TIME (100 * MILLISECOND)

static const size_t widths[BLOCKING_LANES] = {
    [BLOCKING_GENERAL] = 32, [BLOCKING_LOOKUPS] = 256, [BLOCKING_PIPES] = 256};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    size_t threads;
    /* Calls that have run, and whose owners are yet to be told. */
    size_t finishing;
    struct lane {
        struct list queue;
        size_t running;
        /* Those running, and those in the queue. */
        size_t calls;
    } lanes[BLOCKING_LANES];
} pool;

/* Also in the child of a fork, which has none of the threads. */
static void reset(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.has_work, NULL);
    pool.threads = pool.finishing = 0;
    for (struct lane *lane = pool.lanes; lane < pool.lanes + BLOCKING_LANES; lane++) {
        *lane = (struct lane){0};
        list_create(&lane->queue);
    }
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static size_t threads_needed(void)
{
    size_t count = 0;
    for (int i = 0; i < BLOCKING_LANES; i++)
        count += pool.lanes[i].calls < widths[i] ? pool.lanes[i].calls : widths[i];
    return count;
}

static void dequeue(struct blocking_call *call)
{
    list_remove(&call->in_lane);
    list_create(&call->in_lane);
}

/* Drops the lock while the call runs. Returns false if none may run. */
static bool run_next(void)
{
    for (int i = 0; i < BLOCKING_LANES; i++) {
        struct lane *lane = &pool.lanes[i];
        if (list_is_empty(&lane->queue) || lane->running == widths[i])
            continue;
        struct blocking_call *call = container_of(lane->queue.next, struct blocking_call, in_lane);
        dequeue(call);
        lane->running++;
        pthread_mutex_unlock(&pool.lock);
        call->run(call);
        /* Counted out first, or the owner's next call would start a thread for nothing. */
        pthread_mutex_lock(&pool.lock);
        lane->running--;
        lane->calls--;
        pool.finishing++;
        pthread_mutex_unlock(&pool.lock);
        completion_finish(&call->completion);
        pthread_mutex_lock(&pool.lock);
        pool.finishing--;
        return true;
    }
    return false;
}

static void *work(void *unused)
{
    pthread_mutex_lock(&pool.lock);
    for (bool has_idled = false;;) {
        if (run_next()) {
            has_idled = false;
        } else if (has_idled) {
            break;
        } else {
            nanos end = clock_read(CLOCK_REALTIME) + IDLE_TIME;
            struct timespec limit = {.tv_sec = end / SECOND, .tv_nsec = end % SECOND};
            has_idled = pthread_cond_timedwait(&pool.has_work, &pool.lock, &limit) != 0;
        }
    }
    pool.threads--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

static int submit(struct blocking_call *call)
{
    pthread_once(&once, set_up);
    struct lane *lane = &pool.lanes[call->lane];
    int failure = 0;
    pthread_mutex_lock(&pool.lock);
    lane->calls++;
    if (pool.threads < threads_needed() && (failure = completion_start_thread(work)) == 0)
        pool.threads++;
    /* Without a new thread, one that serves this lane already will get to it. */
    if (lane->calls > 1)
        failure = 0;
    if (failure == 0)
        list_append(&lane->queue, &call->in_lane);
    else
        lane->calls--;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_signal(&pool.has_work);
    return failure;
}

int blocking_call_start(struct blocking_call *call, struct loop *loop)
{
    int failure = completion_create(&call->completion, loop);
    if (failure != 0) {
        call->completion.destroy(&call->completion);
    } else if ((failure = submit(call)) != 0) {
        completion_finish(&call->completion);
        completion_release(&call->completion);
    }
    return failure;
}

bool blocking_call_withdraw(struct blocking_call *call)
{
    pthread_mutex_lock(&pool.lock);
    bool is_queued = !list_is_empty(&call->in_lane);
    if (is_queued) {
        dequeue(call);
        pool.lanes[call->lane].calls--;
    }
    pthread_mutex_unlock(&pool.lock);
    if (is_queued)
        completion_finish(&call->completion);
    return is_queued;
}

void blocking_call_release(struct blocking_call *call)
{
    blocking_call_withdraw(call);
    completion_release(&call->completion);
}

bool blocking_is_busy(void)
{
    pthread_once(&once, set_up);
    pthread_mutex_lock(&pool.lock);
    bool is_busy = threads_needed() + pool.finishing > 0;
    pthread_mutex_unlock(&pool.lock);
    return is_busy;
}
