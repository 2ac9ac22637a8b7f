#include "io/linger.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/fd.h"
#include "os/descriptors.h"

#define LONGEST_LINGER (30 * SECOND)
#define LONGEST_STALL (5 * SECOND)
/* Where the system does not tell how much is acknowledged. */
#define BLIND_LINGER (2 * SECOND)
/* No event tells of an acknowledgement. */
#define FIRST_CHECK_SECONDS 0.002
#define LONGEST_CHECK_SECONDS 0.25

struct lingering {
    struct lingering **owner;
    struct fd_watch watch;
    ev_timer checks;
    struct waitq waiters;
    /* Keeps the loop running while nobody waits. */
    struct loop_feed feed;
    struct buffer unsent;
    int unacknowledged;
    nanos started_at;
    nanos progressed_at;
};

enum input { INPUT_NONE, INPUT_SOME, INPUT_ENDED };

/* Bounded, since a peer may send faster than this reads. */
static enum input discard_input(int fd)
{
    char bytes[16 * 1024];
    enum input found = INPUT_NONE;
    for (int round = 0; round < 32; round++) {
        ssize_t count = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? found : INPUT_ENDED;
        found = INPUT_SOME;
    }
    return found;
}

static void finish(struct fd_watch *watch)
{
    struct lingering *linger = container_of(watch, struct lingering, watch);
    ev_timer_stop(linger->checks.data, &linger->checks);
    fd_watch_destroy(watch);
    list_remove(&linger->feed.in_loop);
    close(watch->io.fd);
    linger_disown(linger->owner);
    waitq_wake_all(&linger->waiters, WAIT_DONE);
    free(linger->unsent.memory);
    free(linger);
}

/* Returns whether some is left. */
static bool send_unsent(struct lingering *linger)
{
    struct buffer *unsent = &linger->unsent;
    int fd = linger->watch.io.fd;
    if (buffer_size(unsent) == 0)
        return false;
    ssize_t sent = send(fd, buffer_bytes(unsent), buffer_size(unsent), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0 || errno != EAGAIN)
        buffer_take(unsent, sent >= 0 ? (size_t)sent : buffer_size(unsent));
    if (buffer_size(unsent) == 0)
        shutdown(fd, SHUT_WR);
    return buffer_size(unsent) > 0;
}

static bool is_over(struct lingering *linger)
{
    enum input input = discard_input(linger->watch.io.fd);
    bool is_sending = send_unsent(linger);
    /* An input that has ended is always readable, so only the checks go on. */
    if (input == INPUT_ENDED)
        ev_io_stop(linger->checks.data, &linger->watch.io);
    int unacknowledged = os_output_left(linger->watch.io.fd, true);
    nanos now = clock_now();
    if (input == INPUT_SOME || unacknowledged != linger->unacknowledged)
        linger->progressed_at = now;
    linger->unacknowledged = unacknowledged;
    return (!is_sending && (input == INPUT_ENDED || unacknowledged == 0)) ||
           now - linger->progressed_at > LONGEST_STALL ||
           now - linger->started_at > (unacknowledged < 0 ? BLIND_LINGER : LONGEST_LINGER);
}

static void on_input(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev, (void)events;
    struct lingering *linger = container_of(io, struct lingering, watch.io);
    if (is_over(linger))
        finish(&linger->watch);
}

static void on_check(struct ev_loop *ev, ev_timer *checks, int events)
{
    struct lingering *linger = container_of(checks, struct lingering, checks);
    if (checks->repeat < LONGEST_CHECK_SECONDS)
        checks->repeat *= 2;
    on_input(ev, &linger->watch.io, events);
}

static bool is_intact(struct fd_watch *watch)
{
    return fd_probe(watch->io.fd, 0) >= 0;
}

static bool start(struct lingering **owner, struct loop *loop, int fd)
{
    static const struct fd_watch_owner watch_owner = {.is_intact = is_intact, .forget = finish};
    struct lingering *linger = malloc(sizeof(*linger));
    if (linger == NULL)
        return false;
    *linger = (struct lingering){.owner = owner, .started_at = clock_now()};
    if (!fd_watch_create(&linger->watch, loop, fd)) {
        free(linger);
        return false;
    }
    *owner = linger;
    linger->watch.owner = &watch_owner;
    ev_set_cb(&linger->watch.io, on_input);
    fd_watch_expect(&linger->watch, EV_READ);
    ev_timer_init(&linger->checks, on_check, FIRST_CHECK_SECONDS, FIRST_CHECK_SECONDS);
    linger->checks.data = loop->ev;
    ev_timer_start(loop->ev, &linger->checks);
    waitq_create(&linger->waiters);
    linger->feed.queue = &linger->waiters;
    list_append(&loop->feeds, &linger->feed.in_loop);
    return true;
}

static bool has_own_linger(int fd)
{
    struct linger option = {0};
    getsockopt(fd, SOL_SOCKET, SO_LINGER, &option, &(socklen_t){sizeof(option)});
    return option.l_onoff;
}

void linger_close(struct lingering **linger, struct loop *loop, int fd, struct buffer *unsent)
{
    if (buffer_size(unsent) > 0 && !has_own_linger(fd) && start(linger, loop, fd)) {
        (*linger)->unsent = *unsent;
        (*linger)->progressed_at = (*linger)->started_at;
        *unsent = (struct buffer){0};
        return;
    }
    enum input input = discard_input(fd);
    if (input != INPUT_ENDED && !has_own_linger(fd)) {
        /* Every reply is unacknowledged for a moment. That is worth a wait only with a peer that
         * has shown that it sends more than is read. */
        int left = os_output_left(fd, input == INPUT_SOME);
        shutdown(fd, SHUT_WR);
        if ((left > 0 || (left < 0 && input == INPUT_SOME)) && start(linger, loop, fd))
            return;
    }
    close(fd);
}

void linger_disown(struct lingering **linger)
{
    if (linger == NULL || *linger == NULL)
        return;
    (*linger)->owner = NULL;
    *linger = NULL;
}

void linger_abort(struct lingering **linger)
{
    if (*linger == NULL)
        return;
    discard_input((*linger)->watch.io.fd);
    finish(&(*linger)->watch);
}

int linger_await(struct lingering **linger, struct io_call *call)
{
    int result = io_call_failure(call);
    if (result == 0 && *linger != NULL)
        result = io_call_wait(call, &(*linger)->waiters);
    if (result > 0)
        linger_abort(linger);
    return result;
}
