/* The methods that read a stream. */
#include <math.h>
#include <string.h>

#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

#define UNLIMITED SIZE_MAX

/* FreeBSD has none. */
#ifndef ENODATA
#define ENODATA ENOMSG
#endif

/* As in Tarantool. */
enum { DEFAULT_SYSREAD = 16320 };

static size_t check_size(lua_State *L, int index, const struct io_method *method, const char *name)
{
    lua_Number size = lua_tonumber(L, index);
    if (lua_type(L, index) != LUA_TNUMBER || !(size >= 0) || floor(size) != size) {
        argument_fail(L, runtime_of(L), &method->usage,
                      "%s must be a whole number that is not negative, got %s", name,
                      argument_describe(L, index));
    }
    return size < (lua_Number)PTRDIFF_MAX ? (size_t)size : UNLIMITED;
}

static size_t check_positive_size(lua_State *L, const struct io_method *method)
{
    size_t size = check_size(L, 2, method, "size");
    if (size == 0)
        argument_fail(L, runtime_of(L), &method->usage, "size must be at least 1, got 0");
    return size;
}

static void check_delimiter(lua_State *L, int index, const struct io_method *method)
{
    if (unlikely(lua_type(L, index) != LUA_TSTRING || lua_rawlen(L, index) == 0)) {
        argument_fail(L, runtime_of(L), &method->usage,
                      "delimiter must be a string that is not empty, got %s",
                      argument_describe(L, index));
    }
}

/* Takes a string or a list of them from the top of the stack, and leaves the strings there. */
static void add_delimiters(lua_State *L, struct lua_call *call)
{
    int list = lua_gettop(L);
    bool is_list = lua_istable(L, list);
    /* By its keys, as `#` may stop at a nil and hide those after it. */
    size_t count = 0;
    if (is_list) {
        for (lua_pushnil(L); lua_next(L, list); lua_pop(L, 1))
            count += lua_type(L, -2) == LUA_TNUMBER;
    }
    /* A string is one, and an empty list is refused for its missing first. */
    if (count == 0)
        count = 1;
    if (unlikely(count > MOST_DELIMITERS)) {
        argument_fail(L, runtime_of(L), &call->method->usage, "there can be at most %d delimiters",
                      MOST_DELIMITERS);
    }
    luaL_checkstack(L, MOST_DELIMITERS + LUA_MINSTACK, NULL);
    call->delimiters_at = list + is_list;
    call->request.delimiter_count = (int)count;
    for (int position = 1; position <= (int)count; position++) {
        if (is_list)
            lua_rawgeti(L, list, position);
        check_delimiter(L, -1, call->method);
    }
}

static bool is_key(lua_State *L, const char *name, const char *alias)
{
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "";
    return strcmp(key, name) == 0 || strcmp(key, alias) == 0;
}

