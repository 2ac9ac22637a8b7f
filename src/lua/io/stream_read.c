/* The methods that read a stream. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "lua/io/stream.h"
#include "lua/vm/errors.h"

#define UNLIMITED SIZE_MAX

/* As in Tarantool. */
enum { DEFAULT_SYSREAD = 16320 };

static size_t check_size(lua_State *L, int index, const struct stream_method *method,
                         const char *name)
{
    lua_Number size = lua_tonumber(L, index);
    if (lua_type(L, index) != LUA_TNUMBER || !(size >= 0) || floor(size) != size) {
        argument_fail(L, runtime_of(L), &method->usage,
                      "%s must be a whole number that is not negative, got %s", name,
                      argument_describe(L, index));
    }
    return size < (lua_Number)PTRDIFF_MAX ? (size_t)size : UNLIMITED;
}

/* The string at `index` must stay on the stack for as long as the request lives. */
static void add_delimiter(lua_State *L, int index, const struct stream_method *method,
                          struct request *request, struct delimiter delimiters[MOST_DELIMITERS])
{
    struct delimiter delimiter = {0};
    if (likely(lua_type(L, index) == LUA_TSTRING))
        delimiter.bytes = lua_tolstring(L, index, &delimiter.size);
    if (unlikely(delimiter.size == 0)) {
        argument_fail(L, runtime_of(L), &method->usage,
                      "delimiter must be a string that is not empty, got %s",
                      argument_describe(L, index));
    }
    if (unlikely(request->delimiter_count == MOST_DELIMITERS)) {
        argument_fail(L, runtime_of(L), &method->usage, "there can be at most %d delimiters",
                      MOST_DELIMITERS);
    }
    delimiters[request->delimiter_count++] = delimiter;
}

/* Takes a string or a list of them from the top of the stack, and leaves the strings there. */
static void add_delimiters(lua_State *L, const struct stream_method *method,
                           struct request *request, struct delimiter delimiters[MOST_DELIMITERS])
{
    int list = lua_gettop(L);
    if (!lua_istable(L, list)) {
        add_delimiter(L, list, method, request, delimiters);
        return;
    }
    luaL_checkstack(L, MOST_DELIMITERS + LUA_MINSTACK, NULL);
    int count = (int)lua_rawlen(L, list);
    for (int position = 1; position <= count || position == 1; position++) {
        lua_rawgeti(L, list, position);
        add_delimiter(L, -1, method, request, delimiters);
    }
}

static bool is_key(lua_State *L, const char *name, const char *alias)
{
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "";
    return strcmp(key, name) == 0 || strcmp(key, alias) == 0;
}

static void read_options(lua_State *L, const struct stream_method *method, struct request *request,
                         struct delimiter delimiters[MOST_DELIMITERS])
{
    enum { AT_DELIMITER = 4 };
    bool has_chunk = false;
    lua_settop(L, AT_DELIMITER - 1);
    lua_pushnil(L);
    for (lua_pushnil(L); lua_next(L, 2); lua_settop(L, AT_DELIMITER + 1)) {
        if (is_key(L, "delimiter", "line")) {
            lua_replace(L, AT_DELIMITER);
        } else if (is_key(L, "chunk", "size")) {
            request->most = check_size(L, -1, method, "chunk");
            has_chunk = true;
        } else {
            argument_fail(L, runtime_of(L), &method->usage,
                          "unknown option %s; the options are chunk and delimiter",
                          argument_describe(L, -2));
        }
    }
    if (!lua_isnil(L, AT_DELIMITER))
        add_delimiters(L, method, request, delimiters);
    else if (!has_chunk)
        request->most = UNLIMITED;
    if (has_chunk || request->delimiter_count == 0)
        request->kind = REQUEST_CHUNK;
}

/* Gives the error on top of the stack a message of its own. */
static void reword_error(lua_State *L, const char *format, const char *name, size_t number)
{
    char digits[24];
    (void)snprintf(digits, sizeof(digits), "%zu", number);
    lua_pushfstring(L, format, name, digits);
    lua_setfield(L, -2, "message");
}

/* Gets the request's bytes into the buffer, or else pushes nil and an error. */
static bool fulfil(lua_State *L, struct lua_stream *stream, const struct stream_method *method,
                   struct request *request, nanos timeout)
{
    if (unlikely(stream->is_copying))
        vm_check_can_switch(L);
    if (stream_has(&stream->core, request)) {
        stream->failure = 0;
        return true;
    }
    struct io_call call = stream_begin(L, stream, method, timeout);
    if (stream_end(L, stream, &call, stream_fill(&stream->core, &call, request)))
        return true;
    if (stream->failure == EMSGSIZE) {
        reword_error(L, "%s: no delimiter within the limit of %s bytes (see stream:set_limit)",
                     method->kind.name, request->most);
    }
    return false;
}

