#include "lua/fiber/handle.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

enum { LONGEST_NAME = 255 };

static const struct class_tag handle_tag = {sizeof(struct handle)};

struct handle *handle_new(lua_State *L, struct runtime *runtime)
{
    struct handle *handle = object_new(L, &handle_tag);
    handle->state = HANDLE_GONE;
    runtime_push(L, runtime, KEPT_HANDLE_METATABLE);
    lua_setmetatable(L, -2);
    return handle;
}

void handle_bind(lua_State *L, struct handle *handle, struct lua_fiber *fiber)
{
    handle->fiber = fiber;
    handle->id = fiber->fiber.id;
    handle->state = HANDLE_LIVE;
    fiber->handle = handle;
    lua_pushvalue(L, -1);
    lua_rawseti(L, LUA_REGISTRYINDEX, fiber->handle_anchor);
}

void handle_push(lua_State *L, const struct lua_fiber *fiber)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->handle_anchor);
}

void handle_push_record(lua_State *L, struct handle *handle, int index)
{
    if (!handle->has_record) {
        /* The placeholder keeps room for an error, which must be stored even without memory. */
        lua_createtable(L, 1, 0);
        lua_pushboolean(L, false);
        lua_rawseti(L, -2, 1);
        /* A finalizer may have made one meanwhile. */
        if (handle->has_record)
            lua_pop(L, 1);
        else
            vm_attach(L, index);
        handle->has_record = true;
    }
    vm_push_attached(L, index);
}

void handle_drop_storage(lua_State *L, const struct handle *handle)
{
    if (!handle->has_storage)
        return;
    vm_push_attached(L, -1);
    lua_getfield(L, -1, "storage");
    if (!lua_isnil(L, -1)) {
        lua_pushnil(L);
        lua_setfield(L, -3, "storage");
    }
    lua_pop(L, 2);
}

void handle_call_on_end(lua_State *L, const struct lua_fiber *self, bool has_failed)
{
    if (!self->handle->has_storage)
        return;
    vm_push_attached(L, -1);
    lua_getfield(L, -1, "on_end");
    if (lua_istable(L, -1)) {
        lua_pushnil(L);
        lua_setfield(L, -3, "on_end");
        for (int i = (int)lua_rawlen(L, -1); i >= 1; i--) {
            lua_rawgeti(L, -1, i);
            lua_pushboolean(L, has_failed || self->fiber.root.causes != 0);
            lua_call(L, 1, 0);
        }
    }
    lua_pop(L, 2);
}

void handle_index(lua_State *L, struct runtime *runtime, int index)
{
    const struct handle *handle = lua_touserdata(L, index);
    runtime_push(L, runtime, KEPT_HANDLES_BY_ID);
    lua_pushnumber(L, (lua_Number)handle->id);
    lua_pushvalue(L, index);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

/* Fibers are indexed when an id is first looked up, so programs that use none pay nothing. */
static void index_new_fibers(lua_State *L, struct runtime *runtime)
{
    struct list *fibers = &runtime->scheduler.fibers;
    for (struct list *link = fibers->prev; link != fibers; link = link->prev) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (fiber->id <= runtime->last_indexed_id)
            break;
        handle_push(L, lua_fiber_of(fiber));
        handle_index(L, runtime, lua_gettop(L));
        lua_pop(L, 1);
    }
    runtime->last_indexed_id = runtime->scheduler.next_id - 1;
}

/* Pushes the handle with the id at `index` and returns it, unless it is gone. */
static struct handle *push_by_id(lua_State *L, struct runtime *runtime, int index)
{
    index_new_fibers(L, runtime);
    runtime_push(L, runtime, KEPT_HANDLES_BY_ID);
    lua_pushnumber(L, lua_tonumber(L, index));
    lua_rawget(L, -2);
    lua_remove(L, -2);
    struct handle *handle = lua_touserdata(L, -1);
    return handle != NULL && handle->state != HANDLE_GONE ? handle : NULL;
}

void handle_raise_dead(lua_State *L, struct runtime *runtime)
{
    error_raise_hinted(
        L, runtime, "the fiber is dead",
        "it has ended; fiber.create runs a fiber at once, and fiber.new leaves time to set it up");
}

struct handle *handle_check(lua_State *L, struct runtime *runtime, int index)
{
    struct handle *handle = object_test(L, index, &handle_tag);
    if (handle == NULL) {
        error_raise_misuse(L, runtime, "expected fiber as %d argument, got %s%s", index,
                           argument_describe(L, index),
                           index == 1 ? " (call a method with ':', not '.')" : "");
    }
    return handle;
}

