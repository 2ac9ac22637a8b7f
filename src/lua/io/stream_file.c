/* Streams on files, devices and the standard descriptors. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/backlog.h"
#include "io/file_input.h"
#include "io/file_output.h"
#include "io/follow.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

/* A regular file gets the layer that keeps the disk from holding the thread. */
static int open_descriptor(struct lua_stream *stream, int fd, bool is_borrowed, const char *name)
{
    enum descriptor_kind kind = descriptor_classify(fd);
    int failure = descriptor_open(&stream->core.descriptor, &stream->runtime->scheduler.loop, fd,
                                  kind, is_borrowed);
    if (failure != 0 || kind != DESCRIPTOR_FILE)
        return failure;
    return stream->directions == EV_READ ? file_input_add(&stream->core)
                                         : file_output_add(&stream->core, name);
}

/* standard_stream(number) -> stream, which is closed if the process was started without it */
static int standard_stream(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int fd = (int)luaL_checkinteger(L, 1);
    struct lua_stream *stream = stream_push(L, runtime, fd == STDIN_FILENO ? EV_READ : EV_WRITE);
    stream->core.descriptor.kind = DESCRIPTOR_FILE;
    /* One with FD_CLOEXEC was not inherited: it has merely taken a free number. */
    if (fcntl(fd, F_GETFD) != 0)
        return 1;
    int failure = open_descriptor(stream, fd, true, "a standard stream");
    if (failure == 0)
        return 1;
    error_push_system(L, runtime, "fiber.io", failure);
    error_raise_top(L, runtime);
}

static int open_path(struct lua_stream *stream, const char *path, int flags)
{
    backlog_settle(path);
    int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode)) {
        close(fd);
        return EISDIR;
    }
    /* The poll also keeps a named pipe from seeming ended before its first writer comes. */
    return open_descriptor(stream, fd, false, path);
}

/* For the new stream on top of the stack. */
static int return_stream(lua_State *L, struct lua_stream *stream, const char *path, int failure)
{
    if (failure == 0)
        return 1;
    stream_close(&stream->core);
    lua_pushnil(L);
    error_push_system(L, stream->runtime, path, failure);
    return 2;
}

/* open_file(path, 'r' or 'w' or 'a') -> stream, or nil, err */
static int open_file(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    char mode = luaL_checkstring(L, 2)[0];
    int flags = mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode == 'a' ? O_APPEND : O_TRUNC);
    struct lua_stream *stream = stream_push(L, runtime_of(L), mode == 'r' ? EV_READ : EV_WRITE);
    return return_stream(L, stream, path, open_path(stream, path, flags));
}

/* follow_file(path, from_start) -> stream, or nil, err */
static int follow_file(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    bool from_start = lua_toboolean(L, 2);
    struct lua_stream *stream = stream_push(L, runtime_of(L), EV_READ);
    int failure = open_path(stream, "/dev/null", O_RDONLY);
    backlog_settle(path);
    return return_stream(L, stream, path,
                         failure != 0 ? failure : follow_add(&stream->core, path, from_start));
}

/* is_output_behind(value) -> whether it is a stream with bytes that are not in its file yet */
static int is_output_behind(lua_State *L)
{
    struct lua_stream *stream = stream_test(L, 1);
    lua_pushboolean(L, stream != NULL && file_output_is_behind(&stream->core));
    return 1;
}

void stream_file_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"standard_stream", standard_stream},
        {"open_file", open_file},
        {"follow_file", follow_file},
        {"is_output_behind", is_output_behind},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
