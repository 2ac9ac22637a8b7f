/* Preloaded, it stands between a script and its regular files: a disk that can stop, fill up or
 * have nothing in its cache, and that counts what it is asked. Standard error is left alone. */
#include <dlfcn.h>
#include <errno.h>
#include <lauxlib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    STOPPED,
    COLD,
    FALSE_END,
    DELAY,
    ROOM,
    REFUSES_CLOSE,
    WAITING,
    READS,
    WRITES,
    SYNCS,
    IN_PLACE
};

static const char *const names[] = {"stopped", "cold",          "false_end", "delay",
                                    "room",    "refuses_close", "waiting",   "reads",
                                    "writes",  "syncs",         "in_place",  NULL};
static atomic_long values[] = {[ROOM] = -1, [IN_PLACE] = 0};
static _Thread_local bool is_script;

static bool is_on_disk(int fd)
{
    struct stat status;
    return fd != STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

/* The script's own thread is counted and let through, as nothing else would start the disk. */
static void work(int counter)
{
    values[counter]++;
    values[IN_PLACE] += is_script;
    values[WAITING]++;
    if (values[DELAY] > 0)
        usleep(values[DELAY]);
    while (values[STOPPED] && !is_script)
        usleep(200);
    values[WAITING]--;
}

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

ssize_t read(int fd, void *bytes, size_t size)
{
    if (is_on_disk(fd))
        work(READS);
    return NEXT(read)(fd, bytes, size);
}

ssize_t pread(int fd, void *bytes, size_t size, off_t offset)
{
    if (is_on_disk(fd))
        work(READS);
    return NEXT(pread)(fd, bytes, size, offset);
}

/* Whatever file system the specs run on, the cache has all or nothing. */
ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    (void)flags;
    errno = EAGAIN;
    return values[COLD] ? -1 : values[FALSE_END] ? 0 : NEXT(preadv2)(fd, parts, count, offset, 0);
}

ssize_t write(int fd, const void *bytes, size_t size)
{
    if (is_on_disk(fd)) {
        work(WRITES);
        long room = values[ROOM];
        errno = ENOSPC;
        if (room == 0)
            return -1;
        size = room > 0 && (size_t)room < size ? (size_t)room : size;
        values[ROOM] -= room > 0 ? (long)size : 0;
    }
    return NEXT(write)(fd, bytes, size);
}

int fsync(int fd)
{
    work(SYNCS);
    return NEXT(fsync)(fd);
}

int close(int fd)
{
    bool refuses = values[REFUSES_CLOSE] && is_on_disk(fd);
    int result = NEXT(close)(fd);
    errno = refuses ? ENOSPC : errno;
    return refuses ? -1 : result;
}

/* disk(name [, value]) -> the value before */
static int swap(lua_State *L)
{
    atomic_long *value = &values[luaL_checkoption(L, 1, NULL, names)];
    lua_pushinteger(L, lua_isnone(L, 2) ? *value : atomic_exchange(value, lua_tointeger(L, 2)));
    return 1;
}

int luaopen_disk(lua_State *L)
{
    is_script = true;
    lua_pushcfunction(L, swap);
    return 1;
}
