/* The stream object, and what the calls on it have in common. */
#pragma once

#include "io/stream.h"
#include "lua/vm/arguments.h"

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
    struct stream core;
};

/* A method or a function that takes a stream. */
struct stream_method {
    struct usage usage;
    struct wait_kind kind;
    /* What the stream must be for. */
    int direction;
};

#define STREAM_METHOD(method, arguments, needs) \
    { \
        .usage.text = method arguments, .kind = {.name = (method), .ended_by = CANCEL_ANY}, \
        .direction = (needs) \
    }

/* Pushes a closed stream, so that an error can leak no descriptor. descriptor_open opens it. */
struct lua_stream *stream_push(lua_State *L, struct runtime *runtime, int directions);

/* The stream at index 1, open or not. */
struct lua_stream *stream_check(lua_State *L, const struct stream_method *method);

struct lua_stream *stream_check_open(lua_State *L, const struct stream_method *method);

/* As argument_timeout, but a negative one counts as 0: Tarantool's users pass `deadline - now`. */
nanos stream_timeout(lua_State *L, const struct lua_stream *stream, int index,
                     const struct stream_method *method);

/* Raises if the call might wait where no fiber may. */
struct io_call stream_begin(lua_State *L, const struct lua_stream *stream,
                            const struct stream_method *method, nanos timeout);

/* Notes the outcome, and makes the Lua API safe to use again. Returns whether `failure` is 0; if
 * not, it raises for a cancellation, or else pushes nil and the error. */
bool stream_end(lua_State *L, struct lua_stream *stream, const struct io_call *call, int failure);

/* Returns true, or nil and an error, for a call that never waits. */
int stream_return(lua_State *L, struct lua_stream *stream, const struct stream_method *method,
                  int failure);

/* Consumes `size` bytes of the buffer, and pushes the first `kept` of them. Returns 1. */
int stream_push_input(lua_State *L, struct lua_stream *stream, size_t size, size_t kept);

/* Adds the methods of stream_read.c to the table on top of the stack. */
void stream_add_read_methods(lua_State *L, struct runtime *runtime);
