/* The parts of fiber.core for fibers and their primitives.
 * Each adds its functions to the table on top of the stack. */
#pragma once

#include "lua/wait/waitable.h"

void primitives_open(lua_State *L, struct runtime *runtime);
void json_shape_open(lua_State *L, struct runtime *runtime);
void stray_yield_open(lua_State *L, struct runtime *runtime);
void hook_following_open(lua_State *L, struct runtime *runtime);
void reentry_open(lua_State *L, struct runtime *runtime);
void life_open(lua_State *L, struct runtime *runtime);
void abandon_open(lua_State *L, struct runtime *runtime);
void start_open(lua_State *L, struct runtime *runtime);
void handle_open(lua_State *L, struct runtime *runtime);
void join_open(lua_State *L, struct runtime *runtime);
void time_open(lua_State *L, struct runtime *runtime);
void channel_open(lua_State *L, struct runtime *runtime);
void ring_access_open(lua_State *L, struct runtime *runtime);
void cond_open(lua_State *L, struct runtime *runtime);
void event_open(lua_State *L, struct runtime *runtime);
void cancel_open(lua_State *L, struct runtime *runtime);
void region_open(lua_State *L, struct runtime *runtime);
void cancel_scope_open(lua_State *L, struct runtime *runtime);
void context_open(lua_State *L, struct runtime *runtime);
void side_stack_open(lua_State *L, struct runtime *runtime);
void step_open(lua_State *L, struct runtime *runtime);
void run_open(lua_State *L, struct runtime *runtime);
void inspect_open(lua_State *L, struct runtime *runtime);
void settings_open(lua_State *L, struct runtime *runtime);

/* How long a parked fiber has waited. */
nanos inspect_time_waited(const struct fiber *fiber);

/* Makes the coroutine library fit for stacks on demand, once. */
void coroutines_wrap(lua_State *L, struct runtime *runtime);

/* For a state whose owner does not mind that: makes stacks on demand the default. */
void settings_prefer_stacks_on_demand(lua_State *L, struct runtime *runtime);

static inline void fiber_parts_open(lua_State *L, struct runtime *runtime)
{
    primitives_open(L, runtime);
    json_shape_open(L, runtime);
    stray_yield_open(L, runtime);
    driver_open(L, runtime);
    hook_following_open(L, runtime);
    reentry_open(L, runtime);
    life_open(L, runtime);
    abandon_open(L, runtime);
    start_open(L, runtime);
    handle_open(L, runtime);
    join_open(L, runtime);
    time_open(L, runtime);
    select_open(L, runtime);
    channel_open(L, runtime);
    ring_access_open(L, runtime);
    cond_open(L, runtime);
    event_open(L, runtime);
    cancel_open(L, runtime);
    region_open(L, runtime);
    cancel_scope_open(L, runtime);
    context_open(L, runtime);
}
