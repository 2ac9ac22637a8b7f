#include "lua/fiber/channel.h"

#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

const struct class_tag channel_tag = {sizeof(struct lua_channel)};

static lua_State *thread_of(const struct waiter *peer)
{
    return carrier_of(peer->fiber)->suspended_in;
}

static void take_offer(lua_State *L, const struct waiter *writer)
{
    lua_pushvalue(thread_of(writer), writer->offer);
    lua_xmove(thread_of(writer), L, 1);
}

static OUT_OF_LINE void grow_ring(lua_State *L, struct lua_channel *owner, int index)
{
    struct channel *channel = &owner->core;
    uint32_t size = channel_next_ring_size(channel);
    lua_createtable(L, (int)size, 0);
    /* That may have run a finalizer that grew the ring already. */
    if (channel->ring_size >= size) {
        lua_pop(L, 1);
        return;
    }
    vm_push_attached(L, index);
    for (uint32_t position = 0; position < channel->count; position++) {
        lua_rawgeti(L, -1, channel_slot(channel, position));
        lua_rawseti(L, -3, (int)position + 1);
    }
    lua_pop(L, 1);
    if (VM_HAS_COMPILER) {
        runtime_push(L, owner->runtime, KEPT_RINGS);
        lua_pushvalue(L, index);
        lua_pushvalue(L, -3);
        lua_rawset(L, -3);
        lua_pop(L, 1);
    }
    vm_attach(L, index);
    channel_use_ring(channel, size);
}

void channel_reserve(lua_State *L, struct lua_channel *channel, int index)
{
    while (channel->core.ring_size < channel->core.capacity)
        grow_ring(L, channel, index);
}

/* The two leave the ring on the stack, which a method need not spend a call to clean. */
static ALWAYS_INLINE enum attempt try_put(lua_State *L, struct lua_channel *channel, int index,
                                          int message)
{
    for (;;) {
        struct transfer transfer = channel_put(&channel->core);
        switch (transfer.kind) {
        case TRANSFER_BUFFERED:
            vm_push_attached(L, index);
            lua_pushvalue(L, message);
            lua_rawseti(L, -2, transfer.slot);
            return ATTEMPT_DONE;
        case TRANSFER_DIRECT:
            lua_pushvalue(L, message);
            lua_xmove(L, thread_of(transfer.peer), 1);
            return ATTEMPT_DONE;
        case TRANSFER_MUST_WAIT:
            return ATTEMPT_MUST_WAIT;
        case TRANSFER_CLOSED:
            return ATTEMPT_CLOSED;
        case TRANSFER_MUST_GROW:
            waiting_resync(L, channel->runtime);
            grow_ring(L, channel, index);
        }
    }
}

static ALWAYS_INLINE enum attempt try_get(lua_State *L, struct lua_channel *channel, int index)
{
    struct transfer transfer = channel_get(&channel->core);
    if (transfer.kind == TRANSFER_DIRECT) {
        take_offer(L, transfer.peer);
        return ATTEMPT_DONE;
    }
    if (transfer.kind != TRANSFER_BUFFERED)
        return transfer.kind == TRANSFER_CLOSED ? ATTEMPT_CLOSED : ATTEMPT_MUST_WAIT;
    vm_push_attached(L, index);
    bool must_clear = vm_rawgeti_collectable(L, -1, transfer.slot);
    if (transfer.peer != NULL)
        take_offer(L, transfer.peer);
    else if (must_clear)
        lua_pushnil(L);
    else
        return ATTEMPT_DONE;
    lua_rawseti(L, -3, transfer.slot);
    return ATTEMPT_DONE;
}

enum attempt channel_try_put(lua_State *L, struct lua_channel *channel, int index, int message)
{
    return try_put(L, channel, index, message);
}

enum attempt channel_try_get(lua_State *L, struct lua_channel *channel, int index)
{
    return try_get(L, channel, index);
}

