/* The C API's fibers, channels and conds. Each call is the Lua one, so their rules cannot differ.
 */
#include <string.h>

#include "io/foreign_fd.h"
#include "lua/capi/capi.h"
#include "lua/fiber/cond.h"
#include "lua/vm/errors.h"

static void push_function(lua_State *L, const struct capi_request *request, const char *name)
{
    runtime_push(L, request->runtime, KEPT_MODULE);
    lua_getfield(L, -1, name);
    lua_remove(L, -2);
}

int capi_is_cancelled(lua_State *L)
{
    struct fiber *self = capi_runtime(L)->scheduler.current;
    runtime_check_cancellation(runtime_of_fiber(self));
    return fiber_cancellation(self) != 0;
}

static int sleep_body(lua_State *L, struct capi_request *request)
{
    push_function(L, request, "sleep");
    lua_pushnumber(L, request->timeout == FIBER_FOREVER ? nanos_to_seconds(LONGEST_TIMEOUT)
                                                        : request->timeout);
    lua_call(L, 1, 0);
    return 0;
}

int capi_sleep(lua_State *L, double seconds)
{
    return capi_run(L, &(struct capi_request){sleep_body, .timeout = seconds});
}

struct descriptor_wait {
    int fd;
    int events;
};

static int wait_fd_body(lua_State *L, struct capi_request *request)
{
    static const char *const modes[] = {"", "r", "w", "rw"};
    struct descriptor_wait *wait = request->detail;
    int wanted = wait->events;
    wait->events = 0;
    push_function(L, request, "wait_fd");
    lua_pushinteger(L, wait->fd < 0 ? -1 : wait->fd);
    lua_pushstring(L, modes[wanted & (FIBER_READABLE | FIBER_WRITABLE)]);
    capi_push_timeout(L, request);
    lua_call(L, 3, 2);
    const char *ready = lua_tostring(L, 1);
    if (ready != NULL) {
        wait->events =
            (strchr(ready, 'r') ? FIBER_READABLE : 0) | (strchr(ready, 'w') ? FIBER_WRITABLE : 0);
        return 0;
    }
    lua_getfield(L, 2, "type");
    request->status = strcmp(lua_tostring(L, -1), "TimedOut") == 0 ? FIBER_TIMED_OUT : FIBER_CLOSED;
    return 0;
}

int capi_wait_fd(lua_State *L, int fd, int *events, double timeout)
{
    struct descriptor_wait wait = {fd, *events};
    int status =
        capi_run(L, &(struct capi_request){wait_fd_body, .timeout = timeout, .detail = &wait});
    *events = wait.events;
    return status;
}

/* Calls the function that `detail` names. */
static int call_body(lua_State *L, struct capi_request *request)
{
    push_function(L, request, request->detail);
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

static int call_with_function(lua_State *L, char *name, int argument_count)
{
    int taken = argument_count >= 0 && argument_count < lua_gettop(L) ? argument_count + 1 : 0;
    return capi_run(L, &(struct capi_request){call_body, .taken = taken, .detail = name});
}

int capi_spawn(lua_State *L, int argument_count)
{
    return call_with_function(L, "new", argument_count);
}

int capi_shield(lua_State *L, int argument_count)
{
    return call_with_function(L, "shield", argument_count);
}

double capi_time_left(lua_State *L)
{
    nanos left = cancel_time_left(capi_runtime(L)->scheduler.current);
    return left == FOREVER ? FIBER_FOREVER : nanos_to_seconds(left);
}

void capi_fd_closing(lua_State *L, int fd)
{
    if (fd >= 0)
        foreign_fd_note_closing(&capi_runtime(L)->loop, fd);
}

int capi_channel_new(lua_State *L, unsigned capacity)
{
    lua_pushnumber(L, capacity);
    return capi_run(L, &(struct capi_request){call_body, .taken = 1, .detail = "channel"});
}

int capi_cond_new(lua_State *L)
{
    return capi_run(L, &(struct capi_request){call_body, .detail = "cond"});
}

/* A select of the one case that `detail` names: unlike ch:get, it tells a nil message, a timeout
 * and a closed channel apart. */
static int transfer_body(lua_State *L, struct capi_request *request)
{
    lua_settop(L, 2);
    push_function(L, request, "select");
    lua_createtable(L, 1, 0);
    lua_createtable(L, 0, 2);
    lua_pushvalue(L, 1);
    lua_setfield(L, -2, request->detail);
    lua_pushvalue(L, 2);
    lua_setfield(L, -2, "value");
    lua_rawseti(L, -2, 1);
    capi_push_timeout(L, request);
    lua_call(L, 2, 3);
    if (!lua_toboolean(L, -2))
        request->status = lua_isnil(L, -3) ? FIBER_TIMED_OUT : FIBER_CLOSED;
    return request->status == FIBER_OK && request->taken == 0;
}

int capi_channel_put(lua_State *L, int index, double timeout)
{
    return capi_run(L, &(struct capi_request){transfer_body, index, 1, timeout, .detail = "put"});
}

int capi_channel_get(lua_State *L, int index, double timeout)
{
    return capi_run(L, &(struct capi_request){transfer_body, index, 0, timeout, .detail = "get"});
}

static int cond_wait_body(lua_State *L, struct capi_request *request)
{
    if (cond_waiters(L, 1) == NULL)
        error_raise_misuse(L, request->runtime, "fiber.h: cond_wait needs a cond");
    lua_getfield(L, 1, "wait");
    lua_insert(L, 1);
    capi_push_timeout(L, request);
    lua_call(L, 2, 1);
    request->status = lua_toboolean(L, 1) ? FIBER_OK : FIBER_TIMED_OUT;
    return 0;
}

int capi_cond_wait(lua_State *L, int index, double timeout)
{
    return capi_run(L, &(struct capi_request){cond_wait_body, index, .timeout = timeout});
}

struct fiber_cond *capi_to_cond(lua_State *L, int index)
{
    return (struct fiber_cond *)cond_waiters(L, index);
}

void capi_cond_signal(struct fiber_cond *cond)
{
    waitq_wake_one((struct waitq *)cond, WAIT_DONE);
}

void capi_cond_broadcast(struct fiber_cond *cond)
{
    waitq_wake_all((struct waitq *)cond, WAIT_DONE);
}