int stream_push_input(lua_State *L, struct lua_stream *stream, size_t size, size_t kept)
{
    struct buffer *input = &stream->core.input;
    stream->is_copying = true;
    lua_pushlstring(L, buffer_bytes(input), kept);
    stream->is_copying = false;
    buffer_take(input, size);
    return 1;
}

static int method_read(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD(
        "stream:read", "(size or delimiter or {chunk = x, delimiter = x} [, timeout])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    nanos timeout = stream_timeout(L, stream, 3, &method);
    struct delimiter delimiters[MOST_DELIMITERS];
    struct request request = {
        .kind = REQUEST_DELIMITED, .most = stream->limit, .delimiters = delimiters};
    int type = lua_type(L, 2);
    if (type == LUA_TSTRING) {
        add_delimiter(L, 2, &method, &request, delimiters);
    } else if (type == LUA_TTABLE) {
        read_options(L, &method, &request, delimiters);
    } else {
        request.kind = REQUEST_CHUNK;
        request.most = check_size(L, 2, &method, "size");
    }
    if (!fulfil(L, stream, &method, &request, timeout))
        return 2;
    return stream_push_input(L, stream, request.size, request.size);
}

static int method_read_exactly(lua_State *L)
{
    static const struct stream_method method =
        STREAM_METHOD("stream:read_exactly", "(size [, timeout])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct request request = {.kind = REQUEST_CHUNK, .most = check_size(L, 2, &method, "size")};
    nanos timeout = stream_timeout(L, stream, 3, &method);
    if (!fulfil(L, stream, &method, &request, timeout))
        return 2;
    if (request.size == request.most)
        return stream_push_input(L, stream, request.size, request.size);
    stream->failure = ENODATA;
    lua_pushnil(L);
    error_push(L, stream->runtime, "EndOfStream", "");
    reword_error(L, "%s: the stream ended after %s bytes", method.kind.name, request.size);
    return 2;
}

static int method_sysread(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:sysread", "([size])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct request request = {
        .kind = REQUEST_ANY,
        .most = lua_isnoneornil(L, 2) ? DEFAULT_SYSREAD : check_size(L, 2, &method, "size"),
    };
    if (fulfil(L, stream, &method, &request, 0))
        return stream_push_input(L, stream, request.size, request.size);
    if (stream->failure == ETIMEDOUT)
        return stream_return(L, stream, &method, EAGAIN);
    return 2;
}

static const struct stream_method lines = STREAM_METHOD("stream:lines", "([timeout])", EV_READ);

/* Its upvalues are the runtime, the stream and the timeout. */
static int next_line(lua_State *L)
{
    static const struct delimiter newline = {"\n", 1};
    struct lua_stream *stream = lua_touserdata(L, lua_upvalueindex(2));
    nanos timeout = stream_timeout(L, stream, lua_upvalueindex(3), &lines);
    struct request request = {
        .kind = REQUEST_DELIMITED,
        .most = stream->limit,
        .delimiters = &newline,
        .delimiter_count = 1,
    };
    if (stream->core.descriptor.fd >= 0 && !fulfil(L, stream, &lines, &request, timeout)) {
        if (stream->core.descriptor.fd >= 0)
            error_raise_top(L, stream->runtime);
        request.size = 0;
    }
    if (request.size == 0) {
        lua_pushnil(L);
        return 1;
    }
    const char *bytes = buffer_bytes(&stream->core.input);
    size_t kept = request.size;
    if (bytes[kept - 1] == '\n')
        kept -= kept > 1 && bytes[kept - 2] == '\r' ? 2 : 1;
    return stream_push_input(L, stream, request.size, kept);
}

static int method_lines(lua_State *L)
{
    struct lua_stream *stream = stream_check_open(L, &lines);
    stream_timeout(L, stream, 2, &lines);
    lua_settop(L, 2);
    lua_pushlightuserdata(L, stream->runtime);
    lua_insert(L, 1);
    lua_pushcclosure(L, next_line, 3);
    return 1;
}

static int method_set_limit(lua_State *L)
{
    static const struct stream_method method = STREAM_METHOD("stream:set_limit", "(size)", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    size_t limit = check_size(L, 2, &method, "size");
    if (limit == 0)
        argument_fail(L, stream->runtime, &method.usage, "size must be at least 1, got 0");
    stream->limit = limit;
    return 0;
}

void stream_add_read_methods(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"read", method_read},   {"read_exactly", method_read_exactly}, {"sysread", method_sysread},
        {"lines", method_lines}, {"set_limit", method_set_limit},       {NULL, NULL},
    };
    runtime_set_functions(L, runtime, methods);
}
