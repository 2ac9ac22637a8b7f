/* Raw facts about fibers, from which Lua code makes info, top, slices and reports. */
#include <string.h>

#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"

enum { MOST_FRAMES = 64 };

static void set_time(lua_State *L, const char *key, nanos time)
{
    if (time > LONGEST_TIMEOUT / 2)
        return;
    lua_pushnumber(L, nanos_to_seconds(time));
    lua_setfield(L, -2, key);
}

static void set_integer(lua_State *L, const char *key, uint64_t value)
{
    lua_pushinteger(L, (lua_Integer)value);
    lua_setfield(L, -2, key);
}

static void set_string(lua_State *L, const char *key, const char *value)
{
    lua_pushstring(L, value);
    lua_setfield(L, -2, key);
}

/* The fibers that are not gone: the live ones by id, then the unjoined ones. */
static int list_fibers(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int count = 0;
    lua_newtable(L);
    list_each (link, &runtime->scheduler.fibers) {
        const struct lua_fiber *fiber = lua_fiber_of(fiber_in_scheduler(link));
        if (fiber->handle->state != HANDLE_LIVE)
            continue;
        handle_push(L, fiber);
        lua_rawseti(L, -2, ++count);
    }
    runtime_push(L, runtime, KEPT_HANDLES_BY_ID);
    lua_pushnil(L);
    while (lua_next(L, -2)) {
        const struct handle *handle = lua_touserdata(L, -1);
        if (handle->state == HANDLE_UNJOINED)
            lua_rawseti(L, -4, ++count);
        else
            lua_pop(L, 1);
    }
    lua_pop(L, 1);
    return 1;
}

/* A fiber without a stack is given the size of the one that it would get. */
static void set_stack_usage(lua_State *L, const struct fiber *fiber)
{
    const struct call_stack *stack = fiber->stack;
    size_t size = fiber->scheduler->stacks.memory.stack_size;
    size_t used = 0;
    if (stack == &fiber->scheduler->main_stack) {
        size = 0;
    } else if (stack != NULL) {
        size = stack_size(&stack->stack);
        used = fiber == fiber->scheduler->current
                   ? (size_t)(stack->stack.top - (char *)__builtin_frame_address(0))
                   : context_depth(&stack->context, stack->stack.top);
    }
    set_integer(L, "stack_size", size);
    set_integer(L, "stack_used", used);
}

/* A wait that began in a test goes by the virtual clock, which is ahead of the real one. */
nanos inspect_time_waited(const struct fiber *fiber)
{
    nanos now = clock_coarse();
    return (fiber->suspended_at > now ? scheduler_now(fiber->scheduler) : now) -
           fiber->suspended_at;
}

/* inspect(f) -> facts, or nil for a fiber that has finished but is not joined */
static int inspect(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check_present(L, runtime, 1);
    if (handle->state != HANDLE_LIVE) {
        lua_pushnil(L);
        return 1;
    }
    struct fiber *fiber = &handle->fiber->fiber;
    lua_createtable(L, 0, 10);
    set_integer(L, "switches", fiber->switches);
    set_stack_usage(L, fiber);
    lua_pushboolean(L, fiber_is_daemon(fiber));
    lua_setfield(L, -2, "is_daemon");
    lua_pushboolean(L, fiber_is_dismissed(fiber) || fiber->root.is_shielded);
    lua_setfield(L, -2, "is_dismissed");
    if (fiber->starter_id != 0)
        set_integer(L, "starter_id", fiber->starter_id);
    if (fiber->wait.kind != NULL) {
        set_string(L, "waits_for", wait_name(&fiber->wait));
        set_time(L, "waited", inspect_time_waited(fiber));
    }
    set_time(L, "timeout", timer_left(&runtime->scheduler.timers, &fiber->wait.timeout));
    set_time(L, "deadline", cancel_time_left(fiber));
    return 1;
}

/* Moves the value on top of `thread` into the table on top of `L`. */
static void move_to_field(lua_State *L, lua_State *thread, const char *key)
{
    lua_xmove(thread, L, 1);
    lua_setfield(L, -2, key);
}

