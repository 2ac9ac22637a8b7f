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

enum { STOPPED, COLD, ROOM, WAITING, READS, WRITES, IN_PLACE };

static const char *const names[] = {"stopped", "cold",   "room",     "waiting",
                                    "reads",   "writes", "in_place", NULL};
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
    return values[COLD] ? -1 : NEXT(preadv2)(fd, parts, count, offset, 0);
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
