#include "io/descriptor.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/descriptors.h"

enum { MOST_ATTEMPTS = 32 };

_Static_assert((int)TRANSPORT_READ == EV_READ && (int)TRANSPORT_WRITE == EV_WRITE, "one notation");

enum descriptor_kind descriptor_classify(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return DESCRIPTOR_FILE;
    return S_ISSOCK(status.st_mode) ? DESCRIPTOR_SOCKET : DESCRIPTOR_POLLED;
}

int descriptor_open(struct descriptor *descriptor, struct loop *loop, int fd,
                    enum descriptor_kind kind, bool is_borrowed)
{
    ASSERT(descriptor->fd < 0);
    if (!fd_watch_create(&descriptor->watch, loop, fd)) {
        int failure = errno;
        if (!is_borrowed)
            close(fd);
        return failure;
    }
    descriptor->fd = fd;
    descriptor->kind = kind;
    descriptor->is_borrowed = is_borrowed;
    return 0;
}

void descriptor_close(struct descriptor *descriptor)
{
    if (descriptor->fd < 0)
        return;
    struct loop *loop = descriptor->watch.loop;
    fd_watch_destroy(&descriptor->watch);
    if (descriptor->lingers && loop != NULL)
        linger_close(&descriptor->lingering, loop, descriptor->fd, &descriptor->last_output);
    else if (!descriptor->is_borrowed)
        close(descriptor->fd);
    buffer_take(&descriptor->last_output, buffer_size(&descriptor->last_output));
    descriptor->fd = -1;
}

int descriptor_resume(struct descriptor *descriptor, struct io_call *call)
{
    /* A turn that a poll has given must not bring the next poll nearer. That one would report all
     * the descriptors again whose fibers are still in line, and turn their watchers off. */
    if (call->has_waited && descriptor->watch.reported_at != 0) {
        descriptor->watch.reported_at = 0;
        call->self->scheduler->switches_to_poll++;
    }
    if (unlikely(descriptor->watch.loop == NULL) && call->status == WAIT_DONE)
        return io_call_fail(call, WAIT_CLOSED);
    return io_call_failure(call);
}

struct waitq *descriptor_expect(struct descriptor *descriptor, int event)
{
    struct fd_watch *watch = &descriptor->watch;
    return event != 0 ? fd_watch_expect(watch, event) : &watch->queues[FD_BOTH_EVENTS - 1];
}

int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event)
{
    return io_call_wait(call, descriptor_expect(descriptor, call->timeout != 0 ? event : 0));
}

int descriptor_pace(struct descriptor *descriptor, struct io_call *call)
{
    descriptor->watch.was_used = true;
    /* Timeout 0 never switches, so it is bounded by its own attempts. */
    if (call->timeout == 0)
        return call->attempts++ < MOST_ATTEMPTS ? 0 : io_call_fail(call, WAIT_TIMED_OUT);
    if (likely(!io_call_is_turn_long(call->self)))
        return 0;
    /* The yield would fail, and whether a short clean-up gets to write must not hang on timing. */
    if (fiber_cancellation(call->self) != 0 && descriptor->grace_used++ < MOST_ATTEMPTS)
        return 0;
    descriptor->grace_used = 0;
    return io_call_wait(call, NULL);
}

static struct descriptor *descriptor_of(struct transport *transport)
{
    return container_of(transport, struct descriptor, transport);
}

static ssize_t count_or_failure(ssize_t count)
{
    return count >= 0 ? count : errno == EINTR ? -EAGAIN : -errno;
}

static bool would_block(const struct descriptor *descriptor, int event)
{
    return descriptor->kind == DESCRIPTOR_POLLED && fd_probe(descriptor->fd, event) == 0;
}

static ssize_t read_descriptor(struct transport *transport, char *bytes, size_t size)
{
    const struct descriptor *descriptor = descriptor_of(transport);
    transport->awaited = EV_READ;
    if (descriptor->kind == DESCRIPTOR_SOCKET)
        return count_or_failure(recv(descriptor->fd, bytes, size, MSG_DONTWAIT));
    if (would_block(descriptor, EV_READ))
        return -EAGAIN;
    return count_or_failure(read(descriptor->fd, bytes, size));
}

static sigset_t only_sigpipe(void)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGPIPE);
    return only;
}

/* The action for SIGPIPE is the host's, so the signal is held back for a call and discarded. */
static void hold_sigpipe(sigset_t *mask)
{
    sigset_t only = only_sigpipe();
    pthread_sigmask(SIG_BLOCK, &only, mask);
}

static void release_sigpipe(const sigset_t *mask, bool may_be_pending)
{
    sigset_t only = only_sigpipe();
    sigset_t pending;
    if (may_be_pending && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE))
        sigwait(&only, &(int){0});
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

void (*descriptor_on_closed_output)(void);

static ssize_t notice_closed_output(int fd, ssize_t count)
{
    if (unlikely(count == -EPIPE) && fd == STDOUT_FILENO && descriptor_on_closed_output != NULL)
        descriptor_on_closed_output();
    return count;
}

void descriptor_flush_stdio(void)
{
    if (!os_stdout_may_be_pending())
        return;
    sigset_t mask;
    hold_sigpipe(&mask);
    ssize_t result = count_or_failure(fflush(stdout));
    release_sigpipe(&mask, result == -EPIPE);
    notice_closed_output(STDOUT_FILENO, result);
}

static ssize_t write_some(const struct descriptor *descriptor, const char *bytes, size_t size)
{
    if (descriptor->kind == DESCRIPTOR_SOCKET)
        return count_or_failure(send(descriptor->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (descriptor->kind == DESCRIPTOR_FILE)
        return count_or_failure(write(descriptor->fd, bytes, size));
    if (would_block(descriptor, EV_WRITE))
        return -EAGAIN;
    /* That is as much as a poll vouches for. */
    if (descriptor->kind == DESCRIPTOR_POLLED && size > PIPE_BUF)
        size = PIPE_BUF;
    sigset_t mask;
    hold_sigpipe(&mask);
    ssize_t count = count_or_failure(write(descriptor->fd, bytes, size));
    /* A reader that leaves in the middle of a write raises it too. */
    release_sigpipe(&mask, count != -EAGAIN && count < (ssize_t)size);
    return count;
}

static ssize_t write_descriptor(struct transport *transport, const char *bytes, size_t size)
{
    const struct descriptor *descriptor = descriptor_of(transport);
    transport->awaited = EV_WRITE;
    return notice_closed_output(descriptor->fd, write_some(descriptor, bytes, size));
}

static int shut_down_socket(struct transport *transport, int directions)
{
    int how = directions == EV_READ ? SHUT_RD : directions == EV_WRITE ? SHUT_WR : SHUT_RDWR;
    return shutdown(descriptor_of(transport)->fd, how) == 0 ? 0 : -errno;
}

static void close_descriptor(struct transport *transport)
{
    descriptor_close(descriptor_of(transport));
}

void descriptor_create(struct descriptor *descriptor)
{
    static const struct transport_methods methods = {
        .read = read_descriptor,
        .write = write_descriptor,
        .shut_down = shut_down_socket,
        .close = close_descriptor,
    };
    descriptor->transport.methods = &methods;
    descriptor->fd = -1;
}
