/* fiber.trace */
#include "lua/diagnose/trace_file.h"

#include <string.h>

#include "lua/diagnose/parts.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

#define CALL "fiber.trace(path, fn, ...)"
#define REGISTRY_KEY "fiber.trace"

static struct trace *find_trace(lua_State *L)
{
    lua_getfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    struct trace *trace = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return trace;
}

/* The path is at index 1. */
static _Noreturn void raise_for_file(lua_State *L, struct runtime *runtime, int failure)
{
    error_push_system(L, runtime, lua_pushfstring(L, "fiber.trace: %s", lua_tostring(L, 1)),
                      failure);
    error_raise_top(L, runtime);
}

static void enter(lua_State *L, struct runtime *runtime)
{
    if (lua_type(L, 1) != LUA_TSTRING || strlen(lua_tostring(L, 1)) != lua_rawlen(L, 1)) {
        error_raise_misuse(L, runtime, CALL ": path must be a string without a zero byte, got %s",
                           argument_describe(L, 1));
    }
    protect_check_callable(L, runtime, 2, CALL);
    struct trace *trace = find_trace(L);
    if (trace->scheduler == NULL)
        error_raise(L, runtime, "FiberError", "fiber.trace: the Lua state is closing");
    if (trace->file != NULL)
        error_raise_misuse(L, runtime, "fiber.trace: a trace is being written already");
    int failure = trace_begin(trace, lua_tostring(L, 1));
    if (failure != 0)
        raise_for_file(L, runtime, failure);
}

static int leave(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    int failure = trace_end(find_trace(L));
    if (failure != 0 && has_succeeded)
        raise_for_file(L, runtime, failure);
    return protect_pass_on(L, runtime, has_succeeded);
}

static int close_trace(lua_State *L)
{
    struct trace *trace = lua_touserdata(L, 1);
    trace_end(trace);
    list_remove(&trace->observer.in_scheduler);
    trace->scheduler = NULL;
    return 0;
}

void trace_open(lua_State *L, struct runtime *runtime)
{
    static const struct bracket bracket = {enter, leave};
    struct trace *trace = vm_new_userdata(L, sizeof(*trace));
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, REGISTRY_KEY);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, close_trace);
    lua_setfield(L, -2, "__gc");
    trace_create(trace, &runtime->scheduler);
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
    protect_push_bracketed(L, runtime, &bracket);
    lua_setfield(L, -2, "trace");
}
