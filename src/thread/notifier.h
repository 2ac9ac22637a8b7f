/* Tells a thread to look again: through its scheduler's inbox if it has fibers to run meanwhile,
 * and else by a condition variable, which needs no descriptor. Notices merge, and may be stale. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "loop/inbox.h"

struct notifier {
    /* The listener clears it before it looks. */
    atomic_bool has_news;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    /* NULL unless it is connected. */
    struct inbox *inbox;
    struct inbox_message *notice;
};

#define NOTIFIER_INITIALIZER \
    { \
        .lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER \
    }

void notifier_destroy(struct notifier *notifier);

/* Makes later notices post `notice` too. After a call with NULLs, no thread touches either. */
void notifier_connect(struct notifier *notifier, struct inbox *inbox, struct inbox_message *notice);

void notifier_notify(struct notifier *notifier);

/* Blocks the thread until there is news, or for about `timeout`. */
void notifier_sleep(struct notifier *notifier, nanos timeout);
