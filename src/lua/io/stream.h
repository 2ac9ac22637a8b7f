/* The stream object, and what the calls on it have in common. */
#pragma once

#include "lua/io/call.h"

/* The collector does not see the buffers, and would let dropped streams pile up. So it is made to
 * work for their growth. One for each Lua state. */
struct buffer_account {
    size_t held;
    /* What `held` was when the collector last heard of it, or less if it has shrunk since. */
    size_t told;
};

struct lua_stream {
    const struct class_tag *tag;
    struct runtime *runtime;
    /* EV_READ and EV_WRITE: what it is for. */
    int directions;
    /* The errno of the last call, or 0. */
    int failure;
    /* The most that a read up to a delimiter may return. */
    size_t limit;
    /* A Lua string is being made from the buffer. On LuaJIT finalizers run before the copy, and
     * must leave the buffer alone. */
    bool is_copying;
    /* Lua code supplies its input: see stream_supplied.c. */
    bool is_supplied;
    /* Of standard input: the memory of io.stdin, or NULL. */
    void *stdin_handle;
    struct buffer_account *account;
    /* This stream's part of `account->held`. */
    size_t counted;
    struct finalizer finalizer;
    struct stream core;
};

/* After the buffer may have changed. */
static inline void stream_recount(struct lua_stream *stream)
{
    stream->account->held += stream->core.input.capacity - stream->counted;
    stream->counted = stream->core.input.capacity;
}

/* May run finalizers. */
void stream_tell_collector(lua_State *L, struct buffer_account *account);

/* Pushes a closed stream, so that an error can leak no descriptor. descriptor_open opens it. */
struct lua_stream *stream_push(lua_State *L, struct runtime *runtime, int directions);

/* The stream at `index`, or NULL. Tarantool's socket is a table, with its stream under 0. */
struct lua_stream *stream_test(lua_State *L, int index);

/* The stream at index 1, open or not. */
struct lua_stream *stream_check(lua_State *L, const struct io_method *method);

struct lua_stream *stream_check_open(lua_State *L, const struct io_method *method);

/* As argument_timeout, but a negative one counts as 0: Tarantool's users pass `deadline - now`. */
nanos stream_timeout(lua_State *L, const struct lua_stream *stream, int index,
                     const struct io_method *method);

/* Raises if the call might wait where no fiber may. */
static inline struct lua_call stream_begin(lua_State *L, struct lua_stream *stream,
                                           const struct io_method *method, nanos timeout,
                                           int (*step)(lua_State *, struct lua_call *))
{
    return (struct lua_call){
        .core = call_begin(L, stream->runtime, timeout),
        .method = method,
        .step = step,
        .stream = stream,
    };
}

/* Tells the region of a call that has failed with that errno, or for 0 has met the end. */
void stream_mark_region(const struct lua_stream *stream, int failure);

/* Marks the error on top of the stack, if the peer may have acted on what was written. */
void stream_note_arrival(lua_State *L, const struct lua_stream *stream);

/* For a step that has given anything but 0: passes IO_WAIT on, or notes the failure and ends as
 * call_fail does. */
int stream_wait_or_fail(lua_State *L, const struct lua_call *call, int result);

/* The same for any result: 0 returns true. */
int stream_conclude(lua_State *L, const struct lua_call *call, int result);

/* Returns true, or nil and an error, for a call that never waits. */
int stream_return(lua_State *L, struct lua_stream *stream, const struct io_method *method,
                  int failure);

/* Consumes `size` bytes of the buffer, and pushes the first `kept` of them. Returns 1. */
int stream_push_input(lua_State *L, struct lua_stream *stream, size_t size, size_t kept);

/* What a read of a supplied stream fails with when its supplier has to be asked. */
enum { SUPPLIER_ALERT = ESTALE };

/* Asks the supplier of the stream at index 1. Returns true, having pushed its error, if it has one.
 */
bool stream_ask_supplier(lua_State *L);
