/* The socket calls that wait, or take more than one system call. Each returns 0 or an errno, and
 * those that take a call are steps. */
#pragma once

#include <sys/socket.h>

#include "io/stream.h"

struct socket_address {
    union {
        struct sockaddr any;
        struct sockaddr_storage storage;
    };
    socklen_t size;
};

int socket_open(struct descriptor *descriptor, struct loop *loop, int family, int type);

/* For a socket whose connect has given EINPROGRESS. */
int socket_await_connection(struct descriptor *descriptor, struct io_call *call);

/* Takes over the file of a Unix socket that nobody listens on any more. */
int socket_bind(const struct descriptor *descriptor, const struct socket_address *address);

int socket_accept(struct descriptor *listener, struct io_call *call, struct descriptor *accepted,
                  struct socket_address *from);

int socket_send_to(struct descriptor *descriptor, struct io_call *call, const char *bytes,
                   size_t size, const struct socket_address *to);

/* Puts up to `size` bytes of one datagram into the stream's buffer, which is empty otherwise. */
int socket_receive_from(struct stream *stream, struct io_call *call, size_t size,
                        struct socket_address *from);
