/* A Lua fiber's life: started, run on its thread, finished, and kept as a spare. */
#pragma once

#include "lua/vm/runtime.h"

extern const struct scheduler_host life_host;

/* The __gc of a runtime: drops all fibers where they stand. */
int life_close(lua_State *L);

/* Begins a fiber for the function at index 1 and the arguments above it, and pushes its handle. The
 * caller then schedules it. `usage` is for messages. */
struct fiber *life_begin(lua_State *L, struct runtime *runtime, const char *usage);

/* For a fiber's first turn: puts its call on its thread, and returns the count of arguments. */
int life_lay_out_call(struct runtime *runtime, struct lua_fiber *self);

/* Makes a fiber's own coroutine.yield raise. Returns as lua_resume. */
int stray_yield_refuse(struct runtime *runtime, struct lua_fiber *self);

/* Sets the hook that unwinds an abandoned fiber, and names it on stderr. */
void abandon_begin(struct fiber *fiber, const struct wait_kind *kind);
void abandon_end(struct runtime *runtime);
