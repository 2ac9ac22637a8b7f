/* Streams on files, devices and the standard descriptors. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

/* standard_stream(number) -> stream, which is closed if the process was started without it */
static int standard_stream(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int fd = (int)luaL_checkinteger(L, 1);
    struct lua_stream *stream = stream_push(L, runtime, fd == STDIN_FILENO ? EV_READ : EV_WRITE);
    struct descriptor *descriptor = &stream->core.descriptor;
    descriptor->kind = DESCRIPTOR_FILE;
    /* One with FD_CLOEXEC was not inherited: it has merely taken a free number. */
    if (fcntl(fd, F_GETFD) != 0)
        return 1;
    int failure =
        descriptor_open(descriptor, &runtime->scheduler.loop, fd, descriptor_classify(fd), true);
    if (failure == 0)
        return 1;
    error_push_system(L, runtime, "fiber.io", failure);
    error_raise_top(L, runtime);
}

static int open_path(struct descriptor *descriptor, struct loop *loop, const char *path, int flags)
{
    int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) {
        close(fd);
        return EISDIR;
    }
    /* The poll also keeps a named pipe from seeming ended before its first writer comes. */
    return descriptor_open(descriptor, loop, fd, descriptor_classify(fd), false);
}

/* open_file(path, 'r' or 'w' or 'a') -> stream, or nil, err */
static int open_file(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const char *path = luaL_checkstring(L, 1);
    char mode = luaL_checkstring(L, 2)[0];
    int flags = mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode == 'a' ? O_APPEND : O_TRUNC);
    struct lua_stream *stream = stream_push(L, runtime, mode == 'r' ? EV_READ : EV_WRITE);
    int failure = open_path(&stream->core.descriptor, &runtime->scheduler.loop, path, flags);
    if (failure == 0)
        return 1;
    lua_pushnil(L);
    error_push_system(L, runtime, path, failure);
    return 2;
}

void stream_file_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"standard_stream", standard_stream},
        {"open_file", open_file},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
