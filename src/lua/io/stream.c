#include "lua/io/stream.h"

#include <string.h>
#include <unistd.h>

#include "lua/fiber/region.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"

enum { DEFAULT_LIMIT = 16 * 1024 * 1024, NOTABLE_GROWTH = 256 * 1024 };

static const struct class_tag stream_tag = {sizeof(struct lua_stream)};

/* Its address is the account's key in the registry. */
static const char account_key;

void stream_tell_collector(lua_State *L, struct buffer_account *account)
{
    size_t growth = account->held > account->told ? account->held - account->told : 0;
    if (growth > 0 && growth < NOTABLE_GROWTH)
        return;
    account->told = account->held;
    if (growth > 0 && lua_gc(L, LUA_GCISRUNNING, 0) > 0)
        vm_charge_collector(L, growth);
}

static void close_stream(struct lua_stream *stream, bool may_wait)
{
    if (stream->core.descriptor.fd >= 0)
        stream->core.descriptor.sender->transport.is_impatient = !may_wait;
    stream_close(&stream->core);
    if (!stream->is_copying)
        buffer_take(&stream->core.input, buffer_size(&stream->core.input));
    stream_recount(stream);
}

static void release(struct finalizer *finalizer)
{
    struct lua_stream *stream = container_of(finalizer, struct lua_stream, finalizer);
    list_remove(&finalizer->link);
    list_create(&finalizer->link);
    if (stream->core.descriptor.sender == NULL)
        return;
    stream->is_copying = false;
    close_stream(stream, false);
    delivery_release(stream->core.descriptor.sender);
    stream->core.descriptor.sender = NULL;
}

struct lua_stream *stream_push(lua_State *L, struct runtime *runtime, int directions)
{
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "cannot open a stream: the Lua state is closing");
    lua_pushlightuserdata(L, (void *)&account_key);
    lua_rawget(L, LUA_REGISTRYINDEX);
    struct buffer_account *account = lua_touserdata(L, -1);
    lua_pop(L, 1);
    stream_tell_collector(L, account);
    struct lua_stream *stream = object_new(L, &stream_tag);
    stream->account = account;
    stream->runtime = runtime;
    stream->directions = directions;
    stream->limit = DEFAULT_LIMIT;
    stream_create(&stream->core);
    object_set_class(L, &stream_tag);
    stream->finalizer.release = release;
    list_append(&runtime->unfinalized, &stream->finalizer.link);
    return stream;
}

struct lua_stream *stream_test(lua_State *L, int index)
{
    if (!lua_istable(L, index))
        return object_test(L, index, &stream_tag);
    lua_rawgeti(L, index, 0);
    struct lua_stream *stream = object_test(L, lua_gettop(L), &stream_tag);
    lua_pop(L, 1);
    return stream;
}

struct lua_stream *stream_check(lua_State *L, const struct io_method *method)
{
    struct lua_stream *stream = object_test(L, 1, &stream_tag);
    if (unlikely(stream == NULL))
        argument_fail_self(L, runtime_of(L), &method->usage, "stream");
    return stream;
}

struct lua_stream *stream_check_open(lua_State *L, const struct io_method *method)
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
                     const struct io_method *method)
{
    if (lua_isnoneornil(L, index))
        return FOREVER;
    return timeout_from_seconds(
        argument_number(L, stream->runtime, index, &method->usage, "timeout"));
}

void stream_mark_region(const struct lua_stream *stream, int failure)
{
    const struct descriptor *descriptor = &stream->core.descriptor;
    bool has_given_up = failure == ETIMEDOUT || failure == ECANCELED;
    if (descriptor->kind == DESCRIPTOR_SOCKET) {
        region_mark(stream->runtime, (stream->core.has_written ? MARK_CUT_SHORT : 0) |
                                         (has_given_up || failure == EMSGSIZE ? 0 : MARK_BROKEN));
    } else if (descriptor->kind == DESCRIPTOR_PIPE && has_given_up) {
        /* A child's request went out on another pipe than its reply comes by. */
        region_mark(stream->runtime, MARK_CUT_SHORT);
    }
}

static void push_failure(lua_State *L, const struct lua_call *call, int result)
{
    struct lua_stream *stream = call->stream;
    struct transport *transport = stream_transport(&stream->core);
    const char *type = "SystemError";
    const char *cause = NULL;
    if (call->core.status == WAIT_DONE && result == ECANCELED)
        cause = "the write before this one was cut short";
    else if (call->core.status == WAIT_DONE && transport != NULL && transport->methods->explain)
        cause = transport->methods->explain(transport, result, &type);
    stream->failure = result;
    if (cause == NULL) {
        call_fail(L, call, result);
        return;
    }
    /* Copied before anything allocates, since a finalizer may close the stream. */
    char copy[512];
    (void)snprintf(copy, sizeof(copy), "%s: %s", call->method->kind.name, cause);
    lua_pushnil(L);
    error_push(L, stream->runtime, type, "%s", copy);
    lua_pushinteger(L, result);
    lua_setfield(L, -2, "errno");
}

