/* fiber.wait_fd */
#include <limits.h>
#include <string.h>

#include "lua/fiber/region.h"
#include "lua/io/call.h"
#include "lua/io/parts.h"

static const struct io_method method = IO_METHOD("fiber.wait_fd", "(fd, mode [, timeout])", 0);

static int check_descriptor(lua_State *L, struct runtime *runtime)
{
    if (lua_istable(L, 1) || luaL_getmetafield(L, 1, "__index")) {
        lua_getfield(L, 1, "getfd");
        if (lua_isfunction(L, -1)) {
            lua_pushvalue(L, 1);
            lua_call(L, 1, 1);
            lua_replace(L, 1);
        }
    }
    lua_Number fd = lua_tonumber(L, 1);
    /* LuaSocket's getfd gives -1 for a closed socket, which is a failure and no misuse. */
    if (lua_type(L, 1) != LUA_TNUMBER || !(fd >= -1 && fd <= INT_MAX) || fd != (int)fd) {
        argument_fail(L, runtime, &method.usage,
                      "fd must be a descriptor or have a getfd method, got %s",
                      argument_describe(L, 1));
    }
    return (int)fd;
}

static int check_mode(lua_State *L, struct runtime *runtime)
{
    const char *mode = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
    int events = (strpbrk(mode, "rR") ? EV_READ : 0) | (strpbrk(mode, "wW") ? EV_WRITE : 0);
    if (events == 0 || mode[strspn(mode, "rRwW")] != '\0') {
        argument_fail(L, runtime, &method.usage, "mode must be 'r', 'w' or 'rw', got %s",
                      argument_describe(L, 2));
    }
    return events;
}

static int step(lua_State *L, struct lua_call *call)
{
    int result = foreign_fd_await(&call->core, &call->query);
    /* What a driver gives up waiting to read is most likely a reply. */
    if (result > 0 && call->core.has_waited && (call->query.events & EV_READ))
        region_mark(call_runtime(call), MARK_CUT_SHORT);
    if (result != 0)
        return result == IO_WAIT ? IO_WAIT : call_fail(L, call, result);
    int events = call->query.ready;
    lua_pushstring(L, events == EV_READ ? "r" : events == EV_WRITE ? "w" : "rw");
    return 1;
}

static int fiber_wait_fd(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_call call = {.method = &method, .step = step};
    lua_settop(L, 3);
    call.query.events = check_mode(L, runtime);
    nanos timeout = argument_timeout(L, runtime, 3, &method.usage);
    call.query.fd = check_descriptor(L, runtime);
    call.core = call_begin(L, runtime, timeout);
    return call_run(L, &call);
}

void wait_fd_open(lua_State *L, struct runtime *runtime)
{
    static const struct waiting_function waits[] = {
        {"wait_fd", fiber_wait_fd, .parameters = 3, .results = 2}, {0}};
    driver_set_functions(L, runtime, waits);
}
