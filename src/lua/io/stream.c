#include "lua/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lua/fiber/waiting.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"

enum { DEFAULT_LIMIT = 16 * 1024 * 1024 };

static const struct class_tag stream_tag = {sizeof(struct lua_stream)};

struct lua_stream *stream_push(lua_State *L, struct runtime *runtime, int directions)
{
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "cannot open a stream: the Lua state is closing");
    struct lua_stream *stream = object_new(L, &stream_tag);
    stream->runtime = runtime;
    stream->directions = directions;
    stream->limit = DEFAULT_LIMIT;
    stream_create(&stream->core);
    runtime_push(L, runtime, KEPT_STREAM_METATABLE);
    lua_setmetatable(L, -2);
    return stream;
}

struct lua_stream *stream_check(lua_State *L, const struct stream_method *method)
{
    struct lua_stream *stream = object_test(L, 1, &stream_tag);
    if (unlikely(stream == NULL))
        argument_fail_self(L, runtime_of(L), &method->usage, "stream");
    return stream;
}

struct lua_stream *stream_check_open(lua_State *L, const struct stream_method *method)
{
    struct lua_stream *stream = stream_check(L, method);
    const struct descriptor *descriptor = &stream->core.descriptor;
    if (unlikely(descriptor->fd < 0)) {
        error_raise_misuse(L, stream->runtime, "%s: attempt to use closed %s", method->kind.name,
                           descriptor->kind == DESCRIPTOR_SOCKET ? "socket" : "stream");
    }
    if (unlikely(method->direction & ~stream->directions)) {
        error_raise_misuse(L, stream->runtime, "%s: this stream is only for %s", method->kind.name,
                           stream->directions == EV_READ ? "reading" : "writing");
    }
    return stream;
}

nanos stream_timeout(lua_State *L, const struct lua_stream *stream, int index,
                     const struct stream_method *method)
{
    if (lua_isnoneornil(L, index))
        return FOREVER;
    return timeout_from_seconds(
        argument_number(L, stream->runtime, index, &method->usage, "timeout"));
}

struct io_call stream_begin(lua_State *L, const struct lua_stream *stream,
                            const struct stream_method *method, nanos timeout)
{
    struct runtime *runtime = stream->runtime;
    return (struct io_call){
        .self = timeout != 0 ? waiting_prepare(L, runtime) : runtime->scheduler.current,
        .kind = &method->kind,
        .timeout = timeout,
    };
}

static OUT_OF_LINE void push_failure(lua_State *L, const struct lua_stream *stream,
                                     const struct io_call *call)
{
    struct runtime *runtime = stream->runtime;
    const char *name = call->kind->name;
    if (call->status == WAIT_TIMED_OUT || wait_has_failed(call->status))
        waiting_check(L, runtime, call->kind, call->status);
    lua_pushnil(L);
    if (call->status == WAIT_TIMED_OUT)
        error_push_timed_out(L, runtime);
    else if (call->status == WAIT_CLOSED)
        error_push(L, runtime, "Closed", "%s: closed by another fiber", name);
    else
        error_push_system(L, runtime, name, stream->failure);
}

bool stream_end(lua_State *L, struct lua_stream *stream, const struct io_call *call, int failure)
{
    if (call->has_waited)
        waiting_resync(L, stream->runtime);
    stream->failure = failure;
    if (unlikely(failure != 0))
        push_failure(L, stream, call);
    return failure == 0;
}

int stream_return(lua_State *L, struct lua_stream *stream, const struct stream_method *method,
                  int failure)
{
    if (!stream_end(L, stream, &(struct io_call){.kind = &method->kind}, failure))
        return 2;
    lua_pushboolean(L, true);
    return 1;
}

/* The error tells how much went out, whether it is returned or raised. */
static OUT_OF_LINE int fail_write(lua_State *L, struct lua_stream *stream,
                                  const struct io_call *call, int failure, size_t written)
{
    struct runtime *runtime = stream->runtime;
    bool is_cancelled = call->status == WAIT_CANCELLED ||
                        (call->status == WAIT_TIMED_OUT && fiber_cancellation(call->self) != 0);
    stream->failure = failure;
    if (is_cancelled)
        error_push(L, runtime, "FiberIsCancelled", "fiber is cancelled");
    else
        stream_end(L, stream, call, failure);
    lua_pushinteger(L, (lua_Integer)written);
    lua_setfield(L, -2, "written");
    if (is_cancelled)
        error_raise_top(L, runtime);
    lua_pushinteger(L, (lua_Integer)written);
    return 3;
}

