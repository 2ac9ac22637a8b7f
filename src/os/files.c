#include "os/files.h"

#include <errno.h>
#include <unistd.h>

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <sys/inotify.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#endif

#if defined(__linux__) && !defined(FIBER_POSIX) && defined(RWF_NOWAIT)

/* From linux/magic.h, which musl does not bring. */
enum { TMPFS_MAGIC = 0x01021994 };

ssize_t os_read_cached(int fd, void *bytes, size_t size, off_t offset)
{
    ssize_t count = preadv2(fd, &(struct iovec){bytes, size}, 1, offset, RWF_NOWAIT);
    if (count > 0)
        return count;
    /* Linux 5.9 and 5.10 may give 0 before the end, so a plain read has the last word: at the true
     * end it needs no disk. tmpfs refuses the flag, but has no disk either. */
    struct statfs system;
    if (count == 0 ||
        (errno == EOPNOTSUPP && fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC))
        return offset < 0 ? read(fd, bytes, size) : pread(fd, bytes, size, offset);
    errno = EAGAIN;
    return -1;
}

#else

ssize_t os_read_cached(int fd, void *bytes, size_t size, off_t offset)
{
    (void)fd, (void)bytes, (void)size, (void)offset;
    errno = EAGAIN;
    return -1;
}

#endif

#if defined(__linux__) && !defined(FIBER_POSIX)

int os_inotify_open(void)
{
    return inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

int os_inotify_watch(int fd, const char *path, int number)
{
    return path != NULL ? inotify_add_watch(fd, path, number) : inotify_rm_watch(fd, number);
}

#else

int os_inotify_open(void)
{
    errno = ENOSYS;
    return -1;
}

int os_inotify_watch(int fd, const char *path, int number)
{
    (void)fd, (void)path, (void)number;
    return os_inotify_open();
}

#endif

int os_sync_data(int fd)
{
#ifdef __APPLE__
    return fsync(fd);
#else
    return fdatasync(fd);
#endif
}

struct file_times os_file_times(const struct stat *status)
{
#ifdef __APPLE__
    return (struct file_times){status->st_atimespec, status->st_mtimespec, status->st_ctimespec};
#else
    return (struct file_times){status->st_atim, status->st_mtim, status->st_ctim};
#endif
}
