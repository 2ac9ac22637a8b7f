#include "lua/diagnose/watchdog_thread.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "os/thread_time.h"

enum { MOST_WATCHDOGS = 1024, NUDGE_MILLISECONDS = 20, LONGEST_NAP_MILLISECONDS = 1000 };

/* By then the thread is in compiled code, or in one long call. */
enum { NUDGES_BEFORE_DUMP_IN_HANDLER = 10 };

/* A signal handler has no argument, so it looks through all that are on. */
static struct watchdog *_Atomic watchdogs[MOST_WATCHDOGS];
static atomic_int running_handlers;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
/* A handler belongs to the process, so the last watchdog that uses it puts the earlier one back. */
static struct {
    int users;
    struct sigaction earlier;
} handlers[NSIG];

void watchdog_print(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof(line) - 1, format, arguments);
    va_end(arguments);
    size_t size = length < 0 ? 0 : (size_t)nanos_min(length, sizeof(line) - 2);
    line[size] = '\n';
    while (write(STDERR_FILENO, line, size + 1) < 0 && errno == EINTR)
        continue;
}

static void answer_nudge(struct watchdog *watchdog)
{
    int requests = atomic_load(&watchdog->requests);
    if (requests == 0 || !pthread_equal(pthread_self(), atomic_load(&watchdog->owner)))
        return;
    if (requests & REQUEST_DUMP)
        loop_cut_sleep_short(scheduler_loop(watchdog->scheduler));
    if (watchdog->is_polling)
        return;
    watchdog->host->on_request(watchdog);
    if ((requests & REQUEST_DUMP) &&
        ++watchdog->unanswered_nudges > NUDGES_BEFORE_DUMP_IN_HANDLER &&
        watchdog_take(watchdog, REQUEST_DUMP))
        watchdog->host->dump_in_handler(watchdog);
}

static void on_signal(int number, siginfo_t *details, void *context)
{
    int failure = errno;
    atomic_fetch_add(&running_handlers, 1);
    for (size_t i = 0; i < MOST_WATCHDOGS; i++) {
        struct watchdog *watchdog = atomic_load(&watchdogs[i]);
        if (watchdog != NULL && number == atomic_load(&watchdog->dump_signal)) {
            atomic_fetch_or(&watchdog->requests, REQUEST_DUMP);
            wakeup_send(&watchdog->wakeup);
        }
        if (watchdog != NULL)
            answer_nudge(watchdog);
    }
    atomic_fetch_sub(&running_handlers, 1);
    errno = failure;
    /* Go's runtime, for one, uses the same signal. */
    const struct sigaction *earlier = &handlers[number].earlier;
    if (number != SIGURG || earlier->sa_handler == SIG_DFL || earlier->sa_handler == SIG_IGN)
        return;
    if (earlier->sa_flags & SA_SIGINFO)
        earlier->sa_sigaction(number, details, context);
    else
        earlier->sa_handler(number);
}

/* Under the list's lock. */
static void set_handling(int number, bool is_wanted)
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_RESTART | SA_SIGINFO};
    sigfillset(&action.sa_mask);
    if (is_wanted && handlers[number].users++ == 0)
        sigaction(number, &action, &handlers[number].earlier);
    else if (!is_wanted && --handlers[number].users == 0)
        sigaction(number, &handlers[number].earlier, NULL);
}

/* Replaces `old` with `fresh` in the list, and returns whether it was there. */
static bool relist(struct watchdog *old, struct watchdog *fresh)
{
    pthread_mutex_lock(&list_lock);
    size_t i = 0;
    while (i < MOST_WATCHDOGS && atomic_load(&watchdogs[i]) != old)
        i++;
    if (i < MOST_WATCHDOGS) {
        atomic_store(&watchdogs[i], fresh);
        set_handling(SIGURG, fresh != NULL);
    }
    pthread_mutex_unlock(&list_lock);
    while (atomic_load(&running_handlers) > 0)
        sched_yield();
    return i < MOST_WATCHDOGS;
}

/* Under the lock. Returns how many milliseconds the next look can wait, or -1 for any number. */
static int look_at_turn(struct watchdog *watchdog)
{
    if (watchdog->longest_turn == FOREVER)
        return -1;
    nanos held = watchdog->turn.id != 0 ? clock_now() - watchdog->turn.started_at : 0;
    if (held >= watchdog->longest_turn && !watchdog->turn.is_named) {
        watchdog->turn.is_named = true;
        watchdog_print("fiber %" PRIu64 " '%s' is stalling: it has held the thread for %.3f s",
                       watchdog->turn.id, watchdog->turn.name, nanos_to_seconds(held));
        atomic_fetch_or(&watchdog->requests, REQUEST_TRACEBACK);
    }
    nanos left = watchdog->longest_turn - (watchdog->turn.is_named ? 0 : held);
    return (int)nanos_min(left / MILLISECOND + 1, LONGEST_NAP_MILLISECONDS);
}

