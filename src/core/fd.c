#include "core/fd.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>

enum { BOTH_EVENTS = EV_READ | EV_WRITE };

static int watched_events(const struct fd_watch *watch)
{
    return ev_is_active(&watch->io) ? watch->io.events & BOTH_EVENTS : 0;
}

static void watch_events(struct fd_watch *watch, int events)
{
    struct ev_loop *ev = watch->loop->ev;
    ev_io_stop(ev, &watch->io);
    if (events == 0)
        return;
    /* Not ev_io_set, which announces a new descriptor and so forces an epoll_ctl. */
    watch->io.events = (watch->io.events & ~BOTH_EVENTS) | events;
    ev_io_start(ev, &watch->io);
}

static void wake_for(struct fd_watch *watch, int ready)
{
    watch->ready = ready;
    if (ready & EV_READ)
        waitq_wake_all(&watch->readers, WAIT_DONE);
    if (ready & EV_WRITE)
        waitq_wake_all(&watch->writers, WAIT_DONE);
}

static void on_event(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev;
    struct fd_watch *watch = container_of(io, struct fd_watch, io);
    int awaited = (waitq_is_empty(&watch->readers) ? 0 : EV_READ) |
                  (waitq_is_empty(&watch->writers) ? 0 : EV_WRITE);
    /* After an error the watcher is stopped, and the waiters' own calls will tell the cause. */
    int ready = events & EV_ERROR ? BOTH_EVENTS : events & BOTH_EVENTS;
    if (!(events & EV_ERROR) && (ready & ~awaited))
        watch_events(watch, watched_events(watch) & ~(ready & ~awaited));
    wake_for(watch, ready);
}

bool fd_watch_create(struct fd_watch *watch, struct loop *loop, int fd)
{
    if (loop_open(loop) == NULL)
        return false;
    watch->loop = loop;
    watch->ready = 0;
    waitq_create(&watch->readers);
    waitq_create(&watch->writers);
    ev_io_init(&watch->io, on_event, fd, 0);
    return true;
}

/* libev will register the descriptor anew for its remaining watchers, and abort if it is closed by
 * then. A false event has those that borrow it check first. */
static void alert_other_watchers(struct ev_loop *ev, int fd)
{
    ev_feed_fd_event(ev, fd, BOTH_EVENTS);
    if (ev_depth(ev) == 0 && ev_pending_count(ev) > 0)
        ev_invoke_pending(ev);
}

void fd_watch_destroy(struct fd_watch *watch)
{
    /* A finalizer can get here after the loop is gone. */
    if (watch->loop->ev != NULL) {
        watch_events(watch, 0);
        alert_other_watchers(watch->loop->ev, watch->io.fd);
    }
    waitq_wake_all(&watch->readers, WAIT_CLOSED);
    waitq_wake_all(&watch->writers, WAIT_CLOSED);
}

bool fd_is_watched(const struct fd_watch *watch, int events)
{
    return (watched_events(watch) & events) == events;
}

enum wait_status fd_wait(struct fd_watch *watch, struct fiber *self, const struct wait_kind *kind,
                         int events, nanos timeout)
{
    struct waiter reader;
    struct waiter writer;
    if (events & ~watched_events(watch))
        watch_events(watch, events | watched_events(watch));
    if (events & EV_READ)
        waitq_add(&watch->readers, self, &reader);
    if (events & EV_WRITE)
        waitq_add(&watch->writers, self, &writer);
    watch->ready = 0;
    enum wait_status status = wait_park_holding(self, kind, timeout);
    /* A turn that a poll has given must not bring the next poll nearer. That one would report all
     * the descriptors again whose fibers are still in line, and turn their watchers off. */
    if (watch->ready != 0)
        self->scheduler->switches_to_poll++;
    return status;
}

int fd_probe(int fd, int events)
{
    struct pollfd query = {
        .fd = fd,
        .events = (short)((events & EV_READ ? POLLIN : 0) | (events & EV_WRITE ? POLLOUT : 0)),
    };
    poll(&query, 1, 0);
    if (query.revents & POLLNVAL)
        return -1;
    if (query.revents & (POLLERR | POLLHUP))
        return events;
    return (query.revents & POLLIN ? EV_READ : 0) | (query.revents & POLLOUT ? EV_WRITE : 0);
}

