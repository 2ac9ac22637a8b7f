/* What the other threads of the family are doing, for reports and for the virtual clock. */
#include <inttypes.h>
#include <stdio.h>

#include "lua/thread/parts.h"
#include "thread/family.h"

/* No Lua value can be made while the others are held parked, so they are first copied here. */
struct listing {
    size_t count;
    struct parked {
        char label[128], wait[64], place[LUA_IDSIZE + 32];
        bool is_daemon;
    } fibers[100];
};

static void locate(struct parked *entry, struct fiber *fiber)
{
    lua_State *thread = lua_fiber_of(fiber)->suspended_in;
    lua_Debug frame;
    *entry->place = '\0';
    for (int level = 0; *entry->place == '\0' && lua_getstack(thread, level, &frame); level++) {
        lua_getinfo(thread, "Sl", &frame);
        if (frame.currentline > 0 && !runtime_owns_frame(runtime_of_fiber(fiber), &frame))
            (void)snprintf(entry->place, sizeof(entry->place), " at %s:%d", frame.short_src,
                           frame.currentline);
    }
}

static void list_fibers(struct scheduler *scheduler, void *data)
{
    struct listing *listing = data;
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        if (fiber == scheduler->main || fiber->wait.kind == NULL ||
            listing->count == length_of(listing->fibers))
            continue;
        struct parked *entry = &listing->fibers[listing->count++];
        (void)snprintf(entry->label, sizeof(entry->label), "fiber %" PRIu64 " '%.64s' of a thread",
                       fiber->id, fiber->name != NULL ? fiber->name : "lua");
        (void)snprintf(entry->wait, sizeof(entry->wait), "%s", wait_name(&fiber->wait));
        entry->is_daemon = fiber_is_daemon(fiber) || fiber_is_dismissed(fiber);
        locate(entry, fiber);
    }
}

/* list_parked() -> a list of {label, wait, place, is_daemon}, for the fibers of parked threads */
static int list_parked(lua_State *L)
{
    struct loop *loop = &runtime_of(L)->loop;
    struct listing *listing = loop->peers != NULL ? vm_new_userdata(L, sizeof(*listing)) : NULL;
    lua_newtable(L);
    if (listing == NULL)
        return 1;
    listing->count = 0;
    family_visit(family_member_of(loop), list_fibers, listing);
    for (size_t i = 0; i < listing->count; i++) {
        lua_createtable(L, 4, 0);
        lua_pushstring(L, listing->fibers[i].label);
        lua_pushstring(L, listing->fibers[i].wait);
        lua_pushstring(L, listing->fibers[i].place);
        lua_pushboolean(L, listing->fibers[i].is_daemon);
        for (int position = 4; position > 0; position--)
            lua_rawseti(L, -position - 1, position);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

/* are_all_parked() -> whether the others are, with no news for them or from them */
static int are_all_parked(lua_State *L)
{
    struct loop *loop = &runtime_of(L)->loop;
    lua_pushboolean(L, loop->peers == NULL ||
                           (family_is_quiet(family_member_of(loop)) && !loop->is_alerted));
    return 1;
}

void relatives_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"list_parked", list_parked}, {"are_all_parked", are_all_parked}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