static void *keep_watch(void *argument)
{
    struct watchdog *watchdog = argument;
    for (;;) {
        pthread_mutex_lock(&watchdog->lock);
        bool must_stop = watchdog->must_stop;
        int nap = look_at_turn(watchdog);
        pthread_mutex_unlock(&watchdog->lock);
        if (must_stop)
            return NULL;
        int requests = atomic_load(&watchdog->requests);
        pthread_t owner = atomic_load(&watchdog->owner);
        /* A signal would cut short a call that sleeps, which a mere warning must not. */
        if ((requests & REQUEST_DUMP) || (requests != 0 && os_thread_is_computing(owner)))
            pthread_kill(owner, SIGURG);
        if (requests != 0 && (nap < 0 || nap > NUDGE_MILLISECONDS))
            nap = NUDGE_MILLISECONDS;
        if (poll(&(struct pollfd){.fd = watchdog->wakeup.read_fd, .events = POLLIN}, 1, nap) > 0)
            wakeup_clear(&watchdog->wakeup);
    }
}

static void copy_name(struct watchdog *watchdog, const struct fiber *fiber)
{
    const char *name = fiber->name != NULL ? fiber->name : "lua";
    size_t length = strnlen(name, sizeof(watchdog->turn.name) - 1);
    memcpy(watchdog->turn.name, name, length);
    watchdog->turn.name[length] = '\0';
}

/* NULL for no fiber. */
static void begin_turn(struct watchdog *watchdog, const struct fiber *fiber)
{
    if (fiber == watchdog->scheduler->main && !watchdog->watches_main)
        fiber = NULL;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->turn.id = fiber != NULL ? fiber->id : 0;
    watchdog->turn.is_named = false;
    if (watchdog->turn.id != 0) {
        watchdog->turn.started_at = clock_now();
        copy_name(watchdog, fiber);
    }
    pthread_mutex_unlock(&watchdog->lock);
    watchdog->unanswered_nudges = 0;
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    struct watchdog *watchdog = container_of(observer, struct watchdog, observer);
    begin_turn(watchdog, to);
    watchdog->host->on_turn_end(watchdog, from);
}

static void on_event(struct observer *observer, enum observed_event event)
{
    struct watchdog *watchdog = container_of(observer, struct watchdog, observer);
    struct fiber *current = watchdog->scheduler->current;
    if (event == OBSERVED_POLL) {
        watchdog->is_polling = true;
        /* A host may move the state from one thread to another. */
        atomic_store_explicit(&watchdog->owner, pthread_self(), memory_order_relaxed);
        begin_turn(watchdog, NULL);
        watchdog->host->on_turn_end(watchdog, current);
    } else if (event == OBSERVED_POLL_END) {
        watchdog->host->on_poll_end(watchdog);
        begin_turn(watchdog, current);
        watchdog->is_polling = false;
    } else {
        pthread_mutex_lock(&watchdog->lock);
        copy_name(watchdog, current);
        pthread_mutex_unlock(&watchdog->lock);
    }
}

void watchdog_create(struct watchdog *watchdog, struct scheduler *scheduler,
                     const struct watchdog_host *host)
{
    *watchdog = (struct watchdog){
        .scheduler = scheduler,
        .host = host,
        .observer = {.on_switch = on_switch, .on_event = on_event},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .longest_turn = FOREVER,
    };
    scheduler_add_observer(scheduler, &watchdog->observer);
}

/* The thread blocks all signals, so that those go on interrupting the loop's sleep. */
static int start_thread(struct watchdog *watchdog)
{
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    int failure = pthread_create(&watchdog->thread, NULL, keep_watch, watchdog);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return failure;
}

static int start(struct watchdog *watchdog)
{
    if (!wakeup_open(&watchdog->wakeup))
        return errno;
    atomic_store(&watchdog->owner, pthread_self());
    atomic_store(&watchdog->requests, 0);
    watchdog->must_stop = false;
    int failure = relist(NULL, watchdog) ? start_thread(watchdog) : EAGAIN;
    if (failure != 0) {
        relist(watchdog, NULL);
        wakeup_close(&watchdog->wakeup);
        return failure;
    }
    watchdog->process = getpid();
    scheduler_set_observing(watchdog->scheduler, &watchdog->observer, true);
    return 0;
}

static void stop(struct watchdog *watchdog)
{
    if (watchdog->process == getpid())
        pthread_join(watchdog->thread, NULL);
    watchdog->process = 0;
    relist(watchdog, NULL);
    wakeup_close(&watchdog->wakeup);
    atomic_store(&watchdog->requests, 0);
    watchdog->host->on_turn_end(watchdog, watchdog->scheduler->current);
    scheduler_set_observing(watchdog->scheduler, &watchdog->observer, false);
}

static void set_dump_signal(struct watchdog *watchdog, int number)
{
    int before = atomic_exchange(&watchdog->dump_signal, number);
    pthread_mutex_lock(&list_lock);
    if (number != 0)
        set_handling(number, true);
    if (before != 0)
        set_handling(before, false);
    pthread_mutex_unlock(&list_lock);
}

int watchdog_configure(struct watchdog *watchdog, nanos longest_turn, int dump_signal)
{
    bool is_wanted = longest_turn != FOREVER || dump_signal != 0;
    int failure = is_wanted && watchdog->process == 0 ? start(watchdog) : 0;
    if (watchdog->process == 0)
        return failure;
    set_dump_signal(watchdog, dump_signal);
    if (longest_turn != watchdog->longest_turn)
        begin_turn(watchdog, watchdog->scheduler->current);
    pthread_mutex_lock(&watchdog->lock);
    watchdog->longest_turn = longest_turn;
    watchdog->must_stop = !is_wanted;
    pthread_mutex_unlock(&watchdog->lock);
    wakeup_send(&watchdog->wakeup);
    if (!is_wanted)
        stop(watchdog);
    return 0;
}
