#include "io/outbox.h"

#include <stdlib.h>
#include <string.h>

/* A layer flushes before it takes more from its user, so only its answers to a peer that never
 * reads them can add up to this. */
enum { LARGEST_OUTBOX = 1024 * 1024 };

struct outbox {
    struct transport transport;
    struct descriptor *descriptor;
    struct buffer unsent;
    /* These two are in use only while something is unsent. */
    struct fd_watch watch;
    struct loop_feed feed;
    /* Empty: the feed keeps the loop polling, but not the script running. */
    struct waitq nobody;
    /* The output is to be shut down once all has gone. */
    bool is_ending;
    /* Minus an errno. After a gap, no later byte may go out. */
    int failure;
};

static struct outbox *outbox_of(struct transport *transport)
{
    return container_of(transport, struct outbox, transport);
}

static void leave_loop(struct fd_watch *watch)
{
    fd_watch_destroy(watch);
    list_remove(&container_of(watch, struct outbox, watch)->feed.in_loop);
}

/* Returns how many have gone. */
static size_t send_some(struct outbox *outbox, const char *bytes, size_t size)
{
    struct transport *lower = outbox->transport.lower;
    ssize_t count = lower->methods->write(lower, bytes, size);
    if (count < 0 && count != -EAGAIN)
        outbox->failure = (int)count;
    return count > 0 ? (size_t)count : 0;
}

static void send_unsent(struct outbox *outbox)
{
    struct buffer *unsent = &outbox->unsent;
    struct transport *lower = outbox->transport.lower;
    if (buffer_size(unsent) == 0)
        return;
    size_t count = send_some(outbox, buffer_bytes(unsent), buffer_size(unsent));
    buffer_take(unsent, outbox->failure != 0 ? buffer_size(unsent) : count);
    if (buffer_size(unsent) > 0)
        return;
    if (outbox->watch.loop != NULL)
        leave_loop(&outbox->watch);
    if (outbox->is_ending)
        lower->methods->shut_down(lower, TRANSPORT_WRITE);
}

/* A writer that waits for `flush` has been woken by the same event, on the descriptor's watch. */
static void on_room(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev, (void)events;
    send_unsent(container_of(io, struct outbox, watch.io));
}

static bool is_intact(struct fd_watch *watch)
{
    return fd_probe(watch->io.fd, 0) >= 0;
}

static bool join_loop(struct outbox *outbox)
{
    static const struct fd_watch_owner owner = {.is_intact = is_intact, .forget = leave_loop};
    struct loop *loop = outbox->descriptor->watch.loop;
    if (outbox->watch.loop != NULL || loop == NULL)
        return true;
    if (!fd_watch_create(&outbox->watch, loop, outbox->descriptor->fd))
        return false;
    outbox->watch.owner = &owner;
    ev_set_cb(&outbox->watch.io, on_room);
    fd_watch_expect(&outbox->watch, EV_WRITE);
    list_append(&loop->feeds, &outbox->feed.in_loop);
    return true;
}

static void keep(struct outbox *outbox, const char *bytes, size_t size)
{
    struct buffer *unsent = &outbox->unsent;
    if (buffer_size(unsent) + size > LARGEST_OUTBOX) {
        outbox->failure = -ENOBUFS;
    } else if (!buffer_reserve(unsent, size) || !join_loop(outbox)) {
        outbox->failure = -ENOMEM;
    } else {
        memcpy(unsent->memory + unsent->end, bytes, size);
        unsent->end += size;
    }
}

static ssize_t write_outbox(struct transport *transport, const char *bytes, size_t size)
{
    struct outbox *outbox = outbox_of(transport);
    bool is_next = outbox->failure == 0 && buffer_size(&outbox->unsent) == 0;
    size_t sent = is_next ? send_some(outbox, bytes, size) : 0;
    if (sent < size && outbox->failure == 0)
        keep(outbox, bytes + sent, size - sent);
    return outbox->failure != 0 ? outbox->failure : (ssize_t)size;
}

static int flush_outbox(struct transport *transport)
{
    struct outbox *outbox = outbox_of(transport);
    struct transport *lower = transport->lower;
    send_unsent(outbox);
    transport->awaited = TRANSPORT_WRITE;
    if (outbox->failure != 0 || buffer_size(&outbox->unsent) > 0)
        return outbox->failure != 0 ? outbox->failure : -EAGAIN;
    return lower->must_flush ? lower->methods->flush(lower) : 0;
}

static ssize_t read_through(struct transport *transport, char *bytes, size_t size)
{
    ssize_t count = transport->lower->methods->read(transport->lower, bytes, size);
    transport->awaited = transport->lower->awaited;
    transport->has_input = transport->lower->has_input;
    return count;
}

static int shut_down_in_turn(struct transport *transport, int directions)
{
    struct outbox *outbox = outbox_of(transport);
    if ((directions & TRANSPORT_WRITE) && buffer_size(&outbox->unsent) > 0) {
        outbox->is_ending = true;
        directions &= ~TRANSPORT_WRITE;
    }
    return directions != 0 ? transport->lower->methods->shut_down(transport->lower, directions) : 0;
}

static void close_outbox(struct transport *transport)
{
    struct outbox *outbox = outbox_of(transport);
    send_unsent(outbox);
    if (outbox->watch.loop != NULL)
        leave_loop(&outbox->watch);
    if (transport->lower == &outbox->descriptor->transport)
        outbox->descriptor->last_output = outbox->unsent;
    else
        free(outbox->unsent.memory);
    free(outbox);
}

struct transport *outbox_new(struct descriptor *descriptor)
{
    static const struct transport_methods methods = {
        .read = read_through,
        .write = write_outbox,
        .flush = flush_outbox,
        .shut_down = shut_down_in_turn,
        .close = close_outbox,
    };
    struct outbox *outbox = calloc(1, sizeof(*outbox));
    if (outbox == NULL)
        return NULL;
    outbox->transport.methods = &methods;
    outbox->transport.must_flush = true;
    outbox->descriptor = descriptor;
    waitq_create(&outbox->nobody);
    outbox->feed.queue = &outbox->nobody;
    return &outbox->transport;
}
