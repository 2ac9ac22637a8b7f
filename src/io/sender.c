#include "io/sender.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "io/blocking.h"

#define SLOW_WRITE (15 * MILLISECOND)

enum {
    /* More than this goes to a file by the blocking pool, which is given a piece at a time. */
    SMALL_WRITE = 64 * 1024,
    LARGEST_PIECE = 1024 * 1024,
    /* Room is made before each write of the user's, so only a layer's answers to a peer that never
     * reads them can add up to this. */
    LARGEST_EXCESS = 4 * LARGEST_PIECE,
};

struct file_job {
    struct blocking_call call;
    struct sender *sender;
};

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 20}, NULL);
}

bool lock_within(atomic_flag *lock, nanos patience)
{
    for (nanos start = 0; atomic_flag_test_and_set(lock); nap()) {
        start = start != 0 ? start : clock_now();
        if (clock_now() - start >= patience)
            return false;
    }
    return true;
}

static struct sender *sender_of(struct transport *transport)
{
    return container_of(transport, struct sender, transport);
}

static ssize_t write_now(struct sender *sender, const char *bytes, size_t size)
{
    if (sender->kind != DESCRIPTOR_FILE)
        return nonblocking_write(sender->fd, sender->kind, bytes, size);
    nanos start = clock_coarse();
    ssize_t count;
    while ((count = nonblocking_write(sender->fd, sender->kind, bytes, size)) == -EAGAIN)
        nap();
    sender->is_slow |= clock_coarse() - start > SLOW_WRITE;
    return count;
}

static void send_unsent(struct sender *sender)
{
    struct buffer *unsent = &sender->unsent;
    for (size_t size; sender->failure == 0 && (size = sender_count_unsent(sender)) > 0;) {
        ssize_t count = write_now(sender, unsent->memory + unsent->start, size);
        if (count == -EAGAIN)
            return;
        sender->failure = count < 0 ? (int)-count : 0;
        unsent->start += count > 0 ? (size_t)count : 0;
    }
    /* EINVAL is for what has no disk, such as a pipe. */
    if (sender->must_sync && sender->failure == 0 && fsync(sender->fd) != 0 && errno != EINVAL)
        sender->failure = errno;
    /* TCP counts its FIN as a byte. */
    if (sender->must_shut_down && shutdown(sender->fd, SHUT_WR) == 0)
        sender->trailer++;
    sender->must_sync = sender->must_shut_down = false;
}

static void run_job(struct blocking_call *call)
{
    send_unsent(container_of(call, struct file_job, call)->sender);
}

static void destroy_job(struct completion *completion)
{
    free(container_of(completion, struct file_job, call.completion));
}

static void on_job_done(struct completion *completion)
{
    struct sender *sender = container_of(completion, struct file_job, call.completion)->sender;
    if (sender->stream_watch != NULL)
        fd_watch_wake(sender->stream_watch, FD_BOTH_EVENTS, WAIT_DONE);
    if (sender->watch.loop != NULL)
        sender->on_event(sender);
}

bool sender_has_job(const struct sender *sender)
{
    return sender->job != NULL && !completion_is_done(&sender->job->call.completion);
}

static struct loop *loop_of(const struct sender *sender)
{
    return sender->stream_watch != NULL ? sender->stream_watch->loop : sender->watch.loop;
}

/* Returns false if no thread is to be had. */
static bool start_job(struct sender *sender)
{
    struct file_job *job = sender_join_loop(sender, loop_of(sender)) ? malloc(sizeof(*job)) : NULL;
    if (job == NULL)
        return false;
    *job = (struct file_job){
        {.completion = {.destroy = destroy_job, .on_done = on_job_done}, .run = run_job}, sender};
    if (blocking_call_start(&job->call, loop_of(sender)) != 0)
        return false;
    if (sender->job != NULL)
        blocking_call_release(&sender->job->call);
    sender->job = job;
    return true;
}

static bool is_for_pool(const struct sender *sender, size_t size)
{
    return sender->kind == DESCRIPTOR_FILE && size > (sender->is_slow ? 0 : SMALL_WRITE);
}

void sender_push(struct sender *sender, bool is_impatient)
{
    while (is_impatient && sender_has_job(sender))
        nap();
    if (sender_has_job(sender) || sender->failure != 0)
        return;
    bool needs_job = sender->must_sync || is_for_pool(sender, sender_count_unsent(sender));
    if (is_impatient || !needs_job || !start_job(sender))
        send_unsent(sender);
}

