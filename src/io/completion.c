#include "io/completion.h"

#include <pthread.h>
#include <signal.h>

/* Ample for the resolver, and small enough for hundreds of threads. */
enum { THREAD_STACK_SIZE = 1024 * 1024 };

static void drop_reference(struct completion *completion)
{
    if (atomic_fetch_sub(&completion->references, 1) > 1)
        return;
    inbox_release(completion->inbox);
    completion->destroy(completion);
}

static void deliver(struct inbox_message *notice)
{
    struct completion *completion = container_of(notice, struct completion, notice);
    waitq_wake_all(&completion->waiters, WAIT_DONE);
    if (completion->on_done != NULL)
        completion->on_done(completion);
    drop_reference(completion);
}

int completion_create(struct completion *completion, struct loop *loop)
{
    completion->inbox = inbox_acquire(loop);
    if (completion->inbox == NULL)
        return errno;
    completion->notice.deliver = deliver;
    waitq_create(&completion->waiters);
    atomic_init(&completion->references, 2);
    return 0;
}

void completion_finish(struct completion *completion)
{
    ASSERT(!completion_is_done(completion));
    /* Once the notice is posted, the completion and its reference to the inbox may go. */
    struct inbox *inbox = completion->inbox;
    inbox_retain(inbox);
    atomic_store(&completion->is_done, true);
    if (!inbox_post(inbox, &completion->notice))
        drop_reference(completion);
    inbox_release(inbox);
}

int completion_await(struct io_call *call, struct completion *completion)
{
    int failure = io_call_failure(call);
    if (failure != 0 || completion_is_done(completion))
        return failure;
    return io_call_wait(call, &completion->waiters);
}

void completion_release(struct completion *completion)
{
    completion->on_done = NULL;
    waitq_wake_all(&completion->waiters, WAIT_CLOSED);
    if (inbox_recall(completion->inbox, &completion->notice))
        atomic_fetch_sub(&completion->references, 1);
    drop_reference(completion);
}

int completion_start_thread(void *(*body)(void *))
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pthread_t thread;
    int failure = pthread_create(&thread, &attributes, body, NULL);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}
