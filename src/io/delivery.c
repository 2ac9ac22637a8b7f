#include "io/delivery.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/completion.h"
#include "io/loss.h"
#include "io/peer.h"
#include "os/descriptors.h"

/* How long a peer may take nothing: before those who wait go on, before an exit does, and before a
 * connection is given up in a process that goes on running. */
#define PAUSE SECOND
#define STALL_AT_EXIT (5 * SECOND)
#define STALL (30 * SECOND)
/* No event tells of an acknowledgement. */
#define FIRST_CHECK (2 * MILLISECOND)
#define LONGEST_CHECK (250 * MILLISECOND)

struct delivery {
    struct sender sender;
    struct list in_all;
    char *name;
    union peer peer;
    /* The bytes that the peer lacked when it last took some, and that time. */
    size_t left;
    nanos progressed_at;
    /* An errno that nobody has been told of. */
    int result;
    /* The peer has reset the connection instead of answering. Its system had all the bytes, so they
     * may have been read: that is worth a result, but no report. */
    int reset;
    bool keeps_fd;
    bool has_input_ended;
    /* It goes on until the bytes are acknowledged, and not only until they are sent. */
    bool awaits_acknowledgement;
    bool is_finished;
    bool is_released;
    /* It is closed, and has no loop. */
    bool is_orphan;
    /* Of deliver_at_exit. */
    bool is_held;
    bool is_settled;
    ev_timer checks;
    struct waitq waiters;
};

/* Those that are not finished. The lock comes before any sender's, and stands for an orphan's. */
static struct {
    atomic_flag lock;
    struct list deliveries;
    bool has_thread;
} all = {.lock = ATOMIC_FLAG_INIT, .deliveries = {&all.deliveries, &all.deliveries}};

static void lock_all(void)
{
    lock_within(&all.lock, FOREVER);
}

static void unlock_all(void)
{
    atomic_flag_clear(&all.lock);
}

static struct delivery *delivery_of(struct sender *sender)
{
    return container_of(sender, struct delivery, sender);
}

static struct delivery *delivery_at(struct list *link)
{
    return container_of(link, struct delivery, in_all);
}

static bool is_connection(const struct sender *sender)
{
    return sender->kind == DESCRIPTOR_SOCKET && !sender->is_shared;
}

static bool is_trusted(const struct sender *sender)
{
    return sender->belief == BELIEF_WRITTEN || sender->belief == BELIEF_ANSWERED;
}

/* A client that leaves without its reply is no failure of the server's. */
static bool is_owed(const struct sender *sender)
{
    return is_trusted(sender) && !sender->is_accepted;
}

void delivery_note_peer(struct sender *sender)
{
    if (is_connection(sender) && !sender->is_accepted)
        peer_read(&delivery_of(sender)->peer, sender->fd);
}

void delivery_set_name(struct sender *sender, const char *name)
{
    char *copy = delivery_of(sender)->name = strdup(name);
    /* A path must not begin a line of the report. */
    while (copy != NULL && (copy = strpbrk(copy, "\r\n")) != NULL)
        *copy = '?';
}

/* The end of standard output's reader ends the script in its own way, and what the process does
 * with both ends of a connection is its own affair. */
static void report(struct delivery *delivery)
{
    struct sender *sender = &delivery->sender;
    int failure = delivery->result;
    delivery->result = 0;
    if (failure == 0 || !is_trusted(sender) || peer_is_own(&delivery->peer) ||
        (failure == EPIPE && sender->fd == STDOUT_FILENO))
        return;
    sender->belief = BELIEF_FAILED;
    char peer[64];
    const char *name = delivery->name != NULL                               ? delivery->name
                       : peer_describe(&delivery->peer, peer, sizeof(peer)) ? peer
                       : sender->kind == DESCRIPTOR_SOCKET                  ? "a connection"
                                                                            : "a pipe";
    const char *cause = failure == ETIMEDOUT ? "the other end takes no more" : NULL;
    if (cause == NULL && sender->top->methods->explain != NULL)
        cause = sender->top->methods->explain(sender->top, failure, &(const char *){NULL});
    char text[1024];
    (void)snprintf(text, sizeof(text),
                   "fiber: not all that was written to %.500s has arrived: %.400s\n", name,
                   cause != NULL ? cause : strerror(failure));
    loss_report(text);
}

