/* What compiled_channel.lua needs in order to use a channel's ring without the Lua C API. */
#include "lua/fiber/channel.h"
#include "lua/fiber/parts.h"

/* These three are called through the FFI: they must not touch Lua, and never switch. */

static int take_free_slot(struct lua_channel *channel)
{
    return channel_put_to_ring(&channel->core);
}

static int find_oldest_slot(const struct lua_channel *channel)
{
    return channel_slot(&channel->core, 0);
}

static int take_oldest_slot(struct lua_channel *channel, int slot)
{
    return slot == find_oldest_slot(channel) ? channel_get_from_ring(&channel->core) : NO_SLOT;
}

static void set_address(lua_State *L, const char *name, void *function)
{
    lua_pushlightuserdata(L, function);
    lua_setfield(L, -2, name);
}

static void set_methods(lua_State *L, struct runtime *runtime, const char *name, enum kept class)
{
    runtime_push(L, runtime, class);
    lua_getfield(L, -1, "__index");
    lua_setfield(L, -3, name);
    lua_pop(L, 1);
}

void ring_access_open(lua_State *L, struct runtime *runtime)
{
    if (!VM_HAS_COMPILER)
        return;
    lua_newtable(L);
    /* Channel -> ring. Weak both ways, as a message may refer to its channel. */
    push_weak_table(L, "kv");
    lua_pushvalue(L, -1);
    runtime_keep(L, runtime, KEPT_RINGS);
    lua_setfield(L, -2, "rings");
    set_address(L, "take_free_slot", (void *)take_free_slot);
    set_address(L, "find_oldest_slot", (void *)find_oldest_slot);
    set_address(L, "take_oldest_slot", (void *)take_oldest_slot);
    set_methods(L, runtime, "c_methods", KEPT_CHANNEL_METATABLE);
    set_methods(L, runtime, "methods", KEPT_BUFFERED_CHANNEL_METATABLE);
    lua_setfield(L, -2, "ring_access");
}
