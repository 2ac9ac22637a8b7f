#include "io/socket.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "os/descriptors.h"

void socket_set_tcp_defaults(int fd)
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

/* A datagram socket finds out without troubling a live server: that gives EPROTOTYPE. */
static bool remove_if_dead(const struct socket_address *address)
{
    const char *path = ((const struct sockaddr_un *)&address->storage)->sun_path;
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return false;
    int fd = os_socket(AF_UNIX, SOCK_DGRAM, 0);
    if (fd < 0)
        return false;
    bool is_dead = connect(fd, &address->any, address->size) != 0 && errno == ECONNREFUSED;
    close(fd);
    return is_dead && unlink(path) == 0;
}

int socket_take_address(int fd, const struct socket_address *address)
{
    if (bind(fd, &address->any, address->size) == 0)
        return 0;
    int failure = errno;
    if (failure != EADDRINUSE || address->any.sa_family != AF_UNIX || !remove_if_dead(address))
        return failure;
    return bind(fd, &address->any, address->size) == 0 ? 0 : errno;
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

int socket_accept(const struct descriptor *listener, struct descriptor *accepted,
                  struct socket_address *from)
{
    /* Bounded, since some of those errors can also be the listener's own, and last. */
    enum { MOST_ATTEMPTS = 64 };
    int fd;
    int attempts = 0;
    do {
        from->size = sizeof(from->storage);
        fd = os_accept(listener->fd, &from->any, &from->size);
    } while (fd < 0 && is_clients_failure(errno) && ++attempts < MOST_ATTEMPTS);
    if (fd < 0)
        return errno;
    accepted->is_accepted = true;
    accepted->peer_place = peer_locate(fd, &from->peer);
    return descriptor_open(accepted, listener->watch.loop, fd, DESCRIPTOR_SOCKET, false);
}

int socket_receive(int fd, struct buffer *input, size_t size, int flags,
                   struct socket_address *from)
{
    if (!buffer_reserve(input, size + 1))
        return ENOMEM;
    char *room = input->memory + input->end;
    ssize_t count = from == NULL ? read(fd, room, size)
                                 : recvfrom(fd, room, size, flags, &from->any, &from->size);
    if (count < 0) {
        int failure = errno;
        buffer_take(input, 0);
        return failure;
    }
    /* MSG_TRUNC gives the size before the cut. */
    input->end += (size_t)count < size ? (size_t)count : size;
    return 0;
}
