/* Protected calls that keep the traceback beside the error, so that the value itself is never
 * changed, and a way to raise the two again. */
#pragma once

#include "lua/vm/runtime.h"

/* A call of a Lua function between a set-up and a clean-up, such as fiber.with_timeout. It leaves
 * no C frame below a wait of the function, yet no coroutine can yield through it. */
struct bracket {
    /* Called with the arguments. Leaves a value of its choice at index 1, the function at 2, and
     * the function's arguments above. Nothing raises between its return and the call. */
    void (*enter)(lua_State *L, struct runtime *runtime);
    /* Called with that value at index 1. Above it are true and the results; or false, the error and
     * its traceback or nil. Returns as a C function does. */
    int (*leave)(lua_State *L, struct runtime *runtime, bool has_succeeded);
};

/* Pushes the function that makes the bracketed call. Each VM has its own. */
void protect_push_bracketed(lua_State *L, struct runtime *runtime, const struct bracket *bracket);

/* Pushes the function at the bottom of a fiber's thread, which is safe to yield through. It is
 * as xpcall, but on Lua 5.4 the handler comes first. */
void protect_push_body(lua_State *L);

#ifdef VM_LUAJIT
/* Pushes what xpcall must call in place of a function with that many arguments. It takes both. */
void protect_push_caller(lua_State *L, struct runtime *runtime, int argument_count);
void protect_open_vm(lua_State *L, struct runtime *runtime);
#endif

/* Raises unless the value at `index` is a function and the stacks have room to call it. */
void protect_check_callable(lua_State *L, struct runtime *runtime, int index, const char *caller);

/* Pushes the traceback that KEPT_TRACEBACK_HANDLER has left, or nil, and forgets it. Never raises.
 */
void protect_take_traceback(lua_State *L, struct lua_fiber *self);

/* For a bracket's `leave`: raises the error again. The next bracket out gets the same traceback. */
_Noreturn void protect_rethrow(lua_State *L, struct runtime *runtime);

/* A `leave` that returns or raises as the function did. */
int protect_pass_on(lua_State *L, struct runtime *runtime, bool has_succeeded);

/* For a message handler: pushes the traceback of the place where its error was first raised. */
void protect_push_traceback(lua_State *L);
