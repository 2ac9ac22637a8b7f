#include "core/loop.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "core/inbox.h"
#include "core/signal.h"
#include "core/wait.h"

static void on_alarm(struct ev_loop *ev, ev_timer *alarm, int events)
{
    /* Ending ev_run's sleep was all that it had to do. */
    (void)ev, (void)alarm, (void)events;
}

void loop_create(struct loop *loop)
{
    *loop = (struct loop){.backend_fd = -1};
    list_create(&loop->feeds);
    list_create(&loop->signals);
    ev_init(&loop->alarm, on_alarm);
}

void loop_destroy(struct loop *loop)
{
    signal_stop_all(loop);
    if (loop->inbox != NULL)
        inbox_close(loop->inbox);
    loop->inbox = NULL;
    if (loop->ev != NULL)
        ev_loop_destroy(loop->ev);
    loop->ev = NULL;
}

/* Returns the descriptor that the system will give out next, or -1 if it cannot give two. */
static int peek_descriptors(void)
{
    int pair[2];
    if (pipe2(pair, O_CLOEXEC) != 0)
        return -1;
    close(pair[0]);
    close(pair[1]);
    return pair[0];
}

struct ev_loop *loop_open(struct loop *loop)
{
    if (loop->ev != NULL)
        return loop->ev;
    /* libev aborts if it cannot open its wake-up descriptor: so check, and open it now. */
    loop->backend_fd = peek_descriptors();
    if (loop->backend_fd < 0)
        return NULL;
    /* Not the default loop: that one reaps every child, which breaks io.popen. */
    loop->ev = ev_loop_new(EVFLAG_NOENV | EVFLAG_NOSIGMASK);
    if (loop->ev == NULL)
        return NULL;
    ev_async opener;
    ev_async_init(&opener, NULL);
    ev_async_start(loop->ev, &opener);
    ev_async_stop(loop->ev, &opener);
    return loop->ev;
}

bool loop_owns(const struct loop *loop, int fd)
{
    return fd == loop->backend_fd && epoll_wait(fd, &(struct epoll_event){0}, 1, 0) >= 0;
}

bool loop_can_wake_someone(const struct loop *loop)
{
    if (loop->holds > 0)
        return true;
    list_each (link, &loop->feeds) {
        if (!waitq_is_empty(container_of(link, struct loop_feed, in_loop)->queue))
            return true;
    }
    return false;
}

static void run_watchers(struct loop *loop, nanos delay)
{
    if (delay == 0) {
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
}

void loop_run(struct loop *loop, nanos delay)
{
    if (loop->holds > 0 || !list_is_empty(&loop->feeds))
        run_watchers(loop, delay);
    else if (delay > 0)
        nanosleep(&(struct timespec){.tv_sec = delay / SECOND, .tv_nsec = delay % SECOND}, NULL);
}
