#include "lua/fiber/cond.h"

#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"

const struct class_tag cond_tag = {sizeof(struct cond)};

static struct cond *check_self(lua_State *L, const struct usage *usage)
{
    struct cond *cond = object_test(L, 1, &cond_tag);
    if (cond == NULL)
        argument_fail_self(L, runtime_of(L), usage, "cond");
    return cond;
}

static int method_wait(lua_State *L)
{
    static const struct usage usage = {.text = "Usage: cond:wait([timeout])"};
    static const struct wait_kind kind = {"cond:wait", CANCEL_ANY | WAIT_WAKEUP, true};
    struct runtime *runtime = runtime_of(L);
    struct cond *cond = check_self(L, &usage);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    enum wait_status status = waiting_in(L, runtime, &cond->waiters, &kind, timeout);
    if (status != WAIT_DONE)
        waiting_check(L, runtime, &kind, status);
    lua_pushboolean(L, status == WAIT_DONE);
    return 1;
}

static int method_signal(lua_State *L)
{
    static const struct usage usage = {.text = "Usage: cond:signal()"};
    waitq_wake_one(&check_self(L, &usage)->waiters, WAIT_DONE);
    return 0;
}

static int method_broadcast(lua_State *L)
{
    static const struct usage usage = {.text = "Usage: cond:broadcast()"};
    waitq_wake_all(&check_self(L, &usage)->waiters, WAIT_DONE);
    return 0;
}

static int cond_to_string(lua_State *L)
{
    lua_pushliteral(L, "cond");
    return 1;
}

static int fiber_cond(lua_State *L)
{
    struct cond *cond = object_new(L, &cond_tag);
    waitq_create(&cond->waiters);
    runtime_push(L, runtime_of(L), KEPT_COND_METATABLE);
    lua_setmetatable(L, -2);
    return 1;
}

void cond_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"cond", fiber_cond}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"wait", method_wait},
        {"signal", method_signal},
        {"broadcast", method_broadcast},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__tostring", cond_to_string}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    runtime_push_class(L, runtime, "fiber.cond", methods, metamethods);
    runtime_keep(L, runtime, KEPT_COND_METATABLE);
}
