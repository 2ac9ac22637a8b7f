/* The other end of a connection. It is noted early, since a broken socket no longer tells. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

enum peer_place {
    PEER_OUTSIDE,
    /* A socket of this process. */
    PEER_LOCAL,
    /* For a listener, and a datagram socket that has sent nothing outside: whoever comes. */
    PEER_ANY,
};

/* Zeroed if it is not known. Only the family is kept of an address that is not IP. */
union peer {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns false if the socket is not connected, or not any more. */
bool peer_read(union peer *peer, int fd);

bool peer_is_loopback(const union peer *peer);

/* Whether it is on loopback, at a port on which this process has listened. */
bool peer_is_own(const union peer *peer);
void peer_note_listener(int fd);

/* Makes the socket's own port known to peer_locate. */
void peer_note_port(int fd);

/* Where the socket `fd` leads, which is connected or sends to `peer`. */
enum peer_place peer_locate(int fd, const union peer *peer);

/* Writes "host:port". Returns false if it has none. */
bool peer_describe(const union peer *peer, char *text, size_t room);