struct handle *handle_check_present(lua_State *L, struct runtime *runtime, int index)
{
    struct handle *handle = handle_check(L, runtime, index);
    if (handle->state == HANDLE_GONE)
        handle_raise_dead(L, runtime);
    return handle;
}

/* The handle at index 1, which is the caller's if there are no arguments. */
static struct handle *check_or_self(lua_State *L, struct runtime *runtime)
{
    if (lua_gettop(L) == 0)
        handle_push(L, runtime_current(runtime));
    return handle_check(L, runtime, 1);
}

static int fiber_self(lua_State *L)
{
    handle_push(L, runtime_current(runtime_of(L)));
    return 1;
}

static int fiber_id(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)check_or_self(L, runtime_of(L))->id);
    return 1;
}

static int fiber_find(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (lua_gettop(L) != 1)
        error_raise_misuse(L, runtime, "Usage: fiber.find(id)");
    if (push_by_id(L, runtime, 1) == NULL)
        lua_pushnil(L);
    return 1;
}

/* handle_of(id) -> f. As fiber.find, but raises if it is gone. */
static int handle_of(lua_State *L)
{
    if (push_by_id(L, runtime_of(L), 1) == NULL)
        handle_raise_dead(L, runtime_of(L));
    return 1;
}

static int fiber_status(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = check_or_self(L, runtime);
    if (handle->state != HANDLE_LIVE)
        lua_pushliteral(L, "dead");
    else if (handle->fiber == runtime_current(runtime))
        lua_pushliteral(L, "running");
    else
        lua_pushliteral(L, "suspended");
    return 1;
}

/* The handle is at index 1, the name at 2 and the options at 3. */
static void set_name(lua_State *L, struct runtime *runtime, struct handle *handle, int position)
{
    size_t length;
    const char *name = lua_tolstring(L, 2, &length);
    if (name == NULL) {
        error_raise_misuse(L, runtime, "expected string as %d argument, got %s", position,
                           argument_describe(L, 2));
    }
    if (length > LONGEST_NAME) {
        lua_settop(L, 3);
        if (lua_istable(L, 3))
            lua_getfield(L, 3, "truncate");
        if (!lua_istable(L, 3) || !lua_toboolean(L, -1))
            error_raise_misuse(L, runtime, "Fiber name is too long");
        length = LONGEST_NAME;
    }
    handle_push_record(L, handle, 1);
    lua_pushlstring(L, name, length);
    const char *kept = lua_tostring(L, -1);
    lua_setfield(L, -2, "name");
    if (handle->state == HANDLE_LIVE) {
        handle->fiber->fiber.name = kept;
        if (unlikely(runtime->scheduler.is_observed))
            scheduler_tell_observers(&runtime->scheduler, OBSERVED_RENAMING);
    }
}

static int fiber_name(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    bool has_handle = lua_type(L, 1) == LUA_TUSERDATA;
    if (!has_handle) {
        handle_push(L, runtime_current(runtime));
        lua_insert(L, 1);
    }
    struct handle *handle = handle_check(L, runtime, 1);
    if (handle->state == HANDLE_GONE && !handle->keeps_name)
        handle_raise_dead(L, runtime);
    if (lua_gettop(L) > 1) {
        set_name(L, runtime, handle, has_handle ? 2 : 1);
        return 0;
    }
    if (handle->has_record) {
        vm_push_attached(L, 1);
        lua_getfield(L, -1, "name");
    }
    if (lua_type(L, -1) != LUA_TSTRING)
        lua_pushliteral(L, "lua");
    return 1;
}

static int keep_name(lua_State *L)
{
    handle_check(L, runtime_of(L), 1)->keeps_name = true;
    return 0;
}

static int fiber_wakeup(lua_State *L)
{
    const struct handle *handle = handle_check_present(L, runtime_of(L), 1);
    if (handle->state == HANDLE_LIVE)
        wait_wakeup(&handle->fiber->fiber);
    return 0;
}

/* fiber.wakeup, which is called too often for a wrapper in Lua to look an id up. */
static int wakeup_taking_id(lua_State *L)
{
    if (lua_type(L, 1) == LUA_TNUMBER && handle_of(L))
        lua_replace(L, 1);
    return fiber_wakeup(L);
}

