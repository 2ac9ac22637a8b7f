/* Joinable fibers, and collecting their outcome. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"
#include "lua/wait/waitable.h"

static int fiber_set_joinable(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (lua_gettop(L) != 2) {
        error_raise_misuse(L, runtime,
                           "fiber.set_joinable(id, yesno): bad arguments: expected a fiber and a "
                           "flag (call a method with ':', not '.')");
    }
    struct handle *handle = handle_check_present(L, runtime, 1);
    if (handle->state != HANDLE_LIVE)
        handle_raise_dead(L, runtime);
    /* Allocated now, because the fiber's end must not fail. */
    handle_push_record(L, handle, 1);
    handle_index(L, runtime, 1);
    handle->is_joinable = lua_toboolean(L, 2);
    return 0;
}

static int take_outcome(lua_State *L, struct handle *handle)
{
    int count = handle->outcome_count;
    luaL_checkstack(L, count + 3, "too many results to join");
    vm_push_attached(L, 1);
    int record = lua_gettop(L);
    lua_pushboolean(L, !handle->has_failed);
    for (int i = 1; i <= count; i++) {
        lua_rawgeti(L, record, i);
        if (!lua_isnil(L, -1)) {
            lua_pushboolean(L, false);
            lua_rawseti(L, record, i);
        }
    }
    handle->state = HANDLE_GONE;
    if (handle->has_failed) {
        lua_getfield(L, record, "mark_seen");
        if (lua_isfunction(L, -1))
            lua_call(L, 0, 0);
        lua_settop(L, record + count + 1);
    }
    return count + 1;
}

static enum attempt try_join(lua_State *L, void *object, int index, int offer)
{
    (void)L, (void)index, (void)offer;
    enum handle_state state = ((const struct handle *)object)->state;
    return state == HANDLE_UNJOINED ? ATTEMPT_DONE
           : state == HANDLE_GONE   ? ATTEMPT_CLOSED
                                    : ATTEMPT_MUST_WAIT;
}

static void enqueue(void *object, struct fiber *self, struct waiter *waiter)
{
    waitq_add(&((struct handle *)object)->fiber->fiber.joiners, self, waiter);
}

/* All joiners wake, and the first to run gets the outcome. */
static enum attempt finish(lua_State *L, struct runtime *runtime, void *object, int index,
                           enum wait_status status)
{
    (void)runtime, (void)status;
    return try_join(L, object, index, 0);
}

static int push_results(lua_State *L, void *object, enum attempt attempt)
{
    struct runtime *runtime = runtime_of(L);
    struct handle *handle = object;
    if (attempt == ATTEMPT_DONE)
        return take_outcome(L, handle);
    if (attempt == ATTEMPT_CLOSED && handle->is_joinable)
        error_raise_misuse(L, runtime, "the fiber is already joined by concurrent fiber:join()");
    if (attempt == ATTEMPT_CLOSED)
        handle_raise_dead(L, runtime);
    lua_pushboolean(L, false);
    error_push_timed_out(L, runtime);
    return 2;
}

static const struct waitable ending = {.try_now = try_join, .enqueue = enqueue, .finish = finish};

SINGLE_WAIT(joining, false, &ending, push_results, "fiber:join", CANCEL_SCOPE | CANCEL_DISMISSAL,
            false);

static int fiber_join(lua_State *L)
{
    static const struct usage usage = {.text = "fiber:join(timeout): bad arguments"};
    struct runtime *runtime = runtime_of(L);
    struct handle *handle = handle_check_present(L, runtime, 1);
    if (!handle->is_joinable)
        error_raise_hinted(L, runtime, "the fiber is not joinable",
                           "call f:set_joinable(true) first, or use fiber.async");
    if (handle->fiber == runtime_current(runtime))
        error_raise_misuse(L, runtime, "cannot join itself");
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    /* As in Tarantool, it suspends even with timeout 0. */
    return driver_run(L, runtime, &joining.call, handle, timeout);
}

void join_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {{"set_joinable", fiber_set_joinable}, {NULL, NULL}};
    static const struct waiting_function waits[] = {
        {"join", fiber_join, .parameters = 2, .results = 3}, {0}};
    runtime_set_functions(L, runtime, methods);
    driver_set_functions(L, runtime, waits);
}