void stream_note_arrival(lua_State *L, const struct lua_stream *stream)
{
    if (!stream->core.has_written)
        return;
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "may_have_arrived");
}

int stream_wait_or_fail(lua_State *L, const struct lua_call *call, int result)
{
    if (result == IO_WAIT)
        return IO_WAIT;
    push_failure(L, call, result);
    stream_note_arrival(L, call->stream);
    return 2;
}

int stream_conclude(lua_State *L, const struct lua_call *call, int result)
{
    if (result != 0)
        return stream_wait_or_fail(L, call, result);
    call->stream->failure = 0;
    lua_pushboolean(L, true);
    return 1;
}

int stream_return(lua_State *L, struct lua_stream *stream, const struct io_method *method,
                  int failure)
{
    struct lua_call call = stream_begin(L, stream, method, 0, NULL);
    return stream_conclude(L, &call, failure);
}

int stream_push_input(lua_State *L, struct lua_stream *stream, size_t size, size_t kept)
{
    struct buffer *input = &stream->core.input;
    stream->is_copying = true;
    lua_pushlstring(L, buffer_bytes(input), kept);
    stream->is_copying = false;
    buffer_take(input, size);
    stream_recount(stream);
    return 1;
}

static const struct io_method closing = IO_METHOD("stream:close", "()", 0);

/* close_stream(stream) -> true; nil, err; or false if the caller is to get the result from
 * await_close. A socket's is not waited for, since its peer may be the caller's next line. */
static int method_close(lua_State *L)
{
    struct lua_stream *stream = stream_check(L, &closing);
    const struct descriptor *descriptor = &stream->core.descriptor;
    bool may_wait = descriptor->kind != DESCRIPTOR_SOCKET && stream_is_behind(&stream->core) &&
                    driver_can_wait(L, stream->runtime);
    close_stream(stream, may_wait);
    int result = descriptor->sender != NULL ? delivery_take_result(descriptor->sender) : 0;
    if (result != 0 && result != EINPROGRESS)
        return stream_return(L, stream, &closing, result);
    lua_pushboolean(L, result == 0 || !may_wait);
    return 1;
}

static int collect(lua_State *L)
{
    struct lua_stream *stream = object_test(L, 1, &stream_tag);
    if (stream != NULL)
        release(&stream->finalizer);
    return 0;
}

static int await_close_step(lua_State *L, struct lua_call *call)
{
    struct sender *sender = call->stream->core.descriptor.sender;
    return stream_conclude(L, call, sender != NULL ? delivery_await(sender, &call->core) : 0);
}

/* await_close(closed stream) -> true, or nil, err: waits while its last bytes are being taken. */
static int await_close(lua_State *L)
{
    struct lua_stream *stream = stream_check(L, &closing);
    struct lua_call call = stream_begin(L, stream, &closing, FOREVER, await_close_step);
    return call_run(L, &call);
}

static int method_is_terminal(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:is_terminal", "()", 0);
    lua_pushboolean(L, isatty(stream_check_open(L, &method)->core.descriptor.fd));
    return 1;
}

static int method_fd(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:fd", "()", 0);
    lua_pushinteger(L, stream_check_open(L, &method)->core.descriptor.fd);
    return 1;
}

static int method_errno(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:errno", "()", 0);
    lua_pushinteger(L, stream_check(L, &method)->failure);
    return 1;
}

static int method_error(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:error", "()", 0);
    int failure = stream_check(L, &method)->failure;
    lua_pushstring(L, failure != 0 ? strerror(failure) : NULL);
    return 1;
}

/* add_transport(stream, layer) -> the bytes that were read ahead, which leave the buffer
 * `layer` is a light userdata: a `struct transport`. It is the stream's once this returns. */
static int add_transport(lua_State *L)
{
    static const struct io_method method = IO_METHOD("add_transport", "(stream, layer)", 0);
    luaL_checktype(L, 2, LUA_TLIGHTUSERDATA);
    struct lua_stream *stream = stream_check_open(L, &method);
    size_t size = buffer_size(&stream->core.input);
    stream_push_input(L, stream, size, size);
    struct transport *layer = lua_touserdata(L, 2);
    stream_check_open(L, &method);
    stream_add_layer(&stream->core, layer);
    return 1;
}

void stream_open(lua_State *L, struct runtime *runtime)
{
    static const struct waiting_function waiting_functions[] = {
        {"await_close", await_close, .parameters = 1, .results = 2}, {0}};
    static const luaL_Reg functions[] = {
        {"close_stream", method_close}, {"add_transport", add_transport}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"fd", method_fd},
        {"errno", method_errno},
        {"error", method_error},
        {"is_terminal", method_is_terminal},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    lua_pushlightuserdata(L, (void *)&account_key);
    memset(vm_new_userdata(L, sizeof(struct buffer_account)), 0, sizeof(struct buffer_account));
    lua_rawset(L, LUA_REGISTRYINDEX);
    runtime_set_functions(L, runtime, functions);
    driver_set_functions(L, runtime, waiting_functions);
    object_define_class(L, runtime, &stream_tag, "fiber.stream", methods, metamethods);
    lua_setfield(L, -2, "stream_metatable");
}
