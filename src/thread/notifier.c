#include "thread/notifier.h"

void notifier_destroy(struct notifier *notifier)
{
    ASSERT(notifier->inbox == NULL);
    pthread_cond_destroy(&notifier->woken);
    pthread_mutex_destroy(&notifier->lock);
}

void notifier_connect(struct notifier *notifier, struct inbox *inbox, struct inbox_message *notice)
{
    pthread_mutex_lock(&notifier->lock);
    notifier->inbox = inbox;
    notifier->notice = notice;
    pthread_mutex_unlock(&notifier->lock);
}

void notifier_notify(struct notifier *notifier)
{
    if (atomic_exchange(&notifier->has_news, true))
        return;
    pthread_mutex_lock(&notifier->lock);
    if (notifier->inbox != NULL)
        inbox_post(notifier->inbox, notifier->notice);
    pthread_mutex_unlock(&notifier->lock);
    pthread_cond_signal(&notifier->woken);
}

void notifier_sleep(struct notifier *notifier, nanos timeout)
{
    nanos end = clock_read(CLOCK_REALTIME) + nanos_min(timeout, LONGEST_TIMEOUT / 100);
    struct timespec limit = {.tv_sec = end / SECOND, .tv_nsec = end % SECOND};
    pthread_mutex_lock(&notifier->lock);
    for (int failure = 0; !notifier->has_news && failure == 0;)
        failure = pthread_cond_timedwait(&notifier->woken, &notifier->lock, &limit);
    pthread_mutex_unlock(&notifier->lock);
}