static int fiber_set_daemon_flag(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check_present(L, runtime, 1);
    if (!lua_isboolean(L, 2)) {
        error_raise_misuse(L, runtime, "fiber:set_daemon(flag): flag must be a boolean, got %s",
                           argument_describe(L, 2));
    }
    if (handle->state == HANDLE_LIVE)
        fiber_set_daemon(&handle->fiber->fiber, lua_toboolean(L, 2));
    return 0;
}

static int push_storage(lua_State *L, struct runtime *runtime)
{
    struct handle *handle = handle_check(L, runtime, 1);
    if (handle->state != HANDLE_LIVE)
        handle_raise_dead(L, runtime);
    handle_push_record(L, handle, 1);
    handle->has_storage = true;
    lua_getfield(L, -1, "storage");
    if (lua_isnil(L, -1)) {
        lua_newtable(L);
        /* A finalizer may have made one meanwhile. */
        lua_getfield(L, -3, "storage");
        if (lua_isnil(L, -1)) {
            lua_pushvalue(L, -2);
            lua_pushvalue(L, -1);
            lua_setfield(L, -6, "storage");
        }
    }
    return 1;
}

static int clear_storage(lua_State *L)
{
    const struct lua_fiber *self = runtime_current(runtime_of(L));
    handle_push(L, self);
    handle_call_on_end(L, self, false);
    handle_drop_storage(L, self->handle);
    return 0;
}

/* end_callbacks() -> the list of functions that the running fiber calls as it ends */
static int end_callbacks(lua_State *L)
{
    const struct lua_fiber *self = runtime_current(runtime_of(L));
    handle_push(L, self);
    handle_push_record(L, self->handle, lua_gettop(L));
    self->handle->has_storage = true;
    lua_getfield(L, -1, "on_end");
    if (lua_isnil(L, -1)) {
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_setfield(L, -4, "on_end");
    }
    return 1;
}

static int is_daemon(lua_State *L)
{
    if (lua_isnil(L, 1))
        lua_settop(L, 0);
    const struct handle *handle = check_or_self(L, runtime_of(L));
    lua_pushboolean(L, handle->state == HANDLE_LIVE && fiber_is_daemon(&handle->fiber->fiber));
    return 1;
}

/* The second upvalue is the table of methods. */
static int index_handle(lua_State *L)
{
    lua_settop(L, 2);
    lua_pushvalue(L, 2);
    lua_rawget(L, lua_upvalueindex(2));
    if (lua_isnil(L, -1) && lua_type(L, 2) == LUA_TSTRING && !strcmp(lua_tostring(L, 2), "storage"))
        return push_storage(L, runtime_of(L));
    return 1;
}

static int handle_to_string(lua_State *L)
{
    const struct handle *handle = handle_check(L, runtime_of(L), 1);
    char text[48];
    snprintf(text, sizeof(text), "fiber: %" PRIu64 "%s", handle->id,
             handle->state == HANDLE_GONE ? " (dead)" : "");
    lua_pushstring(L, text);
    return 1;
}

static void create_metatable(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg no_methods[] = {{NULL, NULL}};
    static const luaL_Reg metamethods[] = {{"__tostring", handle_to_string}, {NULL, NULL}};
    runtime_push_class(L, runtime, "fiber", no_methods, metamethods);
    lua_pushlightuserdata(L, runtime);
    lua_getfield(L, -2, "__index");
    lua_pushvalue(L, -1);
    lua_setfield(L, -5, "fiber_methods");
    lua_pushcclosure(L, index_handle, 2);
    lua_setfield(L, -2, "__index");
    runtime_keep(L, runtime, KEPT_HANDLE_METATABLE);
}

void handle_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"self", fiber_self},
        {"find", fiber_find},
        {"handle_of", handle_of},
        {"wakeup_taking_id", wakeup_taking_id},
        {"keep_name", keep_name},
        {"clear_storage", clear_storage},
        {"is_daemon", is_daemon},
        {"end_callbacks", end_callbacks},
        {NULL, NULL},
    };
    static const luaL_Reg methods[] = {
        {"id", fiber_id},         {"status", fiber_status},
        {"name", fiber_name},     {"set_daemon", fiber_set_daemon_flag},
        {"wakeup", fiber_wakeup}, {NULL, NULL},
    };
    create_metatable(L, runtime);
    runtime_set_functions(L, runtime, functions);
    runtime_set_functions(L, runtime, methods);
    push_weak_table(L, "v");
    runtime_keep(L, runtime, KEPT_HANDLES_BY_ID);

    lua_pushboolean(L, false);
    runtime->main.handle_anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    handle_bind(L, handle_new(L, runtime), &runtime->main);
    lua_pop(L, 1);
}
