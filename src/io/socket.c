#include "io/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/descriptors.h"

/* macOS has another name for it. */
#ifndef TCP_KEEPIDLE
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

/* Accepted sockets inherit these from their listener. */
static void set_tcp_defaults(int fd)
{
    static const struct {
        int level, option, value;
    } defaults[] = {
        /* Or a second small write waits 40 ms for the peer's ACK. */
        {IPPROTO_TCP, TCP_NODELAY, 1},
        /* A peer that has vanished sends no reset. These give it up after two silent minutes. */
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 60},
        {IPPROTO_TCP, TCP_KEEPINTVL, 10},
        {IPPROTO_TCP, TCP_KEEPCNT, 6},
    };
    for (size_t i = 0; i < length_of(defaults); i++)
        setsockopt(fd, defaults[i].level, defaults[i].option, &defaults[i].value, sizeof(int));
}

int socket_open(struct descriptor *descriptor, struct loop *loop, int family, int type)
{
    int fd = os_socket(family, type);
    if (fd < 0)
        return errno;
    if (family != AF_UNIX && type == SOCK_STREAM)
        set_tcp_defaults(fd);
    return descriptor_open(descriptor, loop, fd, DESCRIPTOR_SOCKET, false);
}

int socket_await_connection(struct descriptor *descriptor, struct io_call *call)
{
    int result = descriptor_resume(descriptor, call);
    if (result == 0 && fd_probe(descriptor->fd, EV_WRITE) == 0)
        return descriptor_wait(descriptor, call, EV_WRITE);
    if (result == 0)
        getsockopt(descriptor->fd, SOL_SOCKET, SO_ERROR, &result, &(socklen_t){sizeof(result)});
    return result;
}

/* A datagram socket finds out without troubling a live server: that gives EPROTOTYPE. */
static bool remove_if_dead(const struct socket_address *address)
{
    const char *path = ((const struct sockaddr_un *)&address->storage)->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return false;
    int fd = os_socket(AF_UNIX, SOCK_DGRAM);
    if (fd < 0)
        return false;
    bool is_dead = connect(fd, &address->any, address->size) != 0 && errno == ECONNREFUSED;
    close(fd);
    return is_dead && unlink(path) == 0;
}

int socket_bind(const struct descriptor *descriptor, const struct socket_address *address)
{
    if (bind(descriptor->fd, &address->any, address->size) == 0)
        return 0;
    int failure = errno;
    if (failure != EADDRINUSE || address->any.sa_family != AF_UNIX || !remove_if_dead(address))
        return failure;
    return bind(descriptor->fd, &address->any, address->size) == 0 ? 0 : errno;
}

/* The end of a step whose system call has failed. */
static int wait_or_fail(struct descriptor *descriptor, struct io_call *call, int event)
{
    bool may_retry = errno == EAGAIN || errno == EINTR;
    return may_retry ? descriptor_wait(descriptor, call, event) : errno;
}

/* accept passes on the network error of a connection that has died in the backlog. */
static bool is_clients_failure(int failure)
{
#ifdef ENONET
    if (failure == ENONET)
        return true;
#endif
    return failure == ECONNABORTED || failure == EPROTO || failure == ENOPROTOOPT ||
           failure == EOPNOTSUPP || failure == ENETDOWN || failure == ENETUNREACH ||
           failure == EHOSTDOWN || failure == EHOSTUNREACH;
}

int socket_accept(struct descriptor *listener, struct io_call *call, struct descriptor *accepted,
                  struct socket_address *from)
{
    int result = descriptor_resume(listener, call);
    if (result != 0)
        return result;
    /* Bounded, since some of those errors can also be the listener's own, and last. */
    enum { MOST_ATTEMPTS = 64 };
    int fd;
    int attempts = 0;
    do {
        from->size = sizeof(from->storage);
        fd = os_accept(listener->fd, &from->any, &from->size);
    } while (fd < 0 && is_clients_failure(errno) && ++attempts < MOST_ATTEMPTS);
    if (fd < 0)
        return wait_or_fail(listener, call, EV_READ);
    accepted->is_accepted = true;
    return descriptor_open(accepted, listener->watch.loop, fd, DESCRIPTOR_SOCKET, false);
}

int socket_send_to(struct descriptor *descriptor, struct io_call *call, const char *bytes,
                   size_t size, const struct socket_address *to)
{
    int result = descriptor_begin(descriptor, call);
    if (result == 0 && sendto(descriptor->fd, bytes, size, MSG_NOSIGNAL, &to->any, to->size) < 0)
        return wait_or_fail(descriptor, call, EV_WRITE);
    return result;
}

static int receive(struct stream *stream, struct io_call *call, size_t size,
                   struct socket_address *from)
{
    struct descriptor *descriptor = &stream->descriptor;
    struct buffer *input = &stream->input;
    int result = descriptor_begin(descriptor, call);
    if (result != 0)
        return result;
    /* One is left there if memory ran out while it was being handed over. */
    buffer_take(input, buffer_size(input));
    if (!buffer_reserve(input, size))
        return ENOMEM;
    from->size = sizeof(from->storage);
    ssize_t count = recvfrom(descriptor->fd, input->memory, size, 0, &from->any, &from->size);
    if (count < 0) {
        result = errno;
        buffer_take(input, 0);
        return result == EAGAIN ? stream_wait_to_read(stream, call, NULL, EV_READ) : result;
    }
    input->end = (size_t)count;
    return 0;
}

int socket_receive_from(struct stream *stream, struct io_call *call, size_t size,
                        struct socket_address *from)
{
    return reader_line_leave(&stream->readers, call, receive(stream, call, size, from));
}
