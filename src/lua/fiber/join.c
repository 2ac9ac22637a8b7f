/* Joinable fibers, and collecting their outcome. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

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
    return count + 1;
}

static int fiber_join(lua_State *L)
{
    static const struct usage usage = {.text = "fiber:join(timeout): bad arguments"};
    static const struct wait_kind kind = {
        .name = "fiber:join",
        .ended_by = CANCEL_SCOPE | CANCEL_DISMISSAL,
    };
    struct runtime *runtime = runtime_of(L);
    struct handle *handle = handle_check_present(L, runtime, 1);
    if (!handle->is_joinable)
        error_raise_hinted(L, runtime, "the fiber is not joinable",
                           "call f:set_joinable(true) first, or use fiber.async");
    if (handle->carrier == runtime_current(runtime))
        error_raise_misuse(L, runtime, "cannot join itself");
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    if (handle->state == HANDLE_UNJOINED)
        return take_outcome(L, handle);

    enum wait_status status =
        waiting_in(L, runtime, &handle->carrier->fiber.joiners, &kind, timeout);
    waiting_resync(L, runtime);
    if (handle->state == HANDLE_UNJOINED && status != WAIT_INTERRUPTED)
        return take_outcome(L, handle);
    waiting_check(L, runtime, &kind, status);
    if (handle->state == HANDLE_GONE && handle->is_joinable)
        error_raise_misuse(L, runtime, "the fiber is already joined by concurrent fiber:join()");
    if (handle->state == HANDLE_GONE)
        handle_raise_dead(L, runtime);
    lua_pushboolean(L, false);
    error_push_timed_out(L, runtime);
    return 2;
}

void join_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"set_joinable", fiber_set_joinable},
        {"join", fiber_join},
        {NULL, NULL},
    };
    handle_add_methods(L, runtime, methods);
}
