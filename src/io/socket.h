/* The socket calls that take more than one system call. None waits, and each that can fail returns
 * 0 or an errno. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "io/stream.h"

/* macOS has another name for it. */
#ifndef TCP_KEEPIDLE
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

struct socket_address {
    union {
        struct sockaddr any;
        union peer peer;
        struct sockaddr_storage storage;
    };
    socklen_t size;
};

/* Turns on TCP_NODELAY and keep-alive probes. Accepted sockets inherit them from their listener. */
void socket_set_tcp_defaults(int fd);

/* Binds, taking over the file of a Unix socket that nobody listens on any more. */
int socket_take_address(int fd, const struct socket_address *address);

/* Passes over connections that have died in the backlog. */
int socket_accept(const struct descriptor *listener, struct descriptor *accepted,
                  struct socket_address *from);

/* Puts up to `size` bytes into `input`, which must be empty. With no `from` it is read(2), which
 * takes any descriptor. */
int socket_receive(int fd, struct buffer *input, size_t size, int flags,
                   struct socket_address *from);
