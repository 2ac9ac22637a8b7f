#include "os/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#ifdef __linux__
#include <stdio_ext.h>
#endif

void os_set_blocking(int fd, bool is_blocking)
{
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, is_blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK);
}

void os_set_tcp_defaults(int fd)
{
    /* Or a second small write waits 40 ms for the peer's ACK. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A peer that has vanished sends no reset. These give it up after two silent minutes. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){6}, sizeof(int));
}

size_t os_stdin_pending(void)
{
#if defined(__GLIBC__)
    return (size_t)(stdin->_IO_read_end - stdin->_IO_read_ptr);
#elif defined(__linux__)
    return __freadahead(stdin);
#else
    return stdin->_r > 0 ? (size_t)stdin->_r : 0;
#endif
}

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <sys/epoll.h>
#include <sys/ioctl.h>

/* From linux/sockios.h, which musl does not bring. */
enum { UNSENT_BYTES = 0x894b };

int os_pipe(int ends[2])
{
    return pipe2(ends, O_CLOEXEC);
}

int os_socket(int family, int type, int protocol)
{
    return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

int os_accept(int listener, struct sockaddr *from, socklen_t *size)
{
    return accept4(listener, from, size, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

int os_socket_protocol(int fd, int family, int type)
{
    (void)family, (void)type;
    int protocol = 0;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof(protocol)});
    return protocol;
}

int os_output_left(int fd, bool counts_sent)
{
    int count = 0;
    if (ioctl(fd, UNSENT_BYTES, &count) == 0 && counts_sent)
        ioctl(fd, TIOCOUTQ, &count);
    return count;
}

bool os_is_peer_this_process(int fd)
{
    struct ucred peer = {0};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    return peer.pid == getpid();
}

bool os_poller_accepts(int poller, int fd)
{
    if (epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){0}) != 0)
        return errno != ELOOP && errno != EINVAL;
    epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
    return true;
}

bool os_stdout_may_be_pending(void)
{
    return __fpending(stdout) != 0;
}

#else

int os_pipe(int ends[2])
{
    if (pipe(ends) != 0)
        return -1;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    return 0;
}

static int set_up_socket(int fd)
{
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        os_set_blocking(fd, false);
    }
    return fd;
}

int os_socket(int family, int type, int protocol)
{
    return set_up_socket(socket(family, type, protocol));
}

int os_accept(int listener, struct sockaddr *from, socklen_t *size)
{
    return set_up_socket(accept(listener, from, size));
}

int os_socket_protocol(int fd, int family, int type)
{
    (void)fd;
    return family == AF_UNIX ? 0 : type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP;
}

int os_output_left(int fd, bool counts_sent)
{
    (void)fd, (void)counts_sent;
    return -1;
}

bool os_is_peer_this_process(int fd)
{
    (void)fd;
    return false;
}

bool os_poller_accepts(int poller, int fd)
{
    return fd != poller;
}

bool os_stdout_may_be_pending(void)
{
    return true;
}

#endif
