#include "loop/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

struct fd_table {
    struct loop_part part;
    /* The first watch on each number. */
    struct fd_watch **watches;
    int size;
    struct list unchecked;
    ev_prepare before_registration;
    ev_fork renewal;
};

static int watched_events(const struct fd_watch *watch)
{
    return ev_is_active(&watch->io) ? watch->io.events & FD_BOTH_EVENTS : 0;
}

static void plan_checks(struct fd_table *table, int fd)
{
    for (struct fd_watch *watch = table->watches[fd]; watch; watch = watch->next_on_number) {
        if (ev_is_active(&watch->io) && list_is_empty(&watch->in_unchecked))
            list_append(&table->unchecked, &watch->in_unchecked);
    }
}

static void watch_events(struct fd_watch *watch, int events)
{
    struct loop *loop = watch->loop;
    ev_io_stop(loop->ev, &watch->io);
    if (events != 0) {
        /* Not ev_io_set, which announces a new descriptor and so forces an epoll_ctl. */
        watch->io.events = (watch->io.events & ~FD_BOTH_EVENTS) | events;
        ev_io_start(loop->ev, &watch->io);
    }
    plan_checks(loop->descriptors, watch->io.fd);
    if (!list_is_empty(&loop->descriptors->unchecked))
        loop_alert_host(loop);
}

static void cancel_check(struct fd_watch *watch)
{
    list_remove(&watch->in_unchecked);
    list_create(&watch->in_unchecked);
}

static void on_before_registration(struct ev_loop *ev, ev_prepare *hook, int events)
{
    (void)events;
    struct fd_table *table = container_of(hook, struct fd_table, before_registration);
    while (!list_is_empty(&table->unchecked)) {
        struct fd_watch *watch = container_of(table->unchecked.next, struct fd_watch, in_unchecked);
        cancel_check(watch);
        if (watch->owner ? watch->owner->is_intact(watch) : fcntl(watch->io.fd, F_GETFD) >= 0)
            continue;
        /* The waiters' own calls will tell the cause. They are ready, so the loop must not sleep.
         */
        watch_events(watch, 0);
        fd_watch_wake(watch, FD_BOTH_EVENTS, WAIT_DONE);
        ev_break(ev, EVBREAK_ONE);
    }
}

/* libev calls this before it replaces its descriptor, and before the hook above. */
static void on_renewal(struct ev_loop *ev, ev_fork *hook, int events)
{
    (void)ev, (void)events;
    struct fd_table *table = container_of(hook, struct fd_table, renewal);
    for (int fd = 0; fd < table->size; fd++)
        plan_checks(table, fd);
}

static void on_event(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev;
    struct fd_watch *watch = container_of(io, struct fd_watch, io);
    uint64_t poll = watch->loop->scheduler->next_poll;
    int awaited = !waitq_is_empty(&watch->queues[FD_BOTH_EVENTS - 1]) ? FD_BOTH_EVENTS : 0;
    awaited |= !waitq_is_empty(&watch->queues[EV_READ - 1]) ? EV_READ : 0;
    awaited |= !waitq_is_empty(&watch->queues[EV_WRITE - 1]) ? EV_WRITE : 0;
    int unawaited = events & ~awaited & watched_events(watch);
    /* An overdue poll reports again to fibers that are woken and still in line. They will wait
     * again, so turning the watcher off would cost two system calls for nothing. */
    if (unlikely(unawaited != 0) && watch->reported_at != poll)
        watch_events(watch, watched_events(watch) & ~unawaited);
    if (events & awaited)
        watch->reported_at = poll;
    /* After an error the watcher is stopped, and the waiters' own calls will tell the cause. */
    fd_watch_wake(watch, events & EV_ERROR ? FD_BOTH_EVENTS : events, WAIT_DONE);
}

static void destroy_table(struct loop_part *part)
{
    struct fd_table *table = container_of(part, struct fd_table, part);
    for (int fd = 0; fd < table->size; fd++) {
        for (struct fd_watch *watch; (watch = table->watches[fd]) != NULL;) {
            fd_watch_destroy(watch);
            if (watch->owner != NULL)
                watch->owner->forget(watch);
        }
    }
    free(table->watches);
    free(table);
}