/* Sends the value at index 2. */
static ALWAYS_INLINE bool put(lua_State *L, struct lua_channel *channel, nanos timeout)
{
    static const struct wait_kind kind = {.name = "channel:put", .ended_by = CANCEL_ANY};
    enum attempt attempt = try_put(L, channel, 1, 2);
    if (likely(attempt == ATTEMPT_DONE))
        return true;
    enum wait_status status = WAIT_TIMED_OUT;
    if (attempt == ATTEMPT_MUST_WAIT && timeout > 0) {
        struct fiber *self = waiting_prepare(L, channel->runtime);
        struct waiter writer;
        writer.offer = 2;
        waitq_add(&channel->core.writers, self, &writer);
        status = wait_park(self, &kind, timeout);
        if (likely(status == WAIT_DONE))
            return true;
        if (wait_may_retry(status) && channel_try_put(L, channel, 1, 2) == ATTEMPT_DONE)
            return true;
    }
    waiting_check(L, channel->runtime, &kind, status);
    return false;
}

/* Leaves the message on top of the stack if there is one. */
static ALWAYS_INLINE bool get(lua_State *L, struct lua_channel *channel, nanos timeout)
{
    static const struct wait_kind kind = {.name = "channel:get", .ended_by = CANCEL_ANY};
    enum attempt attempt = try_get(L, channel, 1);
    if (attempt == ATTEMPT_DONE)
        return true;
    enum wait_status status = WAIT_TIMED_OUT;
    if (attempt == ATTEMPT_MUST_WAIT && timeout > 0) {
        struct fiber *self = waiting_prepare(L, channel->runtime);
        struct waiter reader;
        waitq_add(&channel->core.readers, self, &reader);
        status = wait_park(self, &kind, timeout);
        if (likely(status == WAIT_DONE))
            return true;
        if (wait_may_retry(status) && channel_try_get(L, channel, 1) == ATTEMPT_DONE)
            return true;
    }
    waiting_check(L, channel->runtime, &kind, status);
    return false;
}

static ALWAYS_INLINE struct lua_channel *check_self(lua_State *L, const struct usage *usage)
{
    struct lua_channel *channel = object_test(L, 1, &channel_tag);
    if (unlikely(channel == NULL))
        argument_fail_self(L, runtime_of(L), usage, "channel");
    return channel;
}

#define USAGE(call) (&(const struct usage){"usage: channel:" call, true})

