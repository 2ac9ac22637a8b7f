/* Calls on regular files that differ between systems. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

/* As pread, or as read if `offset` is -1, but only of what is in memory. Fails with EAGAIN if the
 * disk would have to work, or if the system cannot tell. */
ssize_t os_read_cached(int fd, void *bytes, size_t size, off_t offset);

/* -1 where there is none. */
int os_inotify_open(void);

/* Adds a watch with the mask `number`; or if `path` is NULL, removes the watch `number`. */
int os_inotify_watch(int fd, const char *path, int number);

int os_sync_data(int fd);

struct file_times {
    struct timespec accessed;
    struct timespec modified;
    struct timespec changed;
};

struct file_times os_file_times(const struct stat *status);
