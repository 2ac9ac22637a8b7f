#include "lua/test/outside.h"

#include <netinet/tcp.h>

#include "io/child.h"
#include "io/stream.h"
#include "os/descriptors.h"

/* A packet on loopback is late only on a busy machine. */
#define TRANSIT MILLISECOND

/* NULL for the watch of a descriptor that other code owns. */
static struct stream *stream_of(struct fd_watch *watch)
{
    bool is_ours = watch->owner == NULL && !fd_watch_has_callback(watch);
    return is_ours ? container_of(watch, struct stream, descriptor.watch) : NULL;
}

static enum peer_place locate_peer(struct fd_watch *watch)
{
    if (stream_of(watch) != NULL)
        return stream_of(watch)->descriptor.peer_place;
    int fd = watch->io.fd;
    union peer peer;
    /* A library's Unix socket may lead to one of its threads, as in libcurl's resolver. */
    if (peer_read(&peer, fd) && peer.any.sa_family != AF_UNIX)
        return peer_locate(fd, &peer);
    int is_listening = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){sizeof(int)});
    return is_listening ? PEER_ANY : PEER_OUTSIDE;
}

static bool is_local(const struct outside *outside, struct fd_watch *watch)
{
    enum peer_place place = locate_peer(watch);
    return place == PEER_LOCAL || (place == PEER_ANY && !outside->has_children);
}

void outside_note_use(struct outside *outside, struct fd_watch *watch)
{
    outside->is_current = false;
    if (is_local(outside, watch))
        outside->used[outside->used_count++ % MOST_USED_SOCKETS] = watch->io.fd;
    else
        outside->asked_at = scheduler_now(watch->loop->scheduler);
}

/* Nagle's rule holds a small write back for up to 200 ms. Turning the rule off sends it. */
static void push_output(int fd)
{
    int was_off = 1;
    if (os_output_left(fd, false) != 0)
        getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &was_off, &(socklen_t){sizeof(int)});
    for (int is_off = 1; is_off >= 0 && !was_off; is_off--)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &is_off, sizeof(int));
}

void outside_take_answers(struct outside *outside, struct scheduler *scheduler)
{
    for (unsigned i = 0; i < outside->used_count && i < MOST_USED_SOCKETS; i++)
        push_output(outside->used[i]);
    nanos left = outside->used_count > 0 ? TRANSIT : 0;
    for (nanos end = clock_now() + left; left >= 0; left = end - clock_now()) {
        scheduler_poll(scheduler, left);
        if (scheduler_has_work(scheduler))
            return;
    }
    outside->used_count = 0;
}

static void note_wait(struct outside *outside, const struct fiber *fiber)
{
    outside->is_awaited = true;
    if (fiber->suspended_at > outside->asked_at)
        outside->asked_at = fiber->suspended_at;
}

/* Sets `is_outside` in the waits of a queue, and notes them if `outside` is not NULL. */
static void visit_queue(struct waitq *queue, bool is_outside, struct outside *outside)
{
    list_each (link, &queue->waiters) {
        struct fiber *fiber = container_of(link, struct waiter, in_queue)->fiber;
        fiber->wait.is_outside = is_outside;
        if (outside != NULL)
            note_wait(outside, fiber);
    }
}

static void visit_waits(struct fd_watch *watch, bool is_outside, struct outside *outside)
{
    for (size_t i = 0; i < length_of(watch->queues); i++)
        visit_queue(&watch->queues[i], is_outside, outside);
    if (stream_of(watch) != NULL) {
        visit_queue(&stream_of(watch)->readers.rest, is_outside, outside);
        visit_queue(&stream_of(watch)->next_writers, is_outside, outside);
    }
}

/* A wait does not tell which descriptor it is on. So those on descriptors are hidden for a moment,
 * which leaves those for a blocking call, a child or a completion. */
static void survey_waits(struct outside *outside, struct scheduler *scheduler)
{
    const struct loop *loop = scheduler_loop(scheduler);
    for (struct fd_watch *watch = NULL; (watch = fd_watch_next(loop, watch)) != NULL;) {
        bool leads_outside = !is_local(outside, watch);
        visit_waits(watch, false, leads_outside ? outside : NULL);
        outside->is_awaited |= leads_outside && watch->owner == NULL &&
                               fd_watch_has_callback(watch) && ev_is_active(&watch->io);
    }
    list_each (link, &scheduler->fibers) {
        if (fiber_in_scheduler(link)->wait.is_outside)
            note_wait(outside, fiber_in_scheduler(link));
    }
    for (struct fd_watch *watch = NULL; (watch = fd_watch_next(loop, watch)) != NULL;)
        visit_waits(watch, true, NULL);
}

void outside_survey(struct outside *outside, struct scheduler *scheduler)
{
    size_t wait_count = scheduler->outside_waits;
    bool has_children = wait_count > 0 && child_is_any_running();
    bool is_current = outside->is_current && outside->wait_count == wait_count &&
                      outside->has_children == has_children;
    outside->is_current = true;
    outside->wait_count = wait_count;
    outside->has_children = has_children;
    if (wait_count == 0) {
        /* Only a signal may be awaited. */
        outside->is_awaited = loop_can_wake_someone(scheduler_loop(scheduler));
    } else if (!is_current) {
        outside->is_awaited = false;
        survey_waits(outside, scheduler);
    }
}
