/* Running a call of I/O on behalf of Lua code. This is the only place where one waits. */
#pragma once

#include "io/foreign_fd.h"
#include "io/stream.h"
#include "lua/vm/arguments.h"
#include "lua/wait/driver.h"

/* Constant: one for each function. */
struct io_method {
    struct usage usage;
    union {
        struct waiting_call waiting;
        struct wait_kind kind;
    };
    /* What its stream must be for: EV_READ, EV_WRITE or 0. */
    int direction;
};

/* The driver's step for all of them. Its state is the `struct lua_call`. */
int call_step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status);

#define IO_METHOD(method, arguments, needs) \
    { \
        .usage.text = method arguments, \
        .waiting = {.kind = {.name = (method), .ended_by = CANCEL_ANY}, .step = call_step}, \
        .direction = (needs) \
    }

/* It moves to the fiber's driver_memory at the first wait, so nothing may point into it. */
struct lua_call {
    struct io_call core;
    const struct io_method *method;
    /* Runs a step, and returns IO_WAIT with the Lua stack as it found it; or else ends as a
     * lua_CFunction does. It must not raise while the step holds something. */
    int (*step)(lua_State *, struct lua_call *);
    /* What the call is on. The Lua stack keeps it alive. */
    union {
        struct lua_stream *stream;
        void *object;
    };
    union {
        struct {
            struct request request;
            /* Where on the Lua stack the first delimiter is. */
            int delimiters_at;
        };
        struct stream_write write;
        struct fd_query query;
    };
};

/* Raises if the call might wait where no fiber may. Else returns a call that is not yet begun. */
struct io_call call_begin(lua_State *L, struct runtime *runtime, nanos timeout);

/* Runs the steps, and waits between them. A lua_CFunction ends with `return call_run(...)`,
 * and is registered as a `struct waiting_function`. */
int call_run(lua_State *L, struct lua_call *call);

/* For a step that has failed: raises for a cancellation, or else pushes nil and the error, and
 * returns 2. */
int call_fail(lua_State *L, const struct lua_call *call, int failure);

/* For a call that never waits: pushes nil and a SystemError, and returns 2. */
int call_return_failure(lua_State *L, struct runtime *runtime, const char *operation, int failure);

static inline struct runtime *call_runtime(const struct lua_call *call)
{
    return container_of(call->core.self->scheduler, struct runtime, scheduler);
}