int sender_flush(struct sender *sender)
{
    sender_push(sender, sender->transport.is_impatient);
    sender->is_due = true;
    sender->transport.awaited = 0;
    if (sender_has_job(sender))
        return -EAGAIN;
    int failure = sender->failure;
    if (sender->kind != DESCRIPTOR_SOCKET)
        sender->failure = 0;
    sender->is_due = failure == 0 && sender_count_unsent(sender) > 0;
    sender->transport.awaited = TRANSPORT_WRITE;
    return sender->is_due ? -EAGAIN : -failure;
}

static bool fits(const struct sender *sender, size_t size)
{
    return !sender_has_job(sender) && sender->failure == 0 &&
           sender_count_unsent(sender) + size <= sender->buffer_limit;
}

int sender_make_room(struct sender *sender, size_t size)
{
    return fits(sender, size) ? 0 : sender_flush(sender);
}

size_t sender_take_back(struct sender *sender, size_t size)
{
    size = size < sender_count_unsent(sender) ? size : sender_count_unsent(sender);
    sender->unsent.end -= size;
    return size;
}

static ssize_t keep(struct sender *sender, const char *bytes, size_t size)
{
    struct buffer *unsent = &sender->unsent;
    size_t least = sender->buffer_limit < SMALL_WRITE ? sender->buffer_limit : SMALL_WRITE;
    if (!fits(sender, size)) {
        sender->is_due = true;
        size = size < LARGEST_PIECE ? size : LARGEST_PIECE;
    }
    if (buffer_size(unsent) > sender->buffer_limit + LARGEST_EXCESS)
        return -ENOBUFS;
    if (!buffer_reserve(unsent, buffer_size(unsent) == 0 && size < least ? least : size))
        return -ENOMEM;
    memcpy(unsent->memory + unsent->end, bytes, size);
    unsent->end += size;
    return (ssize_t)size;
}

static ssize_t write_or_keep(struct transport *transport, const char *bytes, size_t size)
{
    struct sender *sender = sender_of(transport);
    bool is_under_layer = sender->top != transport;
    if (sender->failure != 0)
        return -sender->failure;
    bool is_kept = fits(sender, size) || sender_count_unsent(sender) > 0 ||
                   (is_for_pool(sender, size) && !transport->is_impatient);
    ssize_t count = is_kept ? -EAGAIN : write_now(sender, bytes, size);
    if (count == -EAGAIN && (is_kept || is_under_layer))
        count = keep(sender, bytes, size);
    if (count < 0 && is_under_layer)
        sender->failure = (int)-count;
    sender->trailer += count > 0 ? (size_t)count : 0;
    transport->awaited = TRANSPORT_WRITE;
    return count;
}

static ssize_t read_descriptor(struct transport *transport, char *bytes, size_t size)
{
    transport->awaited = TRANSPORT_READ;
    return nonblocking_read(sender_of(transport)->fd, sender_of(transport)->kind, bytes, size);
}

static int shut_down_in_turn(struct transport *transport, int directions)
{
    struct sender *sender = sender_of(transport);
    if (directions & TRANSPORT_WRITE) {
        sender->buffer_limit = 0;
        sender->must_shut_down = sender->is_due = sender_count_unsent(sender) > 0;
        directions &= sender->must_shut_down ? TRANSPORT_READ : directions;
    }
    int how = directions == EV_READ ? SHUT_RD : directions == EV_WRITE ? SHUT_WR : SHUT_RDWR;
    if (directions != 0 && shutdown(sender->fd, how) != 0)
        return -errno;
    sender->trailer += (directions & TRANSPORT_WRITE) != 0;
    return 0;
}

/* A writer that waits for room has been woken by the same event, on its stream's watch. */
static void send_in_background(struct sender *sender)
{
    sender_lock(sender);
    sender_push(sender, sender->watch.loop == NULL);
    sender->is_due = true;
    sender_unlock(sender);
}

static void on_ready(struct ev_loop *ev, ev_io *io, int events)
{
    (void)ev, (void)events;
    struct sender *sender = container_of(io, struct sender, watch.io);
    sender->on_event(sender);
}

