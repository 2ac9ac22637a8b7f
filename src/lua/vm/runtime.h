/* Everything that the module keeps for one Lua state. */
#pragma once

#include "core/scheduler.h"
#include "lua/standalone/interpreter.h"
#include "lua/standalone/script_end.h"
#include "lua/vm/vm.h"

struct handle;

/* A C stack and a Lua thread, which carry one fiber after another. */
struct carrier {
    struct fiber fiber;
    /* Where the fiber last suspended: `thread`, or a coroutine or resumable under it. */
    lua_State *suspended_in;
    /* NULL for the main fiber if the VM cannot tell. */
    lua_State *thread;
    struct handle *handle;
    /* Registry references that keep the two alive. */
    int thread_anchor;
    int handle_anchor;
    /* Whether the fiber's function and arguments wait on `thread` in one table, and how many. */
    int packed_count;
};

/* Lua values that C code needs at hand. */
enum kept {
    KEPT_MODULE,
    /* Name -> Lua function: the parts of the runtime that are written in Lua. */
    KEPT_CALLBACKS,
    KEPT_EMPTY_FUNCTION,
    KEPT_GLOBALS,
    KEPT_ERROR_METATABLE,
    KEPT_TRACEBACK_HANDLER,
    KEPT_RETHROW,
    KEPT_SERVE,
    KEPT_HANDLE_METATABLE,
    KEPT_HANDLES_BY_ID,
    KEPT_CHANNEL_METATABLE,
    KEPT_BUFFERED_CHANNEL_METATABLE,
    KEPT_RINGS,
    KEPT_COND_METATABLE,
    KEPT_LATCH_METATABLE,
    KEPT_LOOKUP_METATABLE,
    KEPT_STREAM_METATABLE,
    KEPT_CHILD_METATABLE,
    KEPT_PORT_METATABLE,
    KEPT_COUNT,
};

struct runtime {
    struct scheduler scheduler;
    struct carrier main;
    int kept[KEPT_COUNT];
    size_t max_fibers;
    bool close_discards_buffer;
    /* Set once lua_close has dropped the fibers; later finalizers can still call the module. */
    bool is_closed;
    /* Fibers up to this id are in KEPT_HANDLES_BY_ID. */
    uint64_t last_indexed_id;
    uint64_t random_state;
    struct interpreter interpreter;
    struct script_end script_end;
};

/* Pushes a new runtime, which lives until lua_close. */
struct runtime *runtime_new(lua_State *L);

/* Marks the runtime on top of the stack as the state's, once it is complete. */
void runtime_publish(lua_State *L);

/* The state's runtime, or NULL. Slower than runtime_of, but works anywhere. */
struct runtime *runtime_find(lua_State *L);

/* For functions that runtime_set_functions or runtime_push_function made. */
static inline struct runtime *runtime_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(1));
}

void runtime_push_function(lua_State *L, struct runtime *runtime, lua_CFunction function);

/* Adds functions to the table on top of the stack. */
void runtime_set_functions(lua_State *L, struct runtime *runtime, const luaL_Reg *functions);

/* Pushes a metatable with `metamethods`, whose __index is a table of `methods`. */
void runtime_push_class(lua_State *L, struct runtime *runtime, const char *name,
                        const luaL_Reg *methods, const luaL_Reg *metamethods);

/* Pops a value and keeps it. */
void runtime_keep(lua_State *L, struct runtime *runtime, enum kept name);

static inline void runtime_push(lua_State *L, const struct runtime *runtime, enum kept name)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, runtime->kept[name]);
}

void runtime_push_callback(lua_State *L, const struct runtime *runtime, const char *name);

/* Pushes an empty table with the given __mode. */
void push_weak_table(lua_State *L, const char *mode);

static inline struct carrier *carrier_of(struct fiber *fiber)
{
    return container_of(fiber, struct carrier, fiber);
}

static inline struct carrier *runtime_current(const struct runtime *runtime)
{
    return carrier_of(runtime->scheduler.current);
}

static inline bool runtime_is_in_main(const struct runtime *runtime)
{
    return runtime->scheduler.current == &runtime->main.fiber;
}