static void read_options(lua_State *L, struct lua_call *call)
{
    const struct io_method *method = call->method;
    struct request *request = &call->request;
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
        add_delimiters(L, call);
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

static int first_attempt(lua_State *L, struct lua_call *call)
{
    struct lua_stream *stream = call->stream;
    if (unlikely(stream->account->held != stream->account->told))
        stream_tell_collector(L, stream->account);
    /* A buffer holds thousands of lines, each of which may take the fiber long. */
    bool must_pace = call->core.timeout != 0 &&
                     unlikely(scheduler_should_yield(call->core.self->scheduler)) &&
                     driver_can_wait(L, stream->runtime);
    bool is_met = stream_has(&stream->core, &call->request);
    if (is_met && !must_pace)
        return 0;
    call->core = call_begin(L, stream->runtime, call->core.timeout);
    return is_met ? descriptor_pace(&stream->core.descriptor, &call->core)
                  : stream_fill(&stream->core, &call->core, &call->request);
}

/* The part of a step that gets the request's bytes into the buffer. */
static int fulfil(lua_State *L, struct lua_call *call)
{
    static const struct delimiter newline = {"\n", 1};
    struct lua_stream *stream = call->stream;
    struct delimiter delimiters[MOST_DELIMITERS];
    call->request.delimiters = call->delimiters_at != 0 ? delimiters : &newline;
    for (int i = 0; call->delimiters_at != 0 && i < call->request.delimiter_count; i++)
        delimiters[i].bytes = lua_tolstring(L, call->delimiters_at + i, &delimiters[i].size);
    int result = call->core.has_waited ? stream_fill(&stream->core, &call->core, &call->request)
                                       : first_attempt(L, call);
    while (unlikely(result == SUPPLIER_ALERT) && stream->is_supplied && !stream_ask_supplier(L))
        result = stream_fill(&stream->core, &call->core, &call->request);
    if (unlikely(stream->core.has_met_end) && result == 0)
        stream_mark_region(stream, 0);
    stream_recount(stream);
    call->request.delimiters = NULL;
    stream->failure = result > 0 ? result : 0;
    return result;
}

static OUT_OF_LINE int fail(lua_State *L, const struct lua_call *call, int result)
{
    if (result == SUPPLIER_ALERT && call->stream->is_supplied) {
        lua_pushnil(L);
        lua_insert(L, -2);
        return 2;
    }
    stream_mark_region(call->stream, result);
    int count = stream_wait_or_fail(L, call, result);
    if (result == EMSGSIZE) {
        reword_error(L, "%s: no delimiter within the limit of %s bytes (see stream:set_limit)",
                     call->method->kind.name, call->request.most);
    }
    return count;
}

static int wait_or_fail(lua_State *L, const struct lua_call *call, int result)
{
    return result == IO_WAIT ? IO_WAIT : fail(L, call, result);
}

/* A read that the buffer meets works even where no fiber may wait, so call_begin comes later. */
static ALWAYS_INLINE struct lua_call begin(lua_State *L, struct lua_stream *stream,
                                           const struct io_method *method, nanos timeout,
                                           int (*step)(lua_State *, struct lua_call *))
{
    if (unlikely(stream->is_copying))
        vm_check_can_switch(L, runtime_of(L));
    return (struct lua_call){
        .core = {.self = stream->runtime->scheduler.current, .timeout = timeout},
        .method = method,
        .step = step,
        .stream = stream,
    };
}

static FLATTENED int read_step(lua_State *L, struct lua_call *call)
{
    int result = fulfil(L, call);
    if (result != 0)
        return wait_or_fail(L, call, result);
    return stream_push_input(L, call->stream, call->request.size, call->request.size);
}

static int method_read(lua_State *L)
{
    static const struct io_method method = IO_METHOD(
        "stream:read", "(size or delimiter or {chunk = x, delimiter = x} [, timeout])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    nanos timeout = stream_timeout(L, stream, 3, &method);
    struct lua_call call = begin(L, stream, &method, timeout, read_step);
    call.request = (struct request){.kind = REQUEST_DELIMITED, .most = stream->limit};
    int type = lua_type(L, 2);
    if (type == LUA_TSTRING) {
        check_delimiter(L, 2, &method);
        call.delimiters_at = 2;
        call.request.delimiter_count = 1;
    } else if (type == LUA_TTABLE) {
        read_options(L, &call);
    } else {
        call.request.kind = REQUEST_CHUNK;
        call.request.most = check_size(L, 2, &method, "size");
    }
    return call_run(L, &call);
}

static int read_exactly_step(lua_State *L, struct lua_call *call)
{
    int result = fulfil(L, call);
    size_t size = call->request.size;
    if (result != 0)
        return wait_or_fail(L, call, result);
    if (size == call->request.most)
        return stream_push_input(L, call->stream, size, size);
    call->stream->failure = ENODATA;
    lua_pushnil(L);
    error_push(L, call->stream->runtime, "EndOfStream", "");
    reword_error(L, "%s: the stream ended after %s bytes", call->method->kind.name, size);
    stream_note_arrival(L, call->stream);
    return 2;
}

static int method_read_exactly(lua_State *L)
{
    static const struct io_method method =
        IO_METHOD("stream:read_exactly", "(size [, timeout])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    size_t size = check_size(L, 2, &method, "size");
    nanos timeout = stream_timeout(L, stream, 3, &method);
    struct lua_call call = begin(L, stream, &method, timeout, read_exactly_step);
    call.request = (struct request){.kind = REQUEST_CHUNK, .most = size};
    return call_run(L, &call);
}

static int method_sysread(lua_State *L)
{
    static const struct io_method method = IO_METHOD("stream:sysread", "([size])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    struct lua_call call = begin(L, stream, &method, 0, read_step);
    call.request = (struct request){
        .kind = REQUEST_ANY,
        .most = lua_isnoneornil(L, 2) ? DEFAULT_SYSREAD : check_size(L, 2, &method, "size"),
    };
    int result = fulfil(L, &call);
    if (result == 0)
        return stream_push_input(L, stream, call.request.size, call.request.size);
    return call.core.status == WAIT_TIMED_OUT ? stream_return(L, stream, &method, EAGAIN)
                                              : fail(L, &call, result);
}

static int method_read_some(lua_State *L)
{
    static const struct io_method method =
        IO_METHOD("stream:read_some", "([size [, timeout]])", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    size_t size = lua_isnoneornil(L, 2) ? UNLIMITED : check_positive_size(L, &method);
    nanos timeout = stream_timeout(L, stream, 3, &method);
    struct lua_call call = begin(L, stream, &method, timeout, read_step);
    call.request = (struct request){.kind = REQUEST_ANY, .most = size};
    return call_run(L, &call);
}

static const struct io_method lines = IO_METHOD("stream:lines", "([timeout])", EV_READ);

/* For a line of `size` bytes at the front of the buffer. */
static size_t size_without_end(const struct lua_stream *stream, size_t size)
{
    const char *bytes = buffer_bytes(&stream->core.input);
    return bytes[size - 1] != '\n' ? size : size - (size > 1 && bytes[size - 2] == '\r' ? 2 : 1);
}

static int push_line(lua_State *L, struct lua_stream *stream, size_t size)
{
    return stream_push_input(L, stream, size, size_without_end(stream, size));
}

static const char byte_order_mark[] = {'\xEF', '\xBB', '\xBF'};

/* Returns how many bytes it has taken of a line of `size`. Any line of a follower may be the first
 * of a file. */
static size_t skip_byte_order_mark(struct lua_stream *stream, size_t size)
{
    struct buffer *input = &stream->core.input;
    if (size < sizeof(byte_order_mark) || (input->taken > 0 && !stream->is_supplied) ||
        memcmp(buffer_bytes(input), byte_order_mark, sizeof(byte_order_mark)) != 0)
        return 0;
    buffer_take(input, sizeof(byte_order_mark));
    return sizeof(byte_order_mark);
}

static int line_step(lua_State *L, struct lua_call *call)
{
    struct lua_stream *stream = call->stream;
    bool was_closed = stream->core.descriptor.fd < 0 && !call->core.has_waited;
    int result = was_closed ? 0 : fulfil(L, call);
    if (result != 0) {
        if (wait_or_fail(L, call, result) == IO_WAIT)
            return IO_WAIT;
        if (stream->core.descriptor.fd >= 0)
            error_raise_top(L, stream->runtime);
    }
    size_t size = result == 0 ? call->request.size : 0;
    size -= skip_byte_order_mark(stream, size);
    if (size == 0) {
        lua_pushnil(L);
        return 1;
    }
    return push_line(L, stream, size);
}

/* The size of the next line if it can be had without a call, or else 0. The search is short, as a
 * call that follows repeats it. */
static size_t find_plain_line(struct lua_stream *stream)
{
    enum { LONGEST = 4096 };
    const struct buffer *input = &stream->core.input;
    if (unlikely(stream->is_copying || scheduler_turn_may_be_long(&stream->runtime->scheduler)))
        return 0;
    size_t most = stream->limit < LONGEST ? stream->limit : LONGEST;
    const char *bytes = buffer_bytes(input);
    const char *end = memchr(bytes, '\n', buffer_size(input) < most ? buffer_size(input) : most);
    if (unlikely(end == NULL || stream->core.descriptor.fd < 0 || *bytes == *byte_order_mark))
        return 0;
    stream->failure = 0;
    stream->core.is_short = false;
    return (size_t)(end - bytes) + 1;
}

/* What compiled_lines.lua calls through the FFI. `size` is 0 if it must call next_line instead; if
 * not, it copies the first `kept` bytes and calls take_line. */
struct line_view {
    const char *bytes;
    int size;
    int kept;
};

static void view_line(struct lua_stream *stream, struct line_view *view)
{
    size_t size = find_plain_line(stream);
    view->size = (int)size;
    if (size == 0)
        return;
    view->bytes = buffer_bytes(&stream->core.input);
    view->kept = (int)size_without_end(stream, size);
    stream->is_copying = true;
}

static void take_line(struct lua_stream *stream, struct line_view *view)
{
    stream->is_copying = false;
    buffer_take(&stream->core.input, (size_t)view->size);
    stream_recount(stream);
}

/* read_line(stream, timeout) -> the next line, or nil */
static int read_line(lua_State *L)
{
    struct lua_stream *stream = stream_check(L, &lines);
    size_t size = find_plain_line(stream);
    if (size > 0)
        return push_line(L, stream, size);
    struct lua_call call =
        begin(L, stream, &lines, stream_timeout(L, stream, 2, &lines), line_step);
    call.request =
        (struct request){.kind = REQUEST_DELIMITED, .most = stream->limit, .delimiter_count = 1};
    return call_run(L, &call);
}

/* The iterator on Lua 5.4. Its upvalues are the runtime, the stream and the timeout. */
static int next_line(lua_State *L)
{
    struct lua_stream *stream = lua_touserdata(L, lua_upvalueindex(2));
    size_t size = find_plain_line(stream);
    if (likely(size > 0))
        return push_line(L, stream, size);
    lua_settop(L, 0);
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_pushvalue(L, lua_upvalueindex(3));
    return read_line(L);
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
    static const struct io_method method = IO_METHOD("stream:set_limit", "(size)", EV_READ);
    struct lua_stream *stream = stream_check_open(L, &method);
    stream->limit = check_positive_size(L, &method);
    return 0;
}

void stream_read_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"sysread", method_sysread},
        {"lines", method_lines},
        {"set_limit", method_set_limit},
        {NULL, NULL},
    };
    static const struct waiting_function waiting_methods[] = {
        {"read", method_read, .parameters = 3, .results = 2},
        {"read_exactly", method_read_exactly, .parameters = 3, .results = 2},
        {"read_some", method_read_some, .parameters = 3, .results = 2},
        {"read_line", read_line, .parameters = 2, .results = 1},
        {0},
    };
    runtime_set_functions(L, runtime, methods);
    driver_set_functions(L, runtime, waiting_methods);
    lua_pushlightuserdata(L, (void *)view_line);
    lua_setfield(L, -2, "view_line");
    lua_pushlightuserdata(L, (void *)take_line);
    lua_setfield(L, -2, "take_line");
}