/* A closed descriptor gives no event, and libev aborts if it has yet to register it. So a borrowed
 * one is checked just before libev registers it, and now and then afterwards. libev also registers
 * all anew after an event of a closed descriptor that a child still has, and calls that a fork. */
struct borrowed_fd {
    struct fd_watch watch;
    /* Its number may be given to another file. */
    dev_t device;
    ino_t inode;
    ev_prepare next_check;
    ev_fork renewal_check;
    ev_timer later_checks;
};

#define CHECK_INTERVAL_SECONDS 1.0

/* Ends the wait if it is not. */
static bool check_still_open(struct ev_loop *ev, struct borrowed_fd *borrowed)
{
    struct stat file;
    if (fstat(borrowed->watch.io.fd, &file) == 0 && file.st_dev == borrowed->device &&
        file.st_ino == borrowed->inode)
        return true;
    fd_watch_destroy(&borrowed->watch);
    /* The loop may be about to sleep, and the waiter is ready now. */
    ev_break(ev, EVBREAK_ONE);
    return false;
}

static void on_next_check(struct ev_loop *ev, ev_prepare *check, int events)
{
    (void)events;
    ev_prepare_stop(ev, check);
    check_still_open(ev, container_of(check, struct borrowed_fd, next_check));
}

static void on_renewal_check(struct ev_loop *ev, ev_fork *check, int events)
{
    (void)events;
    check_still_open(ev, container_of(check, struct borrowed_fd, renewal_check));
}

static void on_later_check(struct ev_loop *ev, ev_timer *check, int events)
{
    (void)events;
    check_still_open(ev, container_of(check, struct borrowed_fd, later_checks));
}

/* The event may be a false one, from alert_other_watchers. */
static void on_borrowed_event(struct ev_loop *ev, ev_io *io, int events)
{
    (void)events;
    struct borrowed_fd *borrowed = container_of(io, struct borrowed_fd, watch.io);
    if (!check_still_open(ev, borrowed))
        return;
    ev_prepare_start(ev, &borrowed->next_check);
    int ready = fd_probe(io->fd, io->events & BOTH_EVENTS);
    if (ready > 0)
        wake_for(&borrowed->watch, ready);
}

enum wait_status fd_wait_borrowed(struct fiber *self, const struct wait_kind *kind, int fd,
                                  int *events, nanos timeout)
{
    struct loop *loop = &self->scheduler->loop;
    int wanted = *events;
    *events = fd < 0 || loop_owns(loop, fd) ? -1 : fd_probe(fd, wanted);
    if (*events < 0) {
        errno = EBADF;
        return WAIT_CLOSED;
    }
    if (*events != 0 || timeout == 0)
        return *events != 0 ? WAIT_DONE : WAIT_TIMED_OUT;
    /* Such a wait may abandon the fiber, and must then leave no watcher behind. */
    if (fiber_cancellation(self) & kind->ended_by)
        return wait_park(self, kind, timeout);

    struct borrowed_fd borrowed;
    struct stat file;
    if (fstat(fd, &file) != 0 || !fd_watch_create(&borrowed.watch, loop, fd))
        return WAIT_CLOSED;
    borrowed.device = file.st_dev;
    borrowed.inode = file.st_ino;
    ev_set_cb(&borrowed.watch.io, on_borrowed_event);
    ev_prepare_init(&borrowed.next_check, on_next_check);
    ev_prepare_start(loop->ev, &borrowed.next_check);
    ev_fork_init(&borrowed.renewal_check, on_renewal_check);
    ev_fork_start(loop->ev, &borrowed.renewal_check);
    ev_timer_init(&borrowed.later_checks, on_later_check, CHECK_INTERVAL_SECONDS,
                  CHECK_INTERVAL_SECONDS);
    ev_timer_start(loop->ev, &borrowed.later_checks);
    enum wait_status status = fd_wait(&borrowed.watch, self, kind, wanted, timeout);
    ev_timer_stop(loop->ev, &borrowed.later_checks);
    ev_fork_stop(loop->ev, &borrowed.renewal_check);
    ev_prepare_stop(loop->ev, &borrowed.next_check);
    fd_watch_destroy(&borrowed.watch);
    *events = borrowed.watch.ready;
    errno = EBADF;
    return status;
}