/* Under a virtual clock the supervisor is always ready. */
static void on_before_sleep(struct ev_loop *ev, ev_prepare *before_sleep, int events)
{
    (void)ev, (void)events;
    struct sender *sender = container_of(before_sleep, struct sender, before_sleep);
    struct scheduler *scheduler = sender->watch.loop->scheduler;
    if (!scheduler_has_work(scheduler) || scheduler->policy != NULL)
        sender->on_event(sender);
    else
        loop_alert_host(scheduler_loop(scheduler));
}

static bool is_intact(struct fd_watch *watch)
{
    return fd_probe(watch->io.fd, 0) >= 0;
}

static void on_loop_end(struct fd_watch *watch)
{
    struct sender *sender = container_of(watch, struct sender, watch);
    ev_prepare_stop(sender->before_sleep.data, &sender->before_sleep);
    list_remove(&sender->source.in_loop);
    if (sender->stream_watch == NULL)
        sender->on_event(sender);
}

bool sender_join_loop(struct sender *sender, struct loop *loop)
{
    static const struct fd_watch_owner owner = {.is_intact = is_intact, .forget = on_loop_end};
    if (sender->watch.loop != NULL)
        return true;
    if (loop == NULL || !fd_watch_create(&sender->watch, loop, sender->fd))
        return false;
    sender->watch.owner = &owner;
    ev_set_cb(&sender->watch.io, on_ready);
    sender->before_sleep.data = loop->ev;
    list_append(&loop->sources, &sender->source.in_loop);
    loop_alert_host(loop);
    return true;
}

void sender_leave_loop(struct sender *sender)
{
    if (sender->watch.loop == NULL)
        return;
    ev_prepare_stop(sender->watch.loop->ev, &sender->before_sleep);
    list_remove(&sender->source.in_loop);
    fd_watch_destroy(&sender->watch);
}

static OUT_OF_LINE void plan_sending(struct sender *sender)
{
    struct buffer *unsent = &sender->unsent;
    bool has_job = sender_has_job(sender);
    if (!has_job)
        buffer_take(unsent, 0);
    /* After a failure that the user knows of, the next attempt is left to the next call. */
    bool has_work = !has_job && buffer_size(unsent) > 0 && sender->failure == 0 &&
                    (sender->is_due || sender->belief != BELIEF_FAILED);
    sender->is_due &= has_work;
    sender->append_end = 0;
    if (!(has_job || has_work) || !sender_join_loop(sender, loop_of(sender))) {
        sender_leave_loop(sender);
        return;
    }
    bool awaits_room = sender->is_due && sender->kind != DESCRIPTOR_FILE;
    if (awaits_room != fd_is_watched(&sender->watch, EV_WRITE))
        fd_watch_set(&sender->watch, awaits_room ? EV_WRITE : 0);
    (has_work && !awaits_room ? ev_prepare_start : ev_prepare_stop)(sender->watch.loop->ev,
                                                                    &sender->before_sleep);
    if (has_work && sender->top == &sender->transport && sender->belief != BELIEF_FAILED) {
        size_t end = unsent->start + sender->buffer_limit;
        sender->append_end = end < unsent->capacity ? end : unsent->capacity;
    }
}

void sender_unlock(struct sender *sender)
{
    if (unlikely(sender->watch.loop != NULL || sender->unsent.memory != NULL))
        plan_sending(sender);
    atomic_flag_clear(&sender->lock);
}

void sender_drop_leftovers(struct sender *sender)
{
    if (sender->job != NULL)
        blocking_call_release(&sender->job->call);
    sender->job = NULL;
    buffer_take(&sender->unsent, buffer_size(&sender->unsent));
}

void sender_create(struct sender *sender, struct fd_watch *stream_watch, enum descriptor_kind kind)
{
    static const struct transport_methods methods = {
        .read = read_descriptor, .write = write_or_keep, .shut_down = shut_down_in_turn};
    sender->transport.methods = &methods;
    sender->top = &sender->transport;
    sender->fd = stream_watch->io.fd;
    sender->kind = kind;
    sender->stream_watch = stream_watch;
    sender->on_event = send_in_background;
    ev_prepare_init(&sender->before_sleep, on_before_sleep);
    waitq_create(&sender->nobody);
    sender->source.queue = &sender->nobody;
}
