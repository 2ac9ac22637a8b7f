#include "io/nonblocking.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "loop/fd.h"
#include "os/descriptors.h"

static ssize_t count_or_failure(ssize_t count)
{
    return count >= 0 ? count : errno == EINTR ? -EAGAIN : -errno;
}

ssize_t nonblocking_read(int fd, enum descriptor_kind kind, char *bytes, size_t size)
{
    if (kind == DESCRIPTOR_SOCKET)
        return count_or_failure(recv(fd, bytes, size, MSG_DONTWAIT));
    if (kind == DESCRIPTOR_POLLED && fd_probe(fd, EV_READ) == 0)
        return -EAGAIN;
    return count_or_failure(read(fd, bytes, size));
}

/* The action for SIGPIPE is the host's, so the signal is held back for a call and discarded. */
struct held_signal {
    sigset_t only;
    sigset_t mask;
};

static void hold_sigpipe(struct held_signal *held)
{
    sigemptyset(&held->only);
    sigaddset(&held->only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &held->only, &held->mask);
}

static void release_sigpipe(const struct held_signal *held, bool may_be_pending)
{
    sigset_t pending;
    if (may_be_pending && sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE))
        sigwait(&held->only, &(int){0});
    pthread_sigmask(SIG_SETMASK, &held->mask, NULL);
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
    struct held_signal held;
    hold_sigpipe(&held);
    ssize_t result = count_or_failure(fflush(stdout));
    release_sigpipe(&held, result == -EPIPE);
    notice_closed_output(STDOUT_FILENO, result);
}

static ssize_t write_some(int fd, enum descriptor_kind kind, const char *bytes, size_t size)
{
    if (kind == DESCRIPTOR_SOCKET)
        return count_or_failure(send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (kind == DESCRIPTOR_FILE)
        return count_or_failure(write(fd, bytes, size));
    if (kind == DESCRIPTOR_POLLED && fd_probe(fd, EV_WRITE) == 0)
        return -EAGAIN;
    /* That is as much as a poll vouches for. */
    if (kind == DESCRIPTOR_POLLED && size > PIPE_BUF)
        size = PIPE_BUF;
    struct held_signal held;
    hold_sigpipe(&held);
    ssize_t count = count_or_failure(write(fd, bytes, size));
    /* A reader that leaves in the middle of a write raises it too. */
    release_sigpipe(&held, count != -EAGAIN && count < (ssize_t)size);
    return count;
}

ssize_t nonblocking_write(int fd, enum descriptor_kind kind, const char *bytes, size_t size)
{
    return notice_closed_output(fd, write_some(fd, kind, bytes, size));
}
