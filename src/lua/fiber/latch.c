#include "lua/fiber/latch.h"

#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

const struct class_tag latch_tag = {sizeof(struct latch)};

static const struct usage usage = {.text = "future:await([timeout])"};

static struct latch *check_self(lua_State *L)
{
    struct latch *latch = object_test(L, 1, &latch_tag);
    if (latch == NULL)
        argument_fail_self(L, runtime_of(L), &usage, "latch");
    return latch;
}

/* latch:wait([timeout]) -> whether it is open */
static int method_wait(lua_State *L)
{
    static const struct wait_kind kind = {.name = "future:await", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    struct latch *latch = check_self(L);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    enum wait_status status = WAIT_TIMED_OUT;
    if (!latch_is_open(latch) && timeout > 0) {
        if (latch->producer == runtime_current(runtime)->handle)
            error_raise_misuse(L, runtime, "future:await: a future cannot await itself");
        status = waiting_in(L, runtime, latch_queue(latch), &kind, timeout);
    }
    if (!latch_is_open(latch) || status == WAIT_INTERRUPTED)
        waiting_check(L, runtime, &kind, status);
    lua_pushboolean(L, latch_is_open(latch));
    return 1;
}

static int method_is_open(lua_State *L)
{
    lua_pushboolean(L, latch_is_open(check_self(L)));
    return 1;
}

/* latch:follow(f), before anyone waits. */
static int method_follow(lua_State *L)
{
    check_self(L)->producer = handle_check(L, runtime_of(L), 2);
    return 0;
}

static int method_open(lua_State *L)
{
    struct latch *latch = check_self(L);
    latch->was_opened = true;
    waitq_wake_all(&latch->waiters, WAIT_DONE);
    return 0;
}

static int new_latch(lua_State *L)
{
    struct latch *latch = object_new(L, &latch_tag);
    waitq_create(&latch->waiters);
    runtime_push(L, runtime_of(L), KEPT_LATCH_METATABLE);
    lua_setmetatable(L, -2);
    return 1;
}

void latch_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"latch", new_latch}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"wait", method_wait},
        {"is_open", method_is_open},
        {"follow", method_follow},
        {"open", method_open},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime_push_class(L, runtime, "fiber.latch", methods, NULL);
    runtime_keep(L, runtime, KEPT_LATCH_METATABLE);
}