static FLATTENED int method_put(lua_State *L)
{
    static const struct usage usage = {"usage: channel:put(var [, timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    int count = lua_gettop(L);
    if (unlikely(count < 2))
        argument_fail(L, channel->runtime, &usage, "the message is missing");
    nanos timeout = count == 2 ? FOREVER : argument_timeout(L, channel->runtime, 3, &usage);
    lua_pushboolean(L, put(L, channel, timeout));
    return 1;
}

static FLATTENED int method_get(lua_State *L)
{
    static const struct usage usage = {"usage: channel:get([timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    nanos timeout = lua_gettop(L) == 1 ? FOREVER : argument_timeout(L, channel->runtime, 2, &usage);
    if (unlikely(!get(L, channel, timeout)))
        lua_pushnil(L);
    return 1;
}

static int method_recv(lua_State *L)
{
    static const struct usage usage = {"usage: channel:recv([timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    bool has_message = get(L, channel, argument_timeout(L, channel->runtime, 2, &usage));
    if (!has_message) {
        waiting_resync(L, channel->runtime);
        lua_pushstring(L, channel->core.is_closed ? "closed" : "timeout");
    }
    lua_pushboolean(L, has_message);
    lua_insert(L, -2);
    return 2;
}

/* The iterator of each(): (channel, count so far) -> count, message */
static FLATTENED int next_message(lua_State *L)
{
    struct lua_channel *channel = check_self(L, USAGE("each()"));
    size_t count = (size_t)lua_tointeger(L, 2) + 1;
    if (!get(L, channel, FOREVER))
        return 0;
    lua_pushinteger(L, (lua_Integer)count);
    lua_insert(L, -2);
    return 2;
}

static int method_each(lua_State *L)
{
    runtime_push_function(L, check_self(L, USAGE("each()"))->runtime, next_message);
    lua_pushvalue(L, 1);
    lua_pushinteger(L, 0);
    return 3;
}

static int method_close(lua_State *L)
{
    struct lua_channel *channel = check_self(L, USAGE("close()"));
    if (channel->core.is_closed)
        return 0;
    channel_close(&channel->core);
    if (channel->on_close != NULL)
        channel->on_close(L, channel);
    while (channel->runtime->close_discards_buffer && channel->core.count > 0) {
        lua_settop(L, 1);
        channel_try_get(L, channel, 1);
    }
    return 0;
}

static int push_count(lua_State *L, uint32_t count)
{
    lua_pushinteger(L, count);
    return 1;
}

static int push_flag(lua_State *L, bool flag)
{
    lua_pushboolean(L, flag);
    return 1;
}

static int method_size(lua_State *L)
{
    return push_count(L, check_self(L, USAGE("size()"))->core.capacity);
}

static int method_count(lua_State *L)
{
    return push_count(L, check_self(L, USAGE("count()"))->core.count);
}

static int method_is_empty(lua_State *L)
{
    return push_flag(L, check_self(L, USAGE("is_empty()"))->core.count == 0);
}

static int method_is_full(lua_State *L)
{
    const struct channel *channel = &check_self(L, USAGE("is_full()"))->core;
    return push_flag(L, channel->count == channel->capacity);
}

static int method_is_closed(lua_State *L)
{
    return push_flag(L, check_self(L, USAGE("is_closed()"))->core.is_closed);
}

static int method_has_readers(lua_State *L)
{
    return push_flag(L, !waitq_is_empty(&check_self(L, USAGE("has_readers()"))->core.readers));
}

static int method_has_writers(lua_State *L)
{
    return push_flag(L, !waitq_is_empty(&check_self(L, USAGE("has_writers()"))->core.writers));
}

static int channel_to_string(lua_State *L)
{
    const struct channel *channel = &check_self(L, USAGE("__tostring()"))->core;
    if (channel->is_closed)
        lua_pushliteral(L, "channel: closed");
    else
        lua_pushfstring(L, "channel: %d", (int)channel->count);
    return 1;
}

struct lua_channel *channel_new(lua_State *L, struct runtime *runtime, uint32_t capacity)
{
    struct lua_channel *channel = object_new(L, &channel_tag);
    channel->runtime = runtime;
    channel_create(&channel->core, capacity);
    runtime_push(L, runtime,
                 capacity > 0 ? KEPT_BUFFERED_CHANNEL_METATABLE : KEPT_CHANNEL_METATABLE);
    lua_setmetatable(L, -2);
    return channel;
}

static int fiber_channel(lua_State *L)
{
    static const struct usage usage = {"fiber.channel(size): bad arguments", true};
    struct runtime *runtime = runtime_of(L);
    double size = lua_isnoneornil(L, 1) ? 0 : argument_number(L, runtime, 1, &usage, "size");
    if (size < 0)
        luaL_error(L, "fiber.channel(size): negative size");
    if (size > CHANNEL_MAX_CAPACITY) {
        argument_fail(L, runtime, &usage, "size must be at most %d, got %s", CHANNEL_MAX_CAPACITY,
                      argument_describe(L, 1));
    }
    channel_new(L, runtime, (uint32_t)size);
    return 1;
}

void channel_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"channel", fiber_channel}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"put", method_put},
        {"get", method_get},
        {"recv", method_recv},
        {"each", method_each},
        {"close", method_close},
        {"size", method_size},
        {"count", method_count},
        {"is_empty", method_is_empty},
        {"is_full", method_is_full},
        {"is_closed", method_is_closed},
        {"has_readers", method_has_readers},
        {"has_writers", method_has_writers},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {
        {"__tostring", channel_to_string},
        {"__close", method_close},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime_push_class(L, runtime, "fiber.channel", methods, metamethods);
    runtime_keep(L, runtime, KEPT_CHANNEL_METATABLE);
    /* A class of their own, whose methods compiled_channel.lua can replace. */
    runtime_push_class(L, runtime, "fiber.channel", methods, metamethods);
    runtime_keep(L, runtime, KEPT_BUFFERED_CHANNEL_METATABLE);
}
