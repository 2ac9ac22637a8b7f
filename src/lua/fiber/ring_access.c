/* What LuaJIT's compiled code needs in order to use channels without the Lua C API. */
#include "lua/fiber/channel.h"
#include "lua/fiber/parts.h"

/* The functions up to consider are called through the FFI: they must not touch Lua, and never
 * switch. A transfer is a claim, an access to the ring, and a commit. A finalizer can run between
 * any two, and one that uses the channel voids the claim. */

static int claim_free_slot(struct lua_channel *channel)
{
    if (channel->claim == CLAIM_TO_PUT || !channel_can_put_to_ring(&channel->core))
        return NO_SLOT;
    channel->claim = CLAIM_TO_PUT;
    return channel_slot(&channel->core, channel->core.count);
}

static int commit_put(struct lua_channel *channel)
{
    if (channel->claim != CLAIM_TO_PUT || channel_put_to_ring(&channel->core) == NO_SLOT)
        return false;
    channel->claim = CLAIM_NONE;
    return true;
}

static int claim_oldest_slot(struct lua_channel *channel)
{
    /* Only C code can let go of a large ring, so the last message in one is left to that. */
    if (channel->claim == CLAIM_TO_PUT ||
        channel->core.count <= (channel->core.ring_size > LARGEST_IDLE_RING))
        return NO_SLOT;
    channel->claim = CLAIM_TO_GET;
    channel->was_read = true;
    return channel_slot(&channel->core, 0);
}

static int commit_get(struct lua_channel *channel)
{
    if (channel->claim != CLAIM_TO_GET)
        return false;
    channel->claim = CLAIM_NONE;
    region_mark(channel->runtime, channel->mark);
    return channel_get_from_ring(&channel->core) != NO_SLOT;
}

/* Decides the oldest wait, and returns where in the registry that fiber's message is; or NO_SLOT,
 * for an offer of nil, a wait with several, or one that another thread may have won. The fiber
 * cannot run before compiled code has used that place. */
static int meet(struct waitq *queue, bool has_offer)
{
    if (waitq_is_empty(queue))
        return NO_SLOT;
    const struct waiter *peer = container_of(queue->waiters.next, struct waiter, in_queue);
    struct lua_fiber *owner = lua_fiber_of(peer->fiber);
    if (peer->fiber->wait.remote != NULL ||
        (has_offer && (peer->offer != 0 || owner->has_nil_message)))
        return NO_SLOT;
    waitq_wake_one(queue, WAIT_DONE);
    owner->has_nil_message = false;
    return owner->message_anchor;
}

/* A hook could raise after the reader is woken, and before its message is written. */
static FLATTENED int meet_reader(struct lua_channel *channel)
{
    if (waitq_is_empty(&channel->core.readers) || lua_gethookmask(channel->runtime->scratch) != 0)
        return NO_SLOT;
    return meet(&channel->core.readers, false);
}

/* Buffered messages come first. */
static FLATTENED int meet_writer(struct lua_channel *channel)
{
    int slot = channel->core.count == 0 ? meet(&channel->core.writers, true) : NO_SLOT;
    if (slot != NO_SLOT)
        region_mark(channel->runtime, channel->mark);
    return slot;
}

static FLATTENED int is_turn_long(const struct lua_channel *channel)
{
    return scheduler_turn_may_be_long(&channel->runtime->scheduler);
}

/* One case of a select, after that many that are ready: 0 if it is not ready, 2 if it is to take
 * the place of the one chosen so far, and else 1. */
static int consider(struct lua_channel *channel, int ready_count)
{
    channel->was_read = true;
    if (!channel_can_get(&channel->core))
        return 0;
    return 1 + (ready_count == 0 ||
                scheduler_random_below(&channel->runtime->scheduler, ready_count + 1) == 0);
}

static int select_gets(lua_State *L)
{
    return select_among(L, &channel_getting);
}

static void set_address(lua_State *L, const char *name, void *function)
{
    lua_pushlightuserdata(L, function);
    lua_setfield(L, -2, name);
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
    set_address(L, "claim_free_slot", (void *)claim_free_slot);
    set_address(L, "commit_put", (void *)commit_put);
    set_address(L, "claim_oldest_slot", (void *)claim_oldest_slot);
    set_address(L, "commit_get", (void *)commit_get);
    set_address(L, "meet_reader", (void *)meet_reader);
    set_address(L, "is_turn_long", (void *)is_turn_long);
    set_address(L, "meet_writer", (void *)meet_writer);
    lua_pushvalue(L, LUA_REGISTRYINDEX);
    lua_setfield(L, -2, "registry");
    set_address(L, "consider", (void *)consider);
    static const struct waiting_function waits[] = {
        {"select_gets", select_gets, .parameters = 6, .results = 3}, {0}};
    driver_set_functions(L, runtime, waits);
    lua_setfield(L, -2, "ring_access");
}
