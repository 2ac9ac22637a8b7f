#include "lua/fiber/channel.h"

#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"

const struct class_tag channel_tag = {sizeof(struct lua_channel)};

/* Lays the messages out in a new table of at least `size` slots. */
static OUT_OF_LINE void replace_ring(lua_State *L, struct lua_channel *owner, int index,
                                     uint32_t size)
{
    struct channel *channel = &owner->core;
    lua_createtable(L, (int)size, 0);
    /* That may have run a finalizer that grew the ring further. */
    if (channel->ring_size > size) {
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
    owner->claim = CLAIM_NONE;
}

/* Gives back the ring of a channel that is empty. Never allocates. */
static OUT_OF_LINE void drop_ring(lua_State *L, struct lua_channel *owner, int index)
{
    if (VM_HAS_COMPILER) {
        runtime_push(L, owner->runtime, KEPT_RINGS);
        lua_pushvalue(L, index);
        lua_pushnil(L);
        lua_rawset(L, -3);
        lua_pop(L, 1);
    }
    /* Any table will do, as a ring of no slots is never used. */
    runtime_push(L, owner->runtime, KEPT_REASONS);
    vm_attach(L, index);
    channel_use_ring(&owner->core, 0);
    owner->claim = CLAIM_NONE;
}

void channel_reserve(lua_State *L, struct lua_channel *channel, int index)
{
    replace_ring(L, channel, index, channel->core.capacity);
    /* Compiled methods could make a put replace the ring. */
    runtime_push(L, channel->runtime, KEPT_CHANNEL_METATABLE);
    lua_setmetatable(L, index);
}

/* Whether compiled code, cut short by the finalizer that is running, has yet to write to the next
 * free slot: a message that it is putting, or nil over one that it has got. */
static ALWAYS_INLINE bool is_write_outstanding(lua_State *L, struct lua_channel *channel, int index)
{
    if (!VM_HAS_COMPILER || !channel_can_put_to_ring(&channel->core))
        return false;
    vm_push_attached(L, index);
    int type = vm_rawgeti_type(L, -1, channel_slot(&channel->core, channel->core.count));
    lua_pop(L, 2);
    return type != LUA_TNIL || channel->claim == CLAIM_TO_PUT;
}

/* The two leave the ring on the stack, which a method need not spend a call to clean. */
static ALWAYS_INLINE enum attempt try_put(lua_State *L, void *object, int index, int message)
{
    struct lua_channel *channel = object;
    for (;;) {
        /* That write must land on a table that is no longer the ring. */
        while (unlikely(is_write_outstanding(L, channel, index)))
            replace_ring(L, channel, index, channel->core.ring_size);
        struct transfer transfer = channel_put(&channel->core);
        switch (transfer.kind) {
        case TRANSFER_BUFFERED:
            vm_push_attached(L, index);
            lua_pushvalue(L, message);
            lua_rawseti(L, -2, transfer.slot);
            return ATTEMPT_DONE;
        case TRANSFER_DIRECT:
            lua_pushvalue(L, message);
            message_store(L, lua_fiber_of(transfer.peer->fiber));
            return ATTEMPT_DONE;
        case TRANSFER_MUST_WAIT:
            return ATTEMPT_MUST_WAIT;
        case TRANSFER_CLOSED:
            return ATTEMPT_CLOSED;
        case TRANSFER_AGAIN:
            break;
        case TRANSFER_MUST_GROW:
            replace_ring(L, channel, index, channel_next_ring_size(&channel->core));
        }
    }
}

static ALWAYS_INLINE enum attempt try_get(lua_State *L, void *object, int index, int offer)
{
    (void)offer;
    struct lua_channel *channel = object;
    if (VM_HAS_COMPILER && channel->claim == CLAIM_TO_GET)
        channel->claim = CLAIM_NONE;
    channel->was_read = true;
    struct transfer transfer = channel_get(&channel->core);
    if (transfer.kind > TRANSFER_BUFFERED)
        return transfer.kind == TRANSFER_CLOSED ? ATTEMPT_CLOSED : ATTEMPT_MUST_WAIT;
    region_mark(channel->runtime, channel->mark);
    if (transfer.kind == TRANSFER_DIRECT) {
        message_take_offer(L, transfer.peer);
        return ATTEMPT_DONE;
    }
    vm_push_attached(L, index);
    bool must_clear = vm_rawgeti_collectable(L, -1, transfer.slot);
    if (unlikely(channel->core.ring_size > LARGEST_IDLE_RING) && channel->core.count == 0)
        drop_ring(L, channel, index);
    if (transfer.peer != NULL)
        message_take_offer(L, transfer.peer);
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
    return try_get(L, channel, index, 0);
}

static void *test(lua_State *L, int index)
{
    return object_test(L, index, &channel_tag);
}

static bool can_put(const void *object)
{
    return channel_can_put(&((const struct lua_channel *)object)->core);
}

static bool can_get(const void *object)
{
    struct lua_channel *channel = (struct lua_channel *)object;
    channel->was_read = true;
    return channel_can_get(&channel->core);
}

static void name_wait(const struct lua_channel *channel, struct fiber *self,
                      const struct waiter *waiter)
{
    if (waiter == &self->wait.own_waiter)
        self->wait.reason = channel->reason;
}

static void enqueue_writer(void *object, struct fiber *self, struct waiter *waiter)
{
    name_wait(object, self, waiter);
    waitq_add(&((struct lua_channel *)object)->core.writers, self, waiter);
}

static void enqueue_reader(void *object, struct fiber *self, struct waiter *waiter)
{
    name_wait(object, self, waiter);
    waitq_add(&((struct lua_channel *)object)->core.readers, self, waiter);
}

static enum attempt take_handed(lua_State *L, struct runtime *runtime, void *object, int index,
                                enum wait_status status)
{
    (void)index;
    if (unlikely(status == WAIT_CLOSED))
        return ATTEMPT_CLOSED;
    region_mark(runtime, ((const struct lua_channel *)object)->mark);
    message_take(L, runtime_current(runtime));
    return ATTEMPT_DONE;
}

const struct waitable channel_getting = {
    .key = "get",
    .noun = "channel",
    .receives = true,
    .test = test,
    .is_ready = can_get,
    .try_now = try_get,
    .enqueue = enqueue_reader,
    .finish = take_handed,
};

static const struct waitable channel_putting = {
    .key = "put",
    .noun = "channel",
    .sends = true,
    .test = test,
    .is_ready = can_put,
    .try_now = try_put,
    .enqueue = enqueue_writer,
    .finish = waitable_finish_plainly,
};

int channel_push_message(lua_State *L, void *object, enum attempt attempt)
{
    (void)object;
    if (unlikely(attempt != ATTEMPT_DONE))
        lua_pushnil(L);
    return 1;
}

int channel_push_flag_and_message(lua_State *L, void *object, enum attempt attempt)
{
    (void)object;
    if (attempt != ATTEMPT_DONE)
        runtime_push(L, runtime_find(L), attempt == ATTEMPT_CLOSED ? KEPT_CLOSED : KEPT_TIMEOUT);
    lua_pushboolean(L, attempt == ATTEMPT_DONE);
    lua_insert(L, -2);
    return 2;
}

/* The count so far is at index 2. */
int channel_push_count_and_message(lua_State *L, void *object, enum attempt attempt)
{
    (void)object;
    if (attempt != ATTEMPT_DONE)
        return 0;
    size_t count = (size_t)lua_tointeger(L, 2) + 1;
    lua_pushinteger(L, (lua_Integer)count);
    lua_insert(L, -2);
    return 2;
}

SINGLE_WAIT(put, true, &channel_putting, single_wait_push_flag, "channel:put", CANCEL_ANY, false);
SINGLE_WAIT(get, true, &channel_getting, channel_push_message, "channel:get", CANCEL_ANY, false);
SINGLE_WAIT(receive, true, &channel_getting, channel_push_flag_and_message, "channel:get",
            CANCEL_ANY, false);
SINGLE_WAIT(iterate, false, &channel_getting, channel_push_count_and_message, "channel:get",
            CANCEL_ANY, false);

static ALWAYS_INLINE int run(lua_State *L, const struct single_wait *wait,
                             struct lua_channel *channel, nanos timeout)
{
    return single_wait_run(L, channel->runtime, wait, channel, timeout);
}

static ALWAYS_INLINE struct lua_channel *check_self(lua_State *L, const struct usage *usage)
{
    struct lua_channel *channel = object_test(L, 1, &channel_tag);
    if (unlikely(channel == NULL))
        argument_fail_self(L, runtime_of(L), usage, "channel");
    return channel;
}

#define USAGE(call) (&(const struct usage){"usage: channel:" call, true})

static ALWAYS_INLINE nanos read_timeout(lua_State *L, const struct lua_channel *channel, int index,
                                        const struct usage *usage)
{
    /* On LuaJIT the wrapper always passes a timeout, if only nil. */
    bool is_absent = VM_HAS_COMPILER ? lua_isnoneornil(L, index) : lua_gettop(L) < index;
    return is_absent ? FOREVER : argument_timeout(L, channel->runtime, index, usage);
}

static FLATTENED int method_put(lua_State *L)
{
    static const struct usage usage = {"usage: channel:put(var [, timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    int count = lua_gettop(L);
    if (unlikely(count < 2))
        argument_fail(L, channel->runtime, &usage, "the message is missing");
    nanos timeout = count == 2 ? FOREVER : read_timeout(L, channel, 3, &usage);
    return run(L, &put, channel, timeout);
}

static FLATTENED int method_get(lua_State *L)
{
    static const struct usage usage = {"usage: channel:get([timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    nanos timeout = read_timeout(L, channel, 2, &usage);
    return run(L, &get, channel, timeout);
}

static FLATTENED int method_recv(lua_State *L)
{
    static const struct usage usage = {"usage: channel:recv([timeout])", true};
    struct lua_channel *channel = check_self(L, &usage);
    nanos timeout = read_timeout(L, channel, 2, &usage);
    driver_share_thread(L, channel->runtime, timeout);
    return run(L, &receive, channel, timeout);
}

/* The iterator of each(): (channel, count so far) -> count, message */
static FLATTENED int next_message(lua_State *L)
{
    lua_settop(L, 2);
    struct lua_channel *channel = check_self(L, USAGE("each()"));
    driver_share_thread(L, channel->runtime, FOREVER);
    return run(L, &iterate, channel, FOREVER);
}

static int method_each(lua_State *L)
{
    runtime_push(L, check_self(L, USAGE("each()"))->runtime, KEPT_NEXT_MESSAGE);
    lua_pushvalue(L, 1);
    lua_pushinteger(L, 0);
    return 3;
}

static int method_close(lua_State *L)
{
    struct lua_channel *channel = check_self(L, USAGE("close()"));
    if (!channel->core.is_closed) {
        channel_close(&channel->core);
        if (channel->on_close != NULL)
            channel->on_close(L, channel);
    }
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
    channel->mark = MARK_TOOK_MESSAGE;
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
        error_raise_text(L, runtime, "fiber.channel(size): negative size");
    if (size > CHANNEL_MAX_CAPACITY) {
        argument_fail(L, runtime, &usage, "size must be at most %d, got %s", CHANNEL_MAX_CAPACITY,
                      argument_describe(L, 1));
    }
    channel_new(L, runtime, (uint32_t)size);
    return 1;
}

/* self_closing_channel() -> a rendezvous that is closed when it is collected */
static int self_closing_channel(lua_State *L)
{
    channel_new(L, runtime_of(L), 0);
    runtime_push(L, runtime_of(L), KEPT_SELF_CLOSING_METATABLE);
    lua_setmetatable(L, -2);
    return 1;
}

/* The channel may be freed during the wait, so there is no last attempt. */
static int wait_weakly_step(lua_State *L, struct runtime *runtime, void *channel,
                            enum wait_status status)
{
    if (status == WAIT_NOT_BEGUN)
        return (lua_isnil(L, 2) ? &get : &put)->call.step(L, runtime, channel, status);
    message_drop(L, runtime_current(runtime));
    driver_check(L, runtime, &get.call.kind, status);
    lua_pushboolean(L, status == WAIT_DONE);
    return 1;
}

/* wait_weakly(weak, message, timeout): a put, or for nil a get, on the rendezvous at weak[1], that
 * does not keep it alive. It must be from self_closing_channel. */
static int wait_weakly(lua_State *L)
{
    static const struct waiting_call call = {{"channel:get", CANCEL_ANY, false},
                                             .step = wait_weakly_step};
    struct runtime *runtime = runtime_of(L);
    nanos timeout = argument_timeout(L, runtime, 3, USAGE("get([timeout])"));
    lua_rawgeti(L, 1, 1);
    struct lua_channel *channel = object_test(L, -1, &channel_tag);
    if (channel == NULL)
        return 0;
    lua_pop(L, 1);
    return driver_run(L, runtime, &call, channel, timeout);
}

static int was_read(lua_State *L)
{
    const struct lua_channel *channel = object_test(L, 1, &channel_tag);
    if (channel == NULL) {
        error_raise_misuse(L, runtime_of(L), "lowlevel.was_read: expected a channel, got %s",
                           argument_describe(L, 1));
    }
    lua_pushboolean(L, channel->was_read);
    return 1;
}

/* resize_if_idle(channel, capacity): only while it has no message and no writer. */
static int resize_if_idle(lua_State *L)
{
    struct lua_channel *channel = object_test(L, 1, &channel_tag);
    double size = lua_tonumber(L, 2);
    if (channel == NULL || channel->on_close != NULL || !(size >= 1 && size <= INT32_MAX))
        error_raise_misuse(L, runtime_of(L), "lowlevel.resize_if_idle: bad channel or capacity");
    if (!channel_can_get(&channel->core)) {
        channel->core.capacity = (uint32_t)size;
        if (channel->core.ring_size > size)
            drop_ring(L, channel, 1);
    }
    return 0;
}

/* name_waits(channel, name) */
static int name_waits(lua_State *L)
{
    static const struct usage usage = {.text = "lowlevel.name_waits(channel, name)"};
    struct lua_channel *channel = object_test(L, 1, &channel_tag);
    if (channel == NULL || lua_type(L, 2) != LUA_TSTRING) {
        argument_fail(L, runtime_of(L), &usage, "expected a channel and a string, got %s and %s",
                      argument_describe(L, 1), argument_describe(L, 2));
    }
    channel->mark = 0;
    /* Each text is kept once and for good, as a report may still refer to it. */
    runtime_push(L, channel->runtime, KEPT_REASONS);
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
    channel->reason = lua_tostring(L, -1);
    if (channel->reason == NULL) {
        lua_pushvalue(L, 2);
        lua_pushvalue(L, 2);
        lua_rawset(L, -4);
        channel->reason = lua_tostring(L, 2);
    }
    return 0;
}

void channel_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"channel", fiber_channel},
                                         {"name_waits", name_waits},
                                         {"was_read", was_read},
                                         {"resize_if_idle", resize_if_idle},
                                         {"self_closing_channel", self_closing_channel},
                                         {NULL, NULL}};
    static const luaL_Reg methods[] = {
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
    static const struct waiting_function waits[] = {
        {"put", method_put, .parameters = 3, .results = 1, .is_miscounted = "count < 2",
         .is_simple = true},
        {"get", method_get, .parameters = 2, .results = 1, .is_simple = true},
        {"recv", method_recv, .parameters = 2, .results = 2, .is_simple = true},
        {0},
    };
    static const struct waiting_function weak_waits[] = {
        {"wait_weakly", wait_weakly, .parameters = 3, .results = 1}, {0}};
    static const struct waiting_function iterator = {NULL, next_message, .parameters = 2,
                                                     .results = 2};
    static const luaL_Reg metamethods[] = {
        {"__tostring", channel_to_string},
        {"__close", method_close},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    /* Buffered ones have a class of their own, whose methods compiled_channel.lua can replace. */
    for (enum kept class = KEPT_CHANNEL_METATABLE; class <= KEPT_BUFFERED_CHANNEL_METATABLE;
         class ++) {
        runtime_push_class(L, runtime, "fiber.channel", methods, metamethods);
        driver_add_methods(L, runtime, waits);
        runtime_keep(L, runtime, class);
    }
    runtime_push_class(L, runtime, "fiber.channel", methods, metamethods);
    runtime_push(L, runtime, KEPT_CHANNEL_METATABLE);
    lua_getfield(L, -1, "__index");
    lua_setfield(L, -3, "__index");
    lua_pop(L, 1);
    runtime_push_function(L, runtime, method_close);
    lua_setfield(L, -2, "__gc");
    runtime_keep(L, runtime, KEPT_SELF_CLOSING_METATABLE);
    driver_set_functions(L, runtime, weak_waits);
    driver_push_function(L, runtime, &iterator);
    runtime_keep(L, runtime, KEPT_NEXT_MESSAGE);
    lua_pushliteral(L, "closed");
    runtime_keep(L, runtime, KEPT_CLOSED);
    lua_pushliteral(L, "timeout");
    runtime_keep(L, runtime, KEPT_TIMEOUT);
    lua_newtable(L);
    runtime_keep(L, runtime, KEPT_REASONS);
    select_add_waitable(L, runtime, &channel_getting);
    select_add_waitable(L, runtime, &channel_putting);
}
