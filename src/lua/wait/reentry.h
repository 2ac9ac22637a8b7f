/* Most bindings run their callbacks on one stored Lua thread. A fiber that waits inside such a
 * callback is using that thread: its frames stay there. If a second fiber's came on top, the
 * first would return from under them. So a thread has one user at a time, and none if it is
 * the main thread or another fiber's own. */
#pragma once

#include "lua/vm/runtime.h"

/* More threads than can be entered one from another. */
enum { LONGEST_CHAIN = 250 };

/* The thread that the innermost function of `thread` has entered, if it holds that in an argument
 * or an upvalue, as coroutine.resume and coroutine.wrap do. `likeliest` is preferred. */
lua_State *reentry_find_entered(lua_State *thread, lua_State *likeliest);

/* For a fiber that is about to wait in `L`: raises, or notes what it uses. */
void reentry_check(lua_State *L, struct runtime *runtime, struct lua_fiber *self);

/* Whether that would raise. */
bool reentry_is_unsafe(lua_State *L, struct runtime *runtime);

/* For a fiber that has left the callback. Never raises. */
void reentry_release(lua_State *L, struct runtime *runtime, struct lua_fiber *self);

static inline uintptr_t reentry_top_frame(lua_State *thread)
{
    lua_Debug frame;
    return thread != NULL && lua_getstack(thread, 0, &frame) ? (uintptr_t)frame.i_ci : 0;
}

/* As the main fiber suspends. A frame that is on its thread later is some other fiber's. */
static inline void reentry_note_main_frame(struct runtime *runtime)
{
    runtime->main_frame = reentry_top_frame(runtime->main.base);
}