/* Returns whether there was some. Bounded, since a peer may send faster than this reads. */
static bool discard_input(struct delivery *delivery)
{
    char bytes[16 * 1024];
    int round = 0;
    for (; round < 32 && !delivery->has_input_ended; round++) {
        ssize_t count = recv(delivery->sender.fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        delivery->has_input_ended = count == 0 || (count < 0 && errno != EAGAIN);
        if (count <= 0)
            break;
    }
    return round > 0;
}

/* Adds what the system holds to `*left`. Returns 0, or an errno if the connection is broken. */
static int look_at_connection(struct delivery *delivery, bool has_had_input, size_t *left)
{
    struct sender *sender = &delivery->sender;
    /* Every message is unacknowledged for a moment. On loopback it has arrived all the same, and a
     * server waits only for a client that has shown that it sends more than is read. */
    delivery->awaits_acknowledgement |=
        (has_had_input || is_owed(sender)) && !peer_is_loopback(&delivery->peer);
    bool counts_sent = delivery->awaits_acknowledgement || is_owed(sender);
    int held = os_output_left(sender->fd, counts_sent);
    bool is_broken = held > 0 && !peer_read(&(union peer){0}, sender->fd);
    if (held > 0 && !is_broken && counts_sent != delivery->awaits_acknowledgement)
        held = os_output_left(sender->fd, false);
    /* Where the system does not tell, a peer that still sends is given time to end. */
    if (held < 0)
        held = (has_had_input || delivery->progressed_at != 0) && !delivery->has_input_ended;
    /* With no more input to come, the system can do the rest. */
    if (!delivery->has_input_ended || is_owed(sender))
        *left += (size_t)held;
    return is_broken ? ECONNRESET : 0;
}

static bool is_reset_wanted(const struct sender *sender)
{
    struct linger option = {0};
    getsockopt(sender->fd, SOL_SOCKET, SO_LINGER, &option, &(socklen_t){sizeof(option)});
    return option.l_onoff && option.l_linger == 0;
}

static int finish_layers(struct sender *sender)
{
    int result = 0;
    for (struct transport *layer = sender->top; layer != NULL; layer = layer->lower) {
        int own = layer->methods->finish != NULL ? layer->methods->finish(layer) : 0;
        result = result != 0 ? result : -own;
    }
    return result;
}

static nanos patience_for(const struct delivery *delivery, bool is_exiting)
{
    const struct sender *sender = &delivery->sender;
    /* Standard output may go to a pager, for which the C library would wait as well. */
    if (!is_connection(sender) && (!is_exiting || sender->fd <= STDERR_FILENO))
        return FOREVER;
    if (!is_exiting)
        return STALL;
    return sender->belief == BELIEF_FAILED || peer_is_own(&delivery->peer) ? PAUSE : STALL_AT_EXIT;
}

/* For one that is not over yet, with `left` bytes to go. Returns whether to give it up. */
static bool has_stalled(struct delivery *delivery, size_t left, bool is_exiting)
{
    nanos now = clock_now();
    if (left != delivery->left || delivery->progressed_at == 0)
        delivery->progressed_at = now;
    delivery->left = left;
    return now - delivery->progressed_at >= patience_for(delivery, is_exiting);
}

/* As `advance`, once the sender has been pushed. */
static bool advance_connection(struct delivery *delivery, int verdict, bool is_exiting)
{
    struct sender *sender = &delivery->sender;
    size_t left = sender_count_unsent(sender);
    /* While a layer waits for its verdict, the input is the layer's. */
    int failure = look_at_connection(delivery, verdict != EAGAIN && discard_input(delivery), &left);
    failure = sender->failure != 0 ? sender->failure : failure;
    bool is_lacking = left > sender->trailer;
    if (verdict != EAGAIN && (verdict != 0 || left == 0 || failure != 0)) {
        delivery->result = verdict != 0 ? verdict : is_lacking && is_owed(sender) ? failure : 0;
        return true;
    }
    if (delivery->progressed_at == 0) {
        if (is_reset_wanted(sender))
            return true;
        delivery->awaits_acknowledgement = true;
        sender->transport.methods->shut_down(&sender->transport, TRANSPORT_WRITE);
    }
    if (!has_stalled(delivery, left, is_exiting))
        return false;
    /* At an exit it is the server that leaves, and not its client. */
    delivery->result = is_lacking && (is_exiting || is_owed(sender)) ? ETIMEDOUT : 0;
    return true;
}

/* Gets on as far as it can, under the lock. Returns true when it is over, having set `result`. It
 * leaves the loop alone unless that is to start a file job, which an impatient call never does. */
static bool advance(struct delivery *delivery, bool is_impatient, bool is_exiting)
{
    struct sender *sender = &delivery->sender;
    if (sender->top->methods->finish != NULL && is_reset_wanted(sender))
        return true;
    int verdict = !sender->is_shared || sender->stream_watch == NULL ? finish_layers(sender) : 0;
    sender_push(sender, is_impatient);
    if (is_connection(sender))
        return advance_connection(delivery, is_owed(sender) ? verdict : 0, is_exiting);
    if (sender_has_job(sender))
        return false;
    size_t left = sender_count_unsent(sender);
    bool is_given_up = sender->failure == 0 && left > 0 && has_stalled(delivery, left, is_exiting);
    delivery->result = is_given_up ? ETIMEDOUT : sender->failure;
    return delivery->result != 0 || left == 0;
}

static void close_layers(struct sender *sender)
{
    for (struct transport *layer; (layer = sender->top)->lower != NULL;) {
        sender->top = layer->lower;
        layer->methods->close(layer);
    }
}

static void destroy(struct delivery *delivery)
{
    report(delivery);
    close_layers(&delivery->sender);
    free(delivery->name);
    free(delivery);
}

/* For one that has left its loop, and `all`. */
static void finish(struct delivery *delivery)
{
    struct sender *sender = &delivery->sender;
    sender_drop_leftovers(sender);
    /* That is how NFS tells of a full disk. */
    if (!delivery->keeps_fd && close(sender->fd) != 0 && sender->kind == DESCRIPTOR_FILE &&
        delivery->result == 0)
        delivery->result = errno;
    delivery->is_finished = true;
    /* A layer is still needed to explain a failure. */
    if (delivery->result == 0)
        close_layers(sender);
}

static void *deliver_orphans(void *unused)
{
    for (bool has_any = true; has_any;) {
        nanosleep(&(struct timespec){.tv_nsec = 5 * FIRST_CHECK}, NULL);
        lock_all();
        has_any = false;
        for (struct list *link = all.deliveries.next; link != &all.deliveries;) {
            struct delivery *delivery = delivery_at(link);
            link = link->next;
            if (delivery->is_orphan && advance(delivery, true, false)) {
                list_remove(&delivery->in_all);
                finish(delivery);
                destroy(delivery);
            } else {
                has_any |= delivery->is_orphan;
            }
        }
        all.has_thread = has_any;
        unlock_all();
    }
    return unused;
}

/* So that lua_close need not wait. Without a thread, the exit sees to it. */
static void leave_to_thread(struct delivery *delivery)
{
    lock_all();
    delivery->is_orphan = true;
    all.has_thread = all.has_thread || completion_start_thread(deliver_orphans) == 0;
    unlock_all();
}

/* Returns whether it is finished. */
static bool step(struct delivery *delivery, bool is_impatient)
{
    struct sender *sender = &delivery->sender;
    sender_lock(sender);
    bool is_over = advance(delivery, is_impatient, false);
    bool has_unsent = sender->kind != DESCRIPTOR_FILE && !sender_has_job(sender) &&
                      sender->failure == 0 && sender_count_unsent(sender) > 0;
    /* An input that has ended is always readable. */
    int events = (has_unsent ? EV_WRITE : 0) |
                 (is_connection(sender) && !delivery->has_input_ended ? EV_READ : 0);
    atomic_flag_clear(&sender->lock);
    if (!is_over) {
        if (sender->watch.loop != NULL)
            fd_watch_set(&sender->watch, events);
        return false;
    }
    sender_leave_loop(sender);
    lock_all();
    list_remove(&delivery->in_all);
    unlock_all();
    finish(delivery);
    return true;
}

static void go_on(struct sender *sender)
{
    struct delivery *delivery = delivery_of(sender);
    bool has_loop = sender->watch.loop != NULL;
    bool is_over = step(delivery, !has_loop);
    if (is_over || !has_loop)
        ev_timer_stop(delivery->checks.data, &delivery->checks);
    if (is_over && waitq_is_empty(&delivery->waiters))
        report(delivery);
    if (is_over || (delivery->progressed_at != 0 && clock_now() - delivery->progressed_at > PAUSE))
        waitq_wake_all(&delivery->waiters, WAIT_DONE);
    if (is_over && delivery->is_released)
        destroy(delivery);
    else if (!has_loop && delivery->is_released)
        leave_to_thread(delivery);
}

static void on_check(struct ev_loop *ev, ev_timer *checks, int events)
{
    (void)ev, (void)events;
    if (checks->repeat < nanos_to_seconds(LONGEST_CHECK))
        checks->repeat *= 2;
    go_on(&container_of(checks, struct delivery, checks)->sender);
}

void delivery_close(struct sender *sender, struct loop *loop, bool keeps_fd)
{
    struct delivery *delivery = delivery_of(sender);
    sender_lock(sender);
    bool may_wait = sender->kind == DESCRIPTOR_FILE && !sender->transport.is_impatient &&
                    sender->watch.loop != NULL;
    if (is_connection(sender) && is_owed(sender) && sender->belief == BELIEF_WRITTEN)
        getsockopt(sender->fd, SOL_SOCKET, SO_ERROR, &delivery->reset, &(socklen_t){sizeof(int)});
    sender->stream_watch = NULL;
    sender->append_end = sender->buffer_limit = 0;
    sender->on_event = go_on;
    delivery->keeps_fd = keeps_fd;
    atomic_flag_clear(&sender->lock);
    if (step(delivery, !may_wait) || !sender_join_loop(sender, loop))
        return;
    ev_prepare_stop(loop->ev, &sender->before_sleep);
    ev_timer_init(&delivery->checks, on_check, 0, nanos_to_seconds(FIRST_CHECK));
    delivery->checks.data = loop->ev;
    ev_timer_start(loop->ev, &delivery->checks);
}

int delivery_take_result(struct sender *sender)
{
    struct delivery *delivery = delivery_of(sender);
    if (!delivery->is_finished)
        return EINPROGRESS;
    int result = delivery->result != 0 ? delivery->result : delivery->reset;
    delivery->result = delivery->reset = 0;
    return result;
}

int delivery_await(struct sender *sender, struct io_call *call)
{
    int result = call->status != WAIT_DONE ? io_call_failure(call) : delivery_take_result(sender);
    if (result != EINPROGRESS)
        return result;
    bool is_worth_waiting =
        !call->has_waited && sender->watch.loop != NULL && fiber_cancellation(call->self) == 0;
    return is_worth_waiting ? io_call_wait(call, &delivery_of(sender)->waiters) : 0;
}

void delivery_release(struct sender *sender)
{
    struct delivery *delivery = delivery_of(sender);
    delivery->is_released = true;
    if (delivery->is_finished)
        destroy(delivery);
    else if (sender->watch.loop == NULL)
        leave_to_thread(delivery);
}

/* Every socket's input is thrown away for as long as any waits, as its peer may be among them. The
 * locks keep other threads from writing more. One that cannot be had is this very thread's, which
 * exits from a signal handler. */
static void deliver_at_exit(void)
{
    if (!lock_within(&all.lock, STALL_AT_EXIT))
        return;
    list_each (link, &all.deliveries)
        delivery_at(link)->is_held = lock_within(&delivery_at(link)->sender.lock, STALL_AT_EXIT);
    for (bool is_waiting = true; is_waiting;) {
        is_waiting = false;
        list_each (link, &all.deliveries) {
            struct delivery *delivery = delivery_at(link);
            if (delivery->is_held && !delivery->is_settled) {
                delivery->is_settled = advance(delivery, true, true);
                is_waiting |= !delivery->is_settled;
                report(delivery);
            } else if (delivery->is_held && is_connection(&delivery->sender)) {
                discard_input(delivery);
            }
        }
        if (is_waiting)
            nanosleep(&(struct timespec){.tv_nsec = FIRST_CHECK}, NULL);
    }
    list_each (link, &all.deliveries) {
        if (delivery_at(link)->is_held)
            atomic_flag_clear(&delivery_at(link)->sender.lock);
    }
    unlock_all();
}

static void write_what_fits(struct sender *sender)
{
    struct pollfd query = {.fd = sender->fd, .events = POLLOUT};
    for (size_t size; (size = sender_count_unsent(sender)) > 0;) {
        size = sender->kind == DESCRIPTOR_FILE || size < PIPE_BUF ? size : PIPE_BUF;
        ssize_t count = poll(&query, 1, 0) == 1 && query.revents == POLLOUT
                            ? write(sender->fd, sender->unsent.memory + sender->unsent.start, size)
                            : 0;
        if (count <= 0)
            return;
        sender->unsent.start += (size_t)count;
    }
}

void delivery_flush_in_signal_handler(void)
{
    if (!lock_within(&all.lock, FIRST_CHECK))
        return;
    list_each (link, &all.deliveries) {
        struct sender *sender = &delivery_at(link)->sender;
        if (!lock_within(&sender->lock, 0))
            continue;
        if (!sender_has_job(sender))
            write_what_fits(sender);
        atomic_flag_clear(&sender->lock);
    }
    unlock_all();
}

/* The parent goes on with the leftovers and the connections, and has all the other threads. */
static void forget_in_child(void)
{
    list_each (link, &all.deliveries) {
        struct sender *sender = &delivery_at(link)->sender;
        sender->unsent.start = sender->unsent.end;
        sender->job = NULL;
        sender->is_shared = true;
        atomic_flag_clear(&sender->lock);
    }
    all.has_thread = false;
    unlock_all();
}

static void set_up(void)
{
    (void)atexit(deliver_at_exit);
    pthread_atfork(lock_all, unlock_all, forget_in_child);
}

struct sender *delivery_new(struct fd_watch *stream_watch, enum descriptor_kind kind)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    struct delivery *delivery = calloc(1, sizeof(*delivery));
    if (delivery == NULL)
        return NULL;
    sender_create(&delivery->sender, stream_watch, kind);
    waitq_create(&delivery->waiters);
    lock_all();
    list_append(&all.deliveries, &delivery->in_all);
    unlock_all();
    return &delivery->sender;
}
