/* Calls on descriptors that differ between systems. Those that make one set FD_CLOEXEC, and fail
 * as their namesakes do. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <sys/socket.h>

/* macOS has another name for it. */
#ifndef TCP_KEEPIDLE
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

int os_pipe(int ends[2]);

/* These two also set O_NONBLOCK. */
int os_socket(int family, int type, int protocol);
int os_accept(int listener, struct sockaddr *from, socklen_t *size);

/* Turns on TCP_NODELAY and keep-alive probes. Accepted sockets inherit them from their listener. */
void os_set_tcp_defaults(int fd);

void os_set_blocking(int fd, bool is_blocking);

/* IPPROTO_TCP, IPPROTO_UDP or 0. */
int os_socket_protocol(int fd, int family, int type);

/* The bytes that a TCP socket has yet to send, or to have acknowledged if `counts_sent`. 0 for
 * another socket, and -1 if the system does not tell. */
int os_output_left(int fd, bool counts_sent);

/* For a connected Unix socket. False if the system does not tell. */
bool os_is_peer_this_process(int fd);

/* Whether the system's poller, such as an epoll descriptor, would take `fd`. It refuses itself,
 * and any poller that holds it. */
bool os_poller_accepts(int poller, int fd);

/* False only if the C library is known to have nothing buffered for standard output. */
bool os_stdout_may_be_pending(void);

/* The bytes that the C library has read ahead of standard input. */
size_t os_stdin_pending(void);
