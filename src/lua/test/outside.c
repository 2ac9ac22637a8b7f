#include "lua/test/outside.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "io/blocking.h"
#include "io/child.h"
#include "loop/fd.h"
#include "os/descriptors.h"

/* Sockets that were never watched lie among those that were, or just above them. */
enum { UNWATCHED_DESCRIPTORS = 16 };

struct ends {
    /* Enough to tell one local socket from another: a port, or a hash of a path. 0 for none. */
    uint64_t own;
    uint64_t peer;
    bool is_socket;
    bool is_listening;
    bool is_remote;
};

struct survey {
    struct outside found;
    struct scheduler *scheduler;
    /* By descriptor. Read when the first connection is met. */
    struct ends *sockets;
    int count;
    /* Whether C code watches a descriptor, and whether it does one that leads outside. */
    bool has_callback;
    bool calls_back_from_outside;
};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

static uint64_t name_of(const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_port;
    if (address->any.sa_family == AF_INET6)
        return address->v6.sin6_port;
    uint64_t hash = 0;
    for (size_t i = 0; address->any.sa_family == AF_UNIX && i < sizeof(address->local.sun_path);
         i++)
        hash = hash * 131 + (unsigned char)address->local.sun_path[i];
    return hash;
}

static bool is_remote(const union address *own, const union address *peer)
{
    if (own->any.sa_family == AF_INET) {
        return own->v4.sin_addr.s_addr != peer->v4.sin_addr.s_addr &&
               ntohl(peer->v4.sin_addr.s_addr) >> 24 != 127;
    }
    return own->any.sa_family == AF_INET6 &&
           memcmp(&own->v6.sin6_addr, &peer->v6.sin6_addr, sizeof(own->v6.sin6_addr)) != 0;
}

static struct ends read_ends(int fd)
{
    union address own = {.local = {0}};
    union address peer = {.local = {0}};
    if (getsockname(fd, &own.any, &(socklen_t){sizeof(own)}) != 0)
        return (struct ends){0};
    struct ends ends = {.own = name_of(&own), .is_socket = true};
    if (getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)}) == 0) {
        ends.peer = name_of(&peer);
        ends.is_remote = is_remote(&own, &peer);
        return ends;
    }
    int type = 0;
    int is_accepting = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)});
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_accepting, &(socklen_t){sizeof(is_accepting)});
    ends.is_listening = is_accepting || type == SOCK_DGRAM;
    return ends;
}

static void read_all_sockets(struct survey *survey)
{
    int count = fd_watch_limit(scheduler_loop(survey->scheduler)) + UNWATCHED_DESCRIPTORS;
    survey->sockets = malloc((size_t)count * sizeof(*survey->sockets));
    for (; survey->sockets != NULL && survey->count < count; survey->count++)
        survey->sockets[survey->count] = read_ends(survey->count);
}

/* The socket at the other end; else the listener in whose backlog that still is; else -1. */
static int find_peer(struct survey *survey, struct ends ends)
{
    int listener = -1;
    if (survey->sockets == NULL)
        read_all_sockets(survey);
    for (int fd = 0; fd < survey->count; fd++) {
        const struct ends *other = &survey->sockets[fd];
        if (!other->is_socket || other->own != ends.peer)
            continue;
        if (other->is_listening)
            listener = fd;
        else if (other->peer == ends.own)
            return fd;
    }
    return listener;
}

static bool leads_outside(struct survey *survey, const struct fd_watch *watch)
{
    struct ends ends = read_ends(watch->io.fd);
    if (ends.is_listening)
        return child_is_any_running();
    /* The other end of a nameless pair is another thread's, as in libcurl's resolver. */
    int peer = ends.is_remote || (ends.own | ends.peer) == 0 ? -1 : find_peer(survey, ends);
    if (peer >= 0 && !survey->sockets[peer].is_listening && fd_is_watched(watch, EV_READ) &&
        !(watch->io.events & EV_WRITE) && os_output_left(peer, true) > 0) {
        survey->found.has_bytes_in_flight = true;
        survey->found.has_bytes_held_back |=
            os_output_left(peer, false) > 0 && fd_probe(watch->io.fd, EV_READ) == 0;
    }
    return peer < 0;
}

static void note_asking(struct survey *survey, nanos time)
{
    if (time > survey->found.asked_at)
        survey->found.asked_at = time;
}

/* Marks its waiters, and returns when the last of them began to wait; or 0. */
static nanos mark_waiters(struct fd_watch *watch)
{
    nanos latest = 0;
    for (size_t i = 0; i < length_of(watch->queues); i++) {
        list_each (link, &watch->queues[i].waiters) {
            struct fiber *fiber = container_of(link, struct waiter, in_queue)->fiber;
            fiber->wait.is_surveyed = true;
            latest = fiber->suspended_at > latest ? fiber->suspended_at : latest;
        }
    }
    return latest;
}

static void survey_descriptor(struct survey *survey, struct fd_watch *watch)
{
    bool has_callback = fd_watch_has_callback(watch);
    nanos waits_since = mark_waiters(watch);
    nanos asked_at = watch->was_used ? scheduler_now(survey->scheduler) : waits_since;
    watch->was_used = false;
    survey->has_callback |= has_callback;
    if ((asked_at == 0 && !has_callback) || !leads_outside(survey, watch))
        return;
    survey->calls_back_from_outside |= has_callback;
    survey->found.is_awaited |= waits_since != 0 || has_callback;
    note_asking(survey, asked_at);
}

/* Clears the marks. Returns when the last wait began that is on no descriptor: one for a blocking
 * call, a child, a thread or a C library. */
static nanos find_latest_other_wait(const struct scheduler *scheduler)
{
    nanos latest = 0;
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (fiber->wait.is_outside && !fiber->wait.is_surveyed && fiber->suspended_at > latest)
            latest = fiber->suspended_at;
        fiber->wait.is_surveyed = false;
    }
    return latest;
}

struct outside outside_survey(struct scheduler *scheduler)
{
    struct loop *loop = scheduler_loop(scheduler);
    /* With no wait for the outside, only a signal may be awaited. */
    if (loop->scheduler->outside_waits == 0)
        return (struct outside){.is_awaited = loop_can_wake_someone(loop)};
    struct survey survey = {.scheduler = scheduler};
    for (struct fd_watch *watch = NULL; (watch = fd_watch_next(loop, watch)) != NULL;)
        survey_descriptor(&survey, watch);
    free(survey.sockets);
    nanos other_wait = find_latest_other_wait(scheduler);
    bool is_blocking = (other_wait != 0 || survey.found.is_awaited) && blocking_is_busy();
    /* A C library's waits end by the descriptors that it watches, and those have been judged. */
    if (other_wait != 0 && (!survey.has_callback || survey.calls_back_from_outside || is_blocking ||
                            child_is_any_running())) {
        survey.found.is_awaited = true;
        note_asking(&survey, other_wait);
    }
    survey.found.has_blocking_call = is_blocking;
    return survey.found;
}
