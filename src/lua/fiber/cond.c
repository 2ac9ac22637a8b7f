/* A condition variable is a bare queue of waiters. */
#include "lua/fiber/cond.h"

#include "lua/fiber/parts.h"
#include "lua/vm/arguments.h"
#include "lua/wait/waitable.h"

struct cond {
    const struct class_tag *tag;
    struct waitq waiters;
};

static const struct class_tag cond_tag = {sizeof(struct cond)};

static void *test(lua_State *L, int index)
{
    return object_test(L, index, &cond_tag);
}

struct waitq *cond_waiters(lua_State *L, int index)
{
    struct cond *cond = test(L, index);
    return cond != NULL ? &cond->waiters : NULL;
}

/* A signal that found no waiter is not remembered. */
static bool is_ready(const void *object)
{
    (void)object;
    return false;
}

static enum attempt try_now(lua_State *L, void *object, int index, int offer)
{
    (void)L, (void)object, (void)index, (void)offer;
    return ATTEMPT_MUST_WAIT;
}

static void enqueue(void *object, struct fiber *self, struct waiter *waiter)
{
    waitq_add(&((struct cond *)object)->waiters, self, waiter);
}

static const struct waitable signalling = {
    .key = "wait",
    .noun = "cond",
    .test = test,
    .is_ready = is_ready,
    .try_now = try_now,
    .enqueue = enqueue,
    .finish = waitable_finish_plainly,
};

SINGLE_WAIT(cond_wait, true, &signalling, single_wait_push_flag, "cond:wait",
            CANCEL_ANY | WAIT_WAKEUP, true);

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
    struct runtime *runtime = runtime_of(L);
    struct cond *cond = check_self(L, &usage);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    /* As in Tarantool, it suspends even with timeout 0. */
    return driver_run(L, runtime, &cond_wait.call, cond, timeout);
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
    object_set_class(L, &cond_tag);
    return 1;
}

void cond_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"cond", fiber_cond}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"signal", method_signal},
        {"broadcast", method_broadcast},
        {NULL, NULL},
    };
    static const struct waiting_function waits[] = {
        {"wait", method_wait, .parameters = 2, .results = 1, .is_simple = true}, {0}};
    static const luaL_Reg metamethods[] = {{"__tostring", cond_to_string}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    object_define_class(L, runtime, &cond_tag, "fiber.cond", methods, metamethods);
    driver_add_methods(L, runtime, waits);
    lua_pop(L, 1);
    select_add_waitable(L, runtime, &signalling);
}