/* Writes the string at index 2, and returns 0 or an errno. */
static int write_argument(lua_State *L, struct lua_stream *stream,
                          const struct stream_method *method, struct io_call *call, size_t *written)
{
    size_t size;
    const char *bytes = lua_tolstring(L, 2, &size);
    if (unlikely(bytes == NULL)) {
        argument_fail(L, stream->runtime, &method->usage, "data must be a string, got %s",
                      argument_describe(L, 2));
    }
    /* What print and io.write have buffered was written first. */
    if (unlikely(stream->core.descriptor.is_borrowed))
        descriptor_flush_stdio();
    return stream_write(&stream->core, call, bytes, size, written);
}

static int return_count(lua_State *L, struct lua_stream *stream, size_t count)
{
    stream->failure = 0;
    lua_pushinteger(L, (lua_Integer)count);
    return 1;
}

static int method_write(lua_State *L)
{
    static const struct stream_method method =
        STREAM_METHOD("stream:write", "(data [, timeout])", EV_WRITE);
    struct lua_stream *stream = stream_check_open(L, &method);
    nanos timeout = stream_timeout(L, stream, 3, &method);
    struct io_call call = stream_begin(L, stream, &method, timeout);
    size_t written = 0;
    int failure = write_argument(L, stream, &method, &call, &written);
    if (unlikely(failure != 0))
        return fail_write(L, stream, &call, failure, written);
    return return_count(L, stream, written);
}

static int method_syswrite(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:syswrite", "(data)", EV_WRITE);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct io_call call = stream_begin(L, stream, &method, 0);
    size_t written = 0;
    int failure = write_argument(L, stream, &method, &call, &written);
    if (failure == 0 || written > 0)
        return return_count(L, stream, written);
    return stream_return(L, stream, &method, call.status == WAIT_TIMED_OUT ? EAGAIN : failure);
}

static int await_event(lua_State *L, const struct stream_method *method)
{
    struct lua_stream *stream = stream_check_open(L, method);
    nanos timeout = stream_timeout(L, stream, 2, method);
    struct io_call call = stream_begin(L, stream, method, timeout);
    int failure = stream_await(&stream->core, &call, method->direction);
    lua_pushboolean(L, stream_end(L, stream, &call, failure));
    if (failure == 0)
        return 1;
    lua_insert(L, -2);
    return 2;
}

static int method_readable(lua_State *L)
{
    static const struct stream_method method =
        STREAM_METHOD("stream:readable", "([timeout])", EV_READ);
    return await_event(L, &method);
}

static int method_writable(lua_State *L)
{
    static const struct stream_method method =
        STREAM_METHOD("stream:writable", "([timeout])", EV_WRITE);
    return await_event(L, &method);
}

static int method_close(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:close", "()", 0);
    struct lua_stream *stream = stream_check(L, &method);
    stream_close(&stream->core);
    if (!stream->is_copying)
        buffer_take(&stream->core.input, buffer_size(&stream->core.input));
    lua_pushboolean(L, true);
    return 1;
}

static int collect(lua_State *L)
{
    struct lua_stream *stream = object_test(L, 1, &stream_tag);
    if (stream != NULL)
        stream->is_copying = false;
    return method_close(L);
}

static int method_fd(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:fd", "()", 0);
    lua_pushinteger(L, stream_check_open(L, &method)->core.descriptor.fd);
    return 1;
}

static int method_errno(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:errno", "()", 0);
    lua_pushinteger(L, stream_check(L, &method)->failure);
    return 1;
}

static int method_error(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:error", "()", 0);
    int failure = stream_check(L, &method)->failure;
    lua_pushstring(L, failure != 0 ? strerror(failure) : NULL);
    return 1;
}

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

void stream_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"standard_stream", standard_stream},
        {"open_file", open_file},
        {NULL, NULL},
    };
    static const luaL_Reg methods[] = {
        {"write", method_write},       {"syswrite", method_syswrite}, {"readable", method_readable},
        {"writable", method_writable}, {"close", method_close},       {"fd", method_fd},
        {"errno", method_errno},       {"error", method_error},       {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {
        {"__gc", collect},
        {"__close", method_close},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime_push_class(L, runtime, "fiber.stream", methods, metamethods);
    lua_getfield(L, -1, "__index");
    stream_add_read_methods(L, runtime);
    lua_pop(L, 1);
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_STREAM_METATABLE);
    lua_setfield(L, -2, "stream_metatable");
}
