/* Streams on files, devices and the standard descriptors. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file_input.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"
#include "os/descriptors.h"

/* A regular file gets the layer that keeps the disk from holding its reader's thread. */
static int open_descriptor(struct lua_stream *stream, int fd, bool is_foreign, const char *name)
{
    struct descriptor *descriptor = &stream->core.descriptor;
    int failure = descriptor_open(descriptor, &stream->runtime->loop, fd, descriptor_classify(fd),
                                  is_foreign);
    if (failure == 0 && stream->directions == EV_WRITE)
        delivery_set_name(descriptor->sender, name);
    else if (failure == 0 && descriptor->kind == DESCRIPTOR_FILE)
        failure = file_input_add(&stream->core);
    return failure;
}

/* The C library and a stream each read ahead. So the stream goes on from what that has left over,
 * and marks io.stdin as closed, whose next read would skip what the stream has. */
static void take_over_stdin(struct stream *core)
{
    struct buffer *input = &core->input;
    size_t size = os_stdin_pending();
    if (size > 0 && buffer_reserve(input, size))
        input->end += fread(input->memory + input->end, 1, size, stdin);
    void *handle = container_of(core, struct lua_stream, core)->stdin_handle;
#ifdef VM_LUAJIT
    if (handle != NULL && *(FILE **)handle == stdin)
        *(FILE **)handle = NULL;
#else
    if (handle != NULL && ((luaL_Stream *)handle)->f == stdin)
        ((luaL_Stream *)handle)->closef = NULL;
#endif
}

/* standard_stream(number [, io.stdin, which the caller keeps])
 *     -> stream, which is closed if the process was started without it */
static int standard_stream(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int fd = (int)luaL_checkinteger(L, 1);
    void *handle = luaL_testudata(L, 2, "FILE*");
    struct lua_stream *stream = stream_push(L, runtime, fd == STDIN_FILENO ? EV_READ : EV_WRITE);
    stream->stdin_handle = handle;
    stream->core.before_first_read = fd == STDIN_FILENO ? take_over_stdin : NULL;
    stream->core.descriptor.kind = DESCRIPTOR_FILE;
    /* One with FD_CLOEXEC was not inherited: it has merely taken a free number. */
    if (fcntl(fd, F_GETFD) != 0)
        return 1;
    int failure = open_descriptor(stream, fd, true, fd == STDOUT_FILENO ? "stdout" : "stderr");
    if (failure == 0)
        return 1;
    error_push_system(L, runtime, "fiber.io", failure);
    error_raise_top(L, runtime);
}

static int open_path(struct lua_stream *stream, const char *path, int flags)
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
    return open_descriptor(stream, fd, false, path);
}

/* open_file(path, 'r' or 'w' or 'a') -> stream, or nil, err */
static int open_file(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    char mode = luaL_checkstring(L, 2)[0];
    int flags = mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode == 'a' ? O_APPEND : O_TRUNC);
    struct lua_stream *stream = stream_push(L, runtime_of(L), mode == 'r' ? EV_READ : EV_WRITE);
    int failure = open_path(stream, path, flags);
    if (failure == 0)
        return 1;
    stream_close(&stream->core);
    return call_return_failure(L, stream->runtime, path, failure);
}

static void push_piece(lua_State *L, int fd, off_t offset, size_t size)
{
    char *bytes = vm_new_userdata(L, size);
    ssize_t count = pread(fd, bytes, size, offset);
    lua_pushlstring(L, bytes, count > 0 ? (size_t)count : 0);
    lua_remove(L, -2);
}

/* place_in_file(stream, sample size [, offset]) -> inode, offset, the first bytes of the file, and
 * those before the offset; or nothing if it is on no regular file.
 * The offset is that of the user's next read. If one is given, a new stream goes there first. */
static int place_in_file(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:position", "()", EV_READ);
    struct stream *stream = &stream_check_open(L, &method)->core;
    int fd = stream->descriptor.fd;
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    if (!lua_isnoneornil(L, 3))
        stream->input.taken = lseek(fd, (off_t)luaL_checknumber(L, 3), SEEK_SET);
    /* Or what the C library has read ahead of standard input would count as read. */
    stream_has(stream, &(struct request){0});
    off_t offset = lseek(fd, 0, SEEK_CUR) - (off_t)buffer_size(&stream->input);
    off_t size = luaL_checkinteger(L, 2) < offset ? luaL_checkinteger(L, 2) : offset;
    luaL_argcheck(L, offset >= 0, 1, "another process has moved it");
    lua_pushinteger(L, (lua_Integer)status.st_ino);
    lua_pushinteger(L, offset);
    push_piece(L, fd, 0, (size_t)size);
    push_piece(L, fd, offset - size, (size_t)size);
    return 4;
}

void stream_file_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"standard_stream", standard_stream},
        {"open_file", open_file},
        {"place_in_file", place_in_file},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
