#include "io/peer.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "os/descriptors.h"

/* A bit for each. */
static atomic_uchar own_ports[(UINT16_MAX + 1) / CHAR_BIT];
/* By port: the socket that had it last, and may be closed by now. */
static atomic_int holders[UINT16_MAX + 1];

bool peer_read(union peer *peer, int fd)
{
    return getpeername(fd, &peer->any, &(socklen_t){sizeof(*peer)}) == 0;
}

static unsigned port_of(const union peer *peer)
{
    int family = peer->any.sa_family;
    return ntohs(family == AF_INET    ? peer->v4.sin_port
                 : family == AF_INET6 ? peer->v6.sin6_port
                                      : 0);
}

bool peer_is_loopback(const union peer *peer)
{
    const struct in6_addr *v6 = &peer->v6.sin6_addr;
    if (peer->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(v6) || (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == 127);
    return peer->any.sa_family == AF_INET && ntohl(peer->v4.sin_addr.s_addr) >> 24 == 127;
}

bool peer_is_own(const union peer *peer)
{
    unsigned port = port_of(peer);
    return peer_is_loopback(peer) && (own_ports[port / CHAR_BIT] >> port % CHAR_BIT & 1);
}

static unsigned read_own_port(int fd)
{
    union peer own = {.v6 = {0}};
    getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    return port_of(&own);
}

void peer_note_listener(int fd)
{
    unsigned port = read_own_port(fd);
    own_ports[port / CHAR_BIT] |= 1U << port % CHAR_BIT;
    holders[port] = fd;
}

void peer_note_port(int fd)
{
    holders[read_own_port(fd)] = fd;
}

enum peer_place peer_locate(int fd, const union peer *peer)
{
    if (peer->any.sa_family == AF_UNIX)
        return os_is_peer_this_process(fd) ? PEER_LOCAL : PEER_OUTSIDE;
    int holder = peer_is_loopback(peer) ? holders[port_of(peer)] : 0;
    return holder != 0 && read_own_port(holder) == port_of(peer) ? PEER_LOCAL : PEER_OUTSIDE;
}

bool peer_describe(const union peer *peer, char *text, size_t room)
{
    char host[INET6_ADDRSTRLEN];
    int family = peer->any.sa_family;
    const void *address =
        family == AF_INET ? (const void *)&peer->v4.sin_addr : &peer->v6.sin6_addr;
    return inet_ntop(family, address, host, sizeof(host)) != NULL &&
           snprintf(text, room, "%s:%u", host, port_of(peer)) > 0;
}
