/* The other end of a connection. It is noted early, since a broken socket no longer tells. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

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

/* Writes "host:port". Returns false if it has none. */
bool peer_describe(const union peer *peer, char *text, size_t room);
