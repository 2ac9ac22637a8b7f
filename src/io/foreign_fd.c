#include "io/foreign_fd.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "io/peer.h"
#include "io/reader_line.h"
#include "loop/fd.h"

#define CHECK_INTERVAL_SECONDS 1.0

/* Shared by all who wait for one descriptor. */
struct foreign_fd {
    struct fd_watch watch;
    size_t users;
    /* One for each of the watch's queues. */
    struct reader_line lines[FD_BOTH_EVENTS];
    /* The file's identity, since its number may be given to another. */
    dev_t device;
    ino_t inode;
    /* A closed descriptor gives no event, so it is looked at now and then. */
    ev_timer checks;
};

static bool is_intact(struct fd_watch *watch)
{
    const struct foreign_fd *foreign = container_of(watch, struct foreign_fd, watch);
    struct stat file;
    if (fstat(watch->io.fd, &file) != 0 || file.st_dev != foreign->device ||
        file.st_ino != foreign->inode)
        return false;
    /* Only a poller can be refused, and these are none. */
    return S_ISSOCK(file.st_mode) || S_ISFIFO(file.st_mode) ||
           loop_can_watch(watch->loop, watch->io.fd);
}

static void forget(struct fd_watch *watch)
{
    free(container_of(watch, struct foreign_fd, watch));
}

static const struct fd_watch_owner owner = {.is_intact = is_intact, .forget = forget};

/* Wakes the waiters with WAIT_CLOSED, and leaves the number to the next file. */
static void retire(struct foreign_fd *foreign)
{
    if (foreign->watch.loop != NULL)
        ev_timer_stop(foreign->watch.loop->ev, &foreign->checks);
    fd_watch_destroy(&foreign->watch);
}

static bool retire_unless_intact(struct foreign_fd *foreign)
{
    if (foreign->watch.loop != NULL && !is_intact(&foreign->watch))
        retire(foreign);
    return foreign->watch.loop == NULL;
}

static void on_check(struct ev_loop *ev, ev_timer *checks, int events)
{
    (void)ev, (void)events;
    retire_unless_intact(container_of(checks, struct foreign_fd, checks));
}

void foreign_fd_note_closing(struct loop *loop, int fd)
{
    struct fd_watch *watch = fd_watch_find(loop, fd, &owner);
    if (watch != NULL)
        retire(container_of(watch, struct foreign_fd, watch));
}

/* Returns NULL with errno set. */
static struct foreign_fd *find_or_make(struct loop *loop, int fd)
{
    struct fd_watch *watch = fd_watch_find(loop, fd, &owner);
    if (watch != NULL && !retire_unless_intact(container_of(watch, struct foreign_fd, watch)))
        return container_of(watch, struct foreign_fd, watch);
    struct stat file;
    struct foreign_fd *foreign = fstat(fd, &file) == 0 ? malloc(sizeof(*foreign)) : NULL;
    if (foreign == NULL)
        return NULL;
    *foreign = (struct foreign_fd){.device = file.st_dev, .inode = file.st_ino};
    if (!fd_watch_create(&foreign->watch, loop, fd)) {
        free(foreign);
        return NULL;
    }
    foreign->watch.owner = &owner;
    if (S_ISSOCK(file.st_mode))
        peer_note_port(fd);
    for (size_t i = 0; i < length_of(foreign->lines); i++)
        waitq_create(&foreign->lines[i].rest);
    ev_timer_init(&foreign->checks, on_check, CHECK_INTERVAL_SECONDS, CHECK_INTERVAL_SECONDS);
    ev_timer_start(loop->ev, &foreign->checks);
    return foreign;
}

static struct reader_line *line_of(const struct fd_query *query)
{
    return &query->foreign->lines[query->events - 1];
}

static int attempt(struct io_call *call, struct fd_query *query)
{
    struct loop *loop = scheduler_loop(call->self->scheduler);
    if (call->status != WAIT_DONE && call->status != WAIT_CLOSED)
        return io_call_failure(call);
    call->status = WAIT_DONE;
    if (query->foreign != NULL && retire_unless_intact(query->foreign))
        return EBADF;
    if (!call->has_waited && call->timeout != 0 && scheduler_should_yield(call->self->scheduler))
        return io_call_wait(call, NULL);
    /* A number that was closed earlier may have become one of the loop's own. */
    int ready = loop_owns(loop, query->fd) ? -1 : fd_probe(query->fd, query->events);
    if (ready != 0) {
        query->ready = ready;
        return ready < 0 ? EBADF : 0;
    }
    if (call->timeout == 0)
        return io_call_fail(call, WAIT_TIMED_OUT);
    if (query->foreign == NULL) {
        if ((query->foreign = find_or_make(loop, query->fd)) == NULL)
            return errno;
        query->foreign->users++;
    }
    int result = reader_line_join(line_of(query), call, NULL, &(struct buffer){0});
    if (result != 0)
        return result;
    return io_call_wait(call, fd_watch_expect(&query->foreign->watch, query->events));
}

int foreign_fd_await(struct io_call *call, struct fd_query *query)
{
    int result = attempt(call, query);
    if (result == IO_WAIT || query->foreign == NULL)
        return result;
    reader_line_leave(line_of(query), call, result);
    if (--query->foreign->users == 0) {
        retire(query->foreign);
        free(query->foreign);
    }
    return result;
}
