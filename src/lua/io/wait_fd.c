/* fiber.wait_fd */
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "core/fd.h"
#include "lua/fiber/waiting.h"
#include "lua/io/parts.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"

static const struct usage usage = {.text = "fiber.wait_fd(fd, mode [, timeout])"};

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
        argument_fail(L, runtime, &usage, "fd must be a descriptor or have a getfd method, got %s",
                      argument_describe(L, 1));
    }
    return (int)fd;
}

static int check_mode(lua_State *L, struct runtime *runtime)
{
    const char *mode = lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
    int events = (strpbrk(mode, "rR") ? EV_READ : 0) | (strpbrk(mode, "wW") ? EV_WRITE : 0);
    if (events == 0 || mode[strspn(mode, "rRwW")] != '\0') {
        argument_fail(L, runtime, &usage, "mode must be 'r', 'w' or 'rw', got %s",
                      argument_describe(L, 2));
    }
    return events;
}

static int fiber_wait_fd(lua_State *L)
{
    static const struct wait_kind kind = {.name = "fiber.wait_fd", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    lua_settop(L, 3);
    int events = check_mode(L, runtime);
    nanos timeout = argument_timeout(L, runtime, 3, &usage);
    int fd = check_descriptor(L, runtime);
    struct fiber *self = waiting_prepare(L, runtime);
    enum wait_status status = fd_wait_borrowed(self, &kind, fd, &events, timeout);
    int failure = errno;
    waiting_resync(L, runtime);
    if (status == WAIT_DONE) {
        lua_pushstring(L, events == EV_READ ? "r" : events == EV_WRITE ? "w" : "rw");
        return 1;
    }
    waiting_check(L, runtime, &kind, status);
    lua_pushnil(L);
    if (status == WAIT_TIMED_OUT)
        error_push_timed_out(L, runtime);
    else
        error_push_system(L, runtime, kind.name, failure);
    return 2;
}

void wait_fd_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, fiber_wait_fd);
    lua_setfield(L, -2, "wait_fd");
}