/* What a dump needs in order to say what a C function, or one of our own, is working on. */
static void set_arguments(lua_State *L, lua_State *thread, lua_Debug *frame)
{
    if (lua_getlocal(thread, frame, 1) != NULL)
        move_to_field(L, thread, "first");
    if (lua_getlocal(thread, frame, 2) != NULL)
        move_to_field(L, thread, "second");
}

/* A wrapper and the C function that it is calling are shown as that one C function. */
static void append_frames(lua_State *L, lua_State *thread, int level)
{
    int count = (int)lua_rawlen(L, -1);
    bool follows_c = false;
    lua_Debug frame;
    for (; count < MOST_FRAMES && lua_getstack(thread, level, &frame); level++) {
        lua_getinfo(thread, "Sln", &frame);
        bool is_wrapper = strcmp(frame.source, VM_WRAPPER_SOURCE) == 0;
        count -= is_wrapper && follows_c;
        follows_c = frame.what[0] == 'C';
        lua_createtable(L, 0, 8);
        set_string(L, "source", frame.source[0] == '@' ? frame.source : NULL);
        set_string(L, "file", is_wrapper ? "[C]" : frame.short_src);
        set_string(L, "name", frame.name);
        if (frame.currentline > 0 && !is_wrapper && lua_checkstack(thread, 1)) {
            set_integer(L, "line", (uint64_t)frame.currentline);
            lua_getinfo(thread, "f", &frame);
            move_to_field(L, thread, "func");
        }
        bool is_ours = runtime_owns_frame(runtime_of(L), &frame);
        if ((is_ours || follows_c) && lua_checkstack(thread, 1))
            set_arguments(L, thread, &frame);
        lua_pushboolean(L, is_ours);
        lua_setfield(L, -2, "is_ours");
        lua_rawseti(L, -2, ++count);
    }
}

/* frames(f [, is_polling]) -> the innermost frames of its Lua stack */
static int list_frames(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check(L, runtime, 1);
    bool is_polling = lua_toboolean(L, 2);
    lua_newtable(L);
    if (handle->state != HANDLE_LIVE)
        return 1;
    const struct lua_fiber *fiber = handle->fiber;
    bool is_running = fiber == runtime_current(runtime) && !is_polling;
    lua_State *innermost = is_running ? L : fiber->suspended_in;
    append_frames(L, innermost, is_running ? 1 : 0);
    if (fiber->thread != NULL && fiber->thread != innermost)
        append_frames(L, fiber->thread, 0);
    return 1;
}

/* global_name(fn) -> the name of a global that is this function, or nothing */
static int find_global_name(lua_State *L)
{
    lua_settop(L, 1);
    runtime_push(L, runtime_of(L), KEPT_GLOBALS);
    for (lua_pushnil(L); lua_next(L, 2); lua_pop(L, 1)) {
        if (lua_rawequal(L, 1, -1) && lua_type(L, -2) == LUA_TSTRING) {
            lua_pop(L, 1);
            return 1;
        }
    }
    return 0;
}

/* turn() -> the running fiber, a number that differs for each of its turns, and the turn's age */
static int describe_turn(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct scheduler *scheduler = &runtime->scheduler;
    handle_push(L, runtime_current(runtime));
    lua_pushinteger(L, (lua_Integer)scheduler->current->switches);
    lua_pushnumber(L, nanos_to_seconds(clock_coarse() - scheduler->turn_started_at));
    return 3;
}

static int get_stats(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    lua_createtable(L, 0, 4);
    set_integer(L, "fibers", scheduler->fiber_count + 1);
    set_integer(L, "ready", scheduler->ready_count);
    set_integer(L, "switches", scheduler->switches);
    lua_pushnumber(L, nanos_to_seconds(timers_lag(&scheduler->timers, scheduler_now(scheduler))));
    lua_setfield(L, -2, "lag");
    return 1;
}

void inspect_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"fibers", list_fibers},
        {"facts", inspect},
        {"frames", list_frames},
        {"global_name", find_global_name},
        {"turn", describe_turn},
        {"stats", get_stats},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
