#include "loop/loop.h"

#include <errno.h>
#include <pthread.h>

#include "os/descriptors.h"

unsigned loop_fork_count;

static void count_fork(void)
{
    loop_fork_count++;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static void on_alarm(struct ev_loop *ev, ev_timer *alarm, int events)
{
    /* Ending ev_run's sleep was all that it had to do. */
    (void)ev, (void)alarm, (void)events;
}

static void on_wakeup(struct ev_loop *ev, ev_io *watcher, int events)
{
    (void)ev, (void)events;
    wakeup_clear(&container_of(watcher, struct loop, wakeup_watcher)->wakeup);
}

static void on_inner_event(struct ev_loop *outer, ev_io *watcher, int events)
{
    /* The event is the host's to see, and stays until the inner loop runs. */
    (void)outer, (void)watcher, (void)events;
}

static void on_renewal(struct ev_loop *ev, ev_fork *renewal, int events)
{
    (void)ev, (void)events;
    container_of(renewal, struct loop, renewal)->is_renewed = true;
}

/* Returns whether there were any. */
static bool fail_outside_waits(struct loop *loop)
{
    bool has_any = !waitq_is_empty(&loop->pool_owners);
    waitq_wake_all(&loop->pool_owners, WAIT_CUT_OFF);
    list_each (link, &loop->scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (fiber->wait.is_outside || (fiber->wait.remote != NULL && loop->peers != NULL)) {
            wait_end(fiber, WAIT_CUT_OFF);
            has_any = true;
        }
    }
    return has_any;
}

static void poll_loop(struct poller *poller, nanos delay)
{
    struct loop *loop = container_of(poller, struct loop, poller);
    if (loop_is_forked(loop) && (fail_outside_waits(loop) || scheduler_has_work(loop->scheduler)))
        delay = 0;
    loop_run(loop, delay);
}

static bool can_wake_someone(struct poller *poller)
{
    struct loop *loop = container_of(poller, struct loop, poller);
    if (loop_is_forked(loop))
        return fail_outside_waits(loop);
    if (loop_can_wake_someone(loop))
        return true;
    loop->is_parked = loop->waits_for_peers > 0 && loop->peers != NULL && loop->peers->park(loop);
    return loop->is_parked;
}

static void on_ready(struct poller *poller)
{
    loop_alert_host(container_of(poller, struct loop, poller));
}

void loop_create(struct loop *loop, struct scheduler *scheduler)
{
    *loop = (struct loop){
        {poll_loop, can_wake_someone, on_ready}, scheduler, .backend_fd = -1, .outer_fd = -1};
    list_create(&loop->sources);
    waitq_create(&loop->pool_owners);
    ev_init(&loop->alarm, on_alarm);
    ev_init(&loop->inner_watcher, on_inner_event);
    ev_fork_init(&loop->renewal, on_renewal);
}

void loop_destroy(struct loop *loop)
{
    if (loop->ev == NULL)
        return;
    for (struct loop_part *part; (part = loop->parts) != NULL;) {
        loop->parts = part->next;
        part->on_destroy(part);
    }
    if (loop->outer != NULL)
        ev_loop_destroy(loop->outer);
    ev_loop_destroy(loop->ev);
    wakeup_close(&loop->wakeup);
    loop_create(loop, loop->scheduler);
}

/* Not the default loop: that one reaps every child, which breaks io.popen. The backend is named, or
 * libev would take one that has no descriptor when descriptors are short. */
static struct ev_loop *new_ev_loop(void)
{
    unsigned backends = ev_recommended_backends() & ev_embeddable_backends();
    return ev_loop_new(EVFLAG_NOENV | EVFLAG_NOSIGMASK | backends);
}

/* The descriptor of a loop's backend, or -1 if it has none. libev tells it only by watching it, so
 * the loop is embedded in itself, and taken out again before that reaches the kernel. */
static int find_backend_fd(struct ev_loop *ev)
{
    if (!(ev_backend(ev) & ev_embeddable_backends()))
        return -1;
    ev_embed embedding;
    ev_embed_init(&embedding, NULL, ev);
    ev_embed_start(ev, &embedding);
    ev_embed_stop(ev, &embedding);
    return embedding.io.fd;
}

struct ev_loop *loop_open(struct loop *loop)
{
    if (loop_is_forked(loop)) {
        errno = EOWNERDEAD;
        return NULL;
    }
    if (loop->ev != NULL || !wakeup_open(&loop->wakeup))
        return loop->ev;
    loop->fork_count = loop_fork_count;
    loop->ev = new_ev_loop();
    if (loop->ev == NULL) {
        wakeup_close(&loop->wakeup);
        return NULL;
    }
    ev_io_init(&loop->wakeup_watcher, on_wakeup, loop->wakeup.read_fd, EV_READ);
    ev_io_start(loop->ev, &loop->wakeup_watcher);
    ev_fork_start(loop->ev, &loop->renewal);
    loop->backend_fd = find_backend_fd(loop->ev);
    return loop->ev;
}

static void watch_inner_loop(struct loop *loop)
{
    ev_io_stop(loop->outer, &loop->inner_watcher);
    ev_io_set(&loop->inner_watcher, loop->backend_fd, EV_READ);
    ev_io_start(loop->outer, &loop->inner_watcher);
    ev_run(loop->outer, EVRUN_NOWAIT);
}

int loop_pollfd(struct loop *loop)
{
    if (loop->outer == NULL || loop_is_forked(loop)) {
        errno = ENOTSUP;
        if (loop_open(loop) == NULL || loop->backend_fd < 0 ||
            (loop->outer = new_ev_loop()) == NULL)
            return -1;
        loop->outer_fd = find_backend_fd(loop->outer);
        watch_inner_loop(loop);
        /* The kernel must know of the wake-up descriptor before the host sleeps. */
        loop_run(loop, 0);
    }
    return loop->outer_fd;
}

void loop_alert(struct loop *loop)
{
    ASSERT(loop->ev != NULL);
    if (!atomic_exchange(&loop->is_alerted, true) && atomic_load(&loop->may_sleep))
        wakeup_send(&loop->wakeup);
}

void loop_cut_sleep_short(struct loop *loop)
{
    /* The signal may have come after the last look at the flag, and before the system call. */
    loop->nap = (struct timespec){0};
    if (loop->ev != NULL)
        loop_alert(loop);
    else
        atomic_store(&loop->is_alerted, true);
}

static void nap(struct loop *loop, nanos delay)
{
    loop->nap = (struct timespec){.tv_sec = delay / SECOND, .tv_nsec = delay % SECOND};
    atomic_signal_fence(memory_order_seq_cst);
    if (!atomic_load(&loop->is_alerted))
        nanosleep(&loop->nap, NULL);
}

bool loop_owns(const struct loop *loop, int fd)
{
    return loop->ev != NULL &&
           (fd == loop->backend_fd || fd == loop->wakeup.read_fd || fd == loop->wakeup.write_fd);
}

bool loop_can_watch(const struct loop *loop, int fd)
{
    if (fd == loop->outer_fd || loop_owns(loop, fd))
        return false;
    return loop->backend_fd < 0 || os_poller_accepts(loop->backend_fd, fd);
}

bool loop_can_wake_someone(struct loop *loop)
{
    if (loop->scheduler->outside_waits > 0)
        return true;
    list_each (link, &loop->sources) {
        if (!waitq_is_empty(container_of(link, struct loop_source, in_loop)->queue)) {
            /* The next search starts here, or each poll would pass all the idle sources again. */
            list_remove(&loop->sources);
            list_insert(&loop->sources, link->prev, link);
            return true;
        }
    }
    return false;
}

static void run_watchers(struct loop *loop, nanos delay)
{
    bool is_hosted = loop->outer != NULL;
    loop->needs_another_run = false;
    /* An alert sets its flag and then reads this one; we set this one and then read its flag. So
     * one of the two sees the other. */
    if (delay > 0 || is_hosted)
        atomic_store(&loop->may_sleep, true);
    if (delay == 0 || atomic_load(&loop->is_alerted)) {
        ev_run(loop->ev, EVRUN_NOWAIT);
    } else if (delay == FOREVER) {
        ev_run(loop->ev, EVRUN_ONCE);
    } else {
        ev_now_update(loop->ev);
        ev_timer_set(&loop->alarm, nanos_to_seconds(delay), 0);
        ev_timer_start(loop->ev, &loop->alarm);
        ev_run(loop->ev, EVRUN_ONCE);
        ev_timer_stop(loop->ev, &loop->alarm);
    }
    atomic_store_explicit(&loop->may_sleep, is_hosted, memory_order_relaxed);
    if (unlikely(loop->is_renewed)) {
        loop->is_renewed = false;
        loop->backend_fd = find_backend_fd(loop->ev);
        if (is_hosted)
            watch_inner_loop(loop);
    }
}

void loop_run(struct loop *loop, nanos delay)
{
    bool has_watchers = loop->scheduler->outside_waits > 0 || loop->waits_for_peers > 0 ||
                        !list_is_empty(&loop->sources) || loop->outer != NULL;
    /* A call of I/O that only yields counts as a wait, and may come before the loop is opened. */
    if (has_watchers && loop->ev != NULL && !loop_is_forked(loop))
        run_watchers(loop, delay);
    else if (delay > 0)
        nap(loop, delay);
    if (loop->is_parked)
        loop->peers->unpark(loop);
    loop->is_parked = false;
    if (!atomic_load(&loop->is_alerted))
        return;
    atomic_store(&loop->is_alerted, false);
    for (struct loop_part *part = loop->parts; part != NULL; part = part->next) {
        if (part->on_alert != NULL)
            part->on_alert(part);
    }
    /* A callback has asked for it, and its alert may have been cleared with the others. */
    if (loop->needs_another_run)
        loop_alert(loop);
}
