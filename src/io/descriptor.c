#include "io/descriptor.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio_ext.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_STREAK = 32 };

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
    fd_watch_destroy(&descriptor->watch);
    if (!descriptor->is_borrowed)
        close(descriptor->fd);
    descriptor->fd = -1;
}

static nanos time_left(struct io_call *call)
{
    if (call->timeout == FOREVER || call->timeout == 0)
        return call->timeout;
    nanos now = clock_now();
    if (call->deadline == 0)
        call->deadline = now + call->timeout;
    return call->deadline > now ? call->deadline - now : 0;
}

/* The descriptor may have been closed between the wake-up and the fiber's turn. */
static int conclude(const struct descriptor *descriptor, struct io_call *call,
                    enum wait_status status)
{
    call->has_waited = true;
    call->status = status == WAIT_DONE && descriptor->fd < 0 ? WAIT_CLOSED : status;
    if (call->status == WAIT_DONE)
        return 0;
    return call->status == WAIT_TIMED_OUT ? ETIMEDOUT : ECANCELED;
}

int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event)
{
    nanos timeout = time_left(call);
    if (timeout == 0)
        return conclude(descriptor, call, WAIT_TIMED_OUT);
    return conclude(descriptor, call,
                    fd_wait(&descriptor->watch, call->self, call->kind, event, timeout));
}

int descriptor_wait_in(struct descriptor *descriptor, struct io_call *call, struct waitq *queue)
{
    nanos timeout = time_left(call);
    if (timeout == 0)
        return conclude(descriptor, call, WAIT_TIMED_OUT);
    struct waiter waiter;
    waitq_add(queue, call->self, &waiter);
    return conclude(descriptor, call, wait_park(call->self, call->kind, timeout));
}

static OUT_OF_LINE int let_others_run(struct descriptor *descriptor, struct io_call *call)
{
    if (time_left(call) == 0)
        return conclude(descriptor, call, WAIT_TIMED_OUT);
    enum wait_status status = wait_park(call->self, call->kind, 0);
    return conclude(descriptor, call, status == WAIT_TIMED_OUT ? WAIT_DONE : status);
}

int descriptor_pace(struct descriptor *descriptor, struct io_call *call)
{
    uint64_t turn = call->self->id << 32 ^ call->self->switches;
    descriptor->streak = turn == descriptor->streak_turn ? descriptor->streak + 1 : 0;
    descriptor->streak_turn = turn;
    /* Timeout 0 never switches, so only the call's own attempts count against it. */
    unsigned streak = call->timeout == 0 ? call->attempts++ : descriptor->streak;
    return likely(streak < LONGEST_STREAK) ? 0 : let_others_run(descriptor, call);
}

static bool would_block(const struct descriptor *descriptor, int event)
{
    if (descriptor->kind != DESCRIPTOR_POLLED || fd_probe(descriptor->fd, event) != 0)
        return false;
    errno = EAGAIN;
    return true;
}

ssize_t descriptor_read(const struct descriptor *descriptor, char *bytes, size_t size)
{
    if (descriptor->kind == DESCRIPTOR_SOCKET)
        return recv(descriptor->fd, bytes, size, MSG_DONTWAIT);
    return would_block(descriptor, EV_READ) ? -1 : read(descriptor->fd, bytes, size);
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

static void release_sigpipe(const sigset_t *mask, bool has_failed)
{
    int failure = errno;
    sigset_t only = only_sigpipe();
    if (has_failed && failure == EPIPE)
        sigtimedwait(&only, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, mask, NULL);
    errno = failure;
}

static ssize_t write_to_pipe(int fd, const char *bytes, size_t size)
{
    sigset_t mask;
    hold_sigpipe(&mask);
    ssize_t count = write(fd, bytes, size);
    release_sigpipe(&mask, count < 0);
    return count;
}

void descriptor_flush_stdio(void)
{
    if (__fpending(stdout) == 0)
        return;
    sigset_t mask;
    hold_sigpipe(&mask);
    release_sigpipe(&mask, fflush(stdout) != 0);
}

ssize_t descriptor_write(const struct descriptor *descriptor, const char *bytes, size_t size)
{
    if (descriptor->kind == DESCRIPTOR_SOCKET)
        return send(descriptor->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (descriptor->kind == DESCRIPTOR_FILE)
        return write(descriptor->fd, bytes, size);
    if (would_block(descriptor, EV_WRITE))
        return -1;
    /* That is as much as a poll vouches for. */
    if (descriptor->kind == DESCRIPTOR_POLLED && size > PIPE_BUF)
        size = PIPE_BUF;
    return write_to_pipe(descriptor->fd, bytes, size);
}
