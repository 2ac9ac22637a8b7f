/* Reading and writing a descriptor without blocking the thread, and without SIGPIPE. */
#pragma once

#include <sys/types.h>

enum descriptor_kind {
    /* Each call says that it must not block. */
    DESCRIPTOR_SOCKET,
    /* It has O_NONBLOCK, and nobody else uses it. */
    DESCRIPTOR_PIPE,
    /* A terminal or a pipe whose flags other processes share. Each call follows a poll. */
    DESCRIPTOR_POLLED,
    /* Always ready, so a call holds the thread while the disk works. */
    DESCRIPTOR_FILE,
};

/* Each returns a count, or minus an errno. */
ssize_t nonblocking_read(int fd, enum descriptor_kind kind, char *bytes, size_t size);
ssize_t nonblocking_write(int fd, enum descriptor_kind kind, const char *bytes, size_t size);

/* If set, any thread calls it when a write finds that nobody reads standard output any more. */
extern void (*descriptor_on_closed_output)(void);

/* Writes what the C library has buffered for standard output, and raises no SIGPIPE. */
void descriptor_flush_stdio(void);
