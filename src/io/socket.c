#include "io/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

int socket_open(struct descriptor *descriptor, struct loop *loop, int family, int type)
{
    int fd = socket(family, type | SOCKET_FLAGS, 0);
    if (fd < 0)
        return errno;
    /* Or a second small write waits 40 ms for the peer's ACK. Accepted sockets inherit it. */
    if (family != AF_UNIX && type == SOCK_STREAM)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return descriptor_open(descriptor, loop, fd, DESCRIPTOR_SOCKET, false);
}

int socket_connect(struct descriptor *descriptor, struct io_call *call,
                   const struct socket_address *address)
{
    if (connect(descriptor->fd, &address->any, address->size) == 0)
        return 0;
    int failure = errno == EINPROGRESS ? 0 : errno;
    while (failure == 0 && fd_probe(descriptor->fd, EV_WRITE) == 0)
        failure = descriptor_wait(descriptor, call, EV_WRITE);
    if (failure == 0)
        getsockopt(descriptor->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)});
    return failure;
}

/* A datagram socket finds out without troubling a live server: that gives EPROTOTYPE. */
static bool remove_if_dead(const struct socket_address *address)
{
    const char *path = ((const struct sockaddr_un *)&address->storage)->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return false;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCKET_FLAGS, 0);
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

/* After a system call that failed: 0 once it is worth trying again. */
static int wait_to_retry(struct descriptor *descriptor, struct io_call *call, int event)
{
    if (errno == EINTR || errno == ECONNABORTED)
        return 0;
    return errno == EAGAIN ? descriptor_wait(descriptor, call, event) : errno;
}

int socket_accept(struct descriptor *listener, struct io_call *call, struct descriptor *accepted,
                  struct socket_address *from)
{
    int failure = 0;
    while (failure == 0) {
        from->size = sizeof(from->storage);
        int fd = accept4(listener->fd, &from->any, &from->size, SOCKET_FLAGS);
        if (fd >= 0)
            return descriptor_open(accepted, listener->watch.loop, fd, DESCRIPTOR_SOCKET, false);
        failure = wait_to_retry(listener, call, EV_READ);
    }
    return failure;
}

int socket_send_to(struct descriptor *descriptor, struct io_call *call, const char *bytes,
                   size_t size, const struct socket_address *to)
{
    int failure = descriptor_pace(descriptor, call);
    while (failure == 0 &&
           sendto(descriptor->fd, bytes, size, MSG_NOSIGNAL, &to->any, to->size) < 0)
        failure = wait_to_retry(descriptor, call, EV_WRITE);
    return failure;
}

int socket_receive_from(struct stream *stream, struct io_call *call, size_t size,
                        struct socket_address *from)
{
    struct descriptor *descriptor = &stream->descriptor;
    struct buffer *input = &stream->input;
    int failure = descriptor_pace(descriptor, call);
    while (failure == 0) {
        /* One is left there if memory ran out while it was being handed over. */
        if (buffer_size(input) > 0)
            buffer_take(input, buffer_size(input));
        if (!buffer_reserve(input, size))
            return ENOMEM;
        from->size = sizeof(from->storage);
        ssize_t count =
            recvfrom(descriptor->fd, input->memory + input->end, size, 0, &from->any, &from->size);
        if (count >= 0) {
            input->end += (size_t)count;
            return 0;
        }
        failure = wait_to_retry(descriptor, call, EV_READ);
    }
    return failure;
}