/* The loop's table with room for `fd`, or NULL with errno set. */
static struct fd_table *reserve(struct loop *loop, int fd)
{
    struct fd_table *table = loop->descriptors;
    if (table == NULL) {
        if (loop_open(loop) == NULL || (table = malloc(sizeof(*table))) == NULL)
            return NULL;
        *(loop->descriptors = table) = (struct fd_table){.part.on_destroy = destroy_table};
        loop_add_part(loop, &table->part);
        list_create(&table->unchecked);
        ev_prepare_init(&table->before_registration, on_before_registration);
        ev_prepare_start(loop->ev, &table->before_registration);
        ev_fork_init(&table->renewal, on_renewal);
        ev_fork_start(loop->ev, &table->renewal);
    }
    if (fd >= table->size) {
        int size = fd + fd / 2 + 16;
        struct fd_watch **watches = realloc(table->watches, (size_t)size * sizeof(void *));
        if (watches == NULL)
            return NULL;
        memset(watches + table->size, 0, (size_t)(size - table->size) * sizeof(void *));
        table->watches = watches;
        table->size = size;
    }
    return table;
}

bool fd_watch_create(struct fd_watch *watch, struct loop *loop, int fd)
{
    ASSERT(fd >= 0);
    struct fd_table *table = reserve(loop, fd);
    if (table == NULL)
        return false;
    *watch = (struct fd_watch){.loop = loop, .next_on_number = table->watches[fd]};
    table->watches[fd] = watch;
    list_create(&watch->in_unchecked);
    for (size_t i = 0; i < length_of(watch->queues); i++)
        waitq_create(&watch->queues[i]);
    ev_io_init(&watch->io, on_event, fd, 0);
    return true;
}

void fd_watch_destroy(struct fd_watch *watch)
{
    if (watch->loop == NULL)
        return;
    watch_events(watch, 0);
    cancel_check(watch);
    struct fd_watch **link = &watch->loop->descriptors->watches[watch->io.fd];
    while (*link != watch)
        link = &(*link)->next_on_number;
    *link = watch->next_on_number;
    watch->loop = NULL;
    fd_watch_wake(watch, FD_BOTH_EVENTS, WAIT_CLOSED);
}

void fd_watch_set(struct fd_watch *watch, int events)
{
    watch_events(watch, events);
}

struct waitq *fd_watch_expect(struct fd_watch *watch, int events)
{
    ASSERT(watch->loop != NULL && events > 0 && events <= FD_BOTH_EVENTS);
    if (!fd_is_watched(watch, events))
        watch_events(watch, events | watched_events(watch));
    return &watch->queues[events - 1];
}

void fd_watch_wake(struct fd_watch *watch, int events, enum wait_status status)
{
    for (int awaited = 1; awaited <= FD_BOTH_EVENTS; awaited++) {
        if ((awaited & events) && !waitq_is_empty(&watch->queues[awaited - 1]))
            waitq_wake_all(&watch->queues[awaited - 1], status);
    }
}

bool fd_is_watched(const struct fd_watch *watch, int events)
{
    return (watched_events(watch) & events) == events;
}

struct fd_watch *fd_watch_find(const struct loop *loop, int fd, const struct fd_watch_owner *owner)
{
    const struct fd_table *table = loop->descriptors;
    struct fd_watch *watch = table != NULL && fd < table->size ? table->watches[fd] : NULL;
    while (watch != NULL && watch->owner != owner)
        watch = watch->next_on_number;
    return watch;
}

struct fd_watch *fd_watch_next(const struct loop *loop, const struct fd_watch *watch)
{
    if (watch != NULL && watch->next_on_number != NULL)
        return watch->next_on_number;
    const struct fd_table *table = loop->descriptors;
    for (int fd = watch != NULL ? watch->io.fd + 1 : 0; table != NULL && fd < table->size; fd++) {
        if (table->watches[fd] != NULL)
            return table->watches[fd];
    }
    return NULL;
}

bool fd_watch_has_callback(const struct fd_watch *watch)
{
    return watch->io.cb != on_event;
}

int fd_probe(int fd, int events)
{
    struct pollfd query = {
        .fd = fd,
        .events = (short)((events & EV_READ ? POLLIN : 0) | (events & EV_WRITE ? POLLOUT : 0)),
    };
    poll(&query, 1, 0);
    if (fd < 0 || (query.revents & POLLNVAL))
        return -1;
    if (query.revents & (POLLERR | POLLHUP))
        return events;
    return (query.revents & POLLIN ? EV_READ : 0) | (query.revents & POLLOUT ? EV_WRITE : 0);
}
