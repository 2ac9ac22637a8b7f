/* Regions, and the two that have no object: fiber.with_timeout and fiber.shield. */
#include "lua/fiber/region.h"

#include <stdlib.h>
#include <string.h>

#include "lua/fiber/parts.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

struct region *region_push_new(lua_State *L, struct runtime *runtime)
{
    struct region *region = malloc(sizeof(*region));
    if (region == NULL)
        error_raise(L, runtime, "OutOfMemory", "not enough memory");
    region->owner = NULL;
    region->has_lost_child = region->isolates_children = false;
    list_append(&runtime->regions, &region->in_runtime);
    lua_pushlightuserdata(L, region);
    return region;
}

static void leave_innermost(struct runtime *runtime, struct fiber *self)
{
    struct region *region = region_of(self->innermost);
    cancel_leave(self, &region->core.node);
    if (region->owner != NULL) {
        *region->owner = NULL;
        luaL_unref(runtime->scratch, LUA_REGISTRYINDEX, region->anchor);
    }
    list_remove(&region->in_runtime);
    free(region);
}

bool region_leave(lua_State *L, struct runtime *runtime)
{
    const struct region *region = lua_touserdata(L, 1);
    /* In a resumable, the fiber that leaves may not be the one that entered. */
    struct fiber *self = runtime->scheduler.current;
    /* On LuaJIT, a hook's error in a wrapper skips the clean-up of an inner bracket. */
    while (unlikely(self->innermost != &region->core.node))
        leave_innermost(runtime, self);
    bool absorbs = cancel_node_absorbs(&region->core.node);
    leave_innermost(runtime, self);
    return absorbs;
}

OUT_OF_LINE void region_leave_all(struct runtime *runtime, struct fiber *self)
{
    while (self->innermost != &self->root)
        leave_innermost(runtime, self);
}

void region_lose_child(struct fiber *child)
{
    struct cancel_node *parent = child->root.parent;
    if (parent == NULL || parent->kind != CANCEL_NODE_SCOPE)
        return;
    region_of(parent)->has_lost_child = true;
    if (!region_of(parent)->isolates_children)
        cancel_node_cancel(parent, CANCEL_SCOPE);
}

void region_delete_all(struct runtime *runtime)
{
    for (struct list *link = runtime->regions.next; link != &runtime->regions;) {
        struct region *region = container_of(link, struct region, in_runtime);
        link = link->next;
        if (region->owner != NULL)
            *region->owner = NULL;
        free(region);
    }
    list_create(&runtime->regions);
}

static void enter_deadline(lua_State *L, struct runtime *runtime)
{
    static const struct usage usage = {.text = "fiber.with_timeout(seconds, fn, ...)"};
    nanos timeout = argument_timeout(L, runtime, 1, &usage);
    protect_check_callable(L, runtime, 2, usage.text);
    struct region *region = region_push_new(L, runtime);
    lua_replace(L, 1);
    cancel_enter_deadline(runtime->scheduler.current, &region->core, timeout);
}

static int leave_deadline(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    bool absorbs = region_leave(L, runtime);
    if (likely(has_succeeded))
        return lua_gettop(L) - 1;
    if (!absorbs || !error_is_cancellation(L, runtime, 3))
        protect_rethrow(L, runtime);
    error_push_timed_out(L, runtime);
    /* A call that is cancelled may note in its error how far it had got, such as `written`. */
    int timed_out = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, 3); lua_settop(L, timed_out + 1)) {
        lua_pushvalue(L, -2);
        lua_rawget(L, timed_out);
        if (!lua_isnil(L, -1))
            continue;
        lua_pushvalue(L, -3);
        lua_pushvalue(L, -3);
        lua_rawset(L, timed_out);
    }
    lua_replace(L, 3);
    lua_settop(L, 3);
    return 2;
}

static void enter_shield(lua_State *L, struct runtime *runtime)
{
    protect_check_callable(L, runtime, 1, "fiber.shield(fn, ...)");
    struct region *region = region_push_new(L, runtime);
    lua_insert(L, 1);
    cancel_enter(runtime->scheduler.current, &region->core.node, CANCEL_NODE_SHIELD);
}

static int leave_shield(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    region_leave(L, runtime);
    return protect_pass_on(L, runtime, has_succeeded);
}

static int time_left(lua_State *L)
{
    struct scheduler *scheduler = &runtime_of(L)->scheduler;
    nanos left = cancel_time_left(scheduler->current);
    if (left == FOREVER)
        lua_pushnil(L);
    else
        lua_pushnumber(L, nanos_to_seconds(left));
    return 1;
}

static unsigned check_mark(lua_State *L)
{
    static const char *const names[] = {"cancelled_part", "took_message", "cut_short", "broken",
                                        "unrepeatable"};
    const char *name = lua_tostring(L, 1);
    for (size_t i = 0; name != NULL && i < length_of(names); i++) {
        if (strcmp(name, names[i]) == 0)
            return MARK_CANCELLED_PART << i;
    }
    error_raise_misuse(L, runtime_of(L), "lowlevel.mark: there is no mark %s",
                       argument_describe(L, 1));
}

/* mark(name, or what take_marks gave) */
static int mark(lua_State *L)
{
    bool is_taken = lua_type(L, 1) == LUA_TNUMBER;
    region_mark(runtime_of(L), is_taken ? lua_tointeger(L, 1) & EXCHANGE_MARKS : check_mark(L));
    return 0;
}

/* take_marks() -> those of exchanges, out of the caller's innermost region; nil if it has none */
static int take_marks(lua_State *L)
{
    unsigned marks = region_take_marks(runtime_of(L));
    lua_pushinteger(L, marks);
    return marks != 0;
}

/* has_mark(name) -> whether the caller's innermost region has it */
static int has_mark(lua_State *L)
{
    lua_pushboolean(L, (runtime_of(L)->scheduler.current->innermost->marks & check_mark(L)) != 0);
    return 1;
}

void region_open(lua_State *L, struct runtime *runtime)
{
    static const struct bracket deadline = {enter_deadline, leave_deadline};
    static const struct bracket shield = {enter_shield, leave_shield};
    protect_push_bracketed(L, runtime, &deadline);
    lua_setfield(L, -2, "with_timeout");
    protect_push_bracketed(L, runtime, &shield);
    lua_setfield(L, -2, "shield");
    static const luaL_Reg functions[] = {{"time_left", time_left},
                                         {"mark", mark},
                                         {"has_mark", has_mark},
                                         {"take_marks", take_marks},
                                         {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
