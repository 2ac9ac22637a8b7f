/* The methods of shared channels, and their cases of select. */
#include <errno.h>

#include "io/call.h"
#include "lua/fiber/channel.h"
#include "lua/thread/parts.h"
#include "lua/thread/shared_object.h"
#include "lua/thread/values.h"
#include "lua/vm/errors.h"

#define USAGE(call) (&(const struct usage){"usage: channel:" call, true})

static _Noreturn void raise_out_of_memory(lua_State *L, const struct shared_object *self)
{
    error_raise(L, self->runtime, "OutOfMemory", "shared channel: not enough memory");
}

static void *test(lua_State *L, int index)
{
    struct shared_object *self = object_test(L, index, &shared_object_tag);
    if (unlikely(self != NULL && shared_object_handle(self) == NULL))
        error_raise(L, self->runtime, "FiberError", "the shared channel has been collected");
    return self;
}

static struct shared_object *check_self(lua_State *L, const struct usage *usage)
{
    struct shared_object *self = test(L, 1);
    if (unlikely(self == NULL))
        argument_fail_self(L, runtime_of(L), usage, "shared channel");
    return self;
}

/* Replaces the value at `offer` with its snapshot, or raises. */
static void take_snapshot(lua_State *L, const struct shared_object *self, int offer,
                          const char *call)
{
    if (likely(values_is_own_snapshot(L, offer)))
        return;
    int top = lua_gettop(L);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (values_pack(L, self->runtime, offer, 1) == 1) {
        lua_replace(L, offer);
        lua_settop(L, top);
        return;
    }
    runtime_push_callback(L, self->runtime, "refuse_message");
    lua_replace(L, -4);
    lua_pushstring(L, call);
    lua_pushvalue(L, offer);
    lua_call(L, 4, 0);
}

static void connect_to_inbox(lua_State *L, const struct shared_object *self)
{
    if (unlikely(!shared_handle_connect(self->handle))) {
        error_push_system(L, self->runtime, "shared channel: cannot open an event loop", errno);
        error_raise_top(L, self->runtime);
    }
}

static uint64_t current_turn(const struct shared_object *self)
{
    const struct fiber *fiber = self->runtime->scheduler.current;
    return fiber->id << 32 ^ fiber->switches;
}

static void count_transfer(struct shared_object *self)
{
    uint64_t turn = current_turn(self);
    self->transfers = self->turn == turn ? self->transfers + 1 : 1;
    self->turn = turn;
}

/* A local channel makes its user wait once the buffer is used up. Another thread can keep this one
 * ready for ever, and then no other fiber would run, and no deadline or cancellation be noticed. */
static void share_thread(lua_State *L, const struct shared_object *self)
{
    if (self->transfers > self->handle->reference.target->capacity &&
        self->turn == current_turn(self))
        driver_share_thread(L, self->runtime, FOREVER);
}

static void prepare_case(lua_State *L, void *object, int offer)
{
    if (offer != 0)
        take_snapshot(L, object, offer, "fiber.select");
    connect_to_inbox(L, object);
}

static struct message *new_offer(lua_State *L, const struct shared_object *self, int offer)
{
    struct message *message = values_to_message(L, offer, self->handle->reference.target);
    if (message != NULL)
        shared_object_note_sending(self, sizeof(*message) + message->size);
    return message;
}

/* If there is no memory for its value, the message stays in the channel. */
static void push_received(lua_State *L, const struct shared_object *self, struct message *message)
{
    if (unlikely(!values_try_push(L, self->runtime, message))) {
        shared_channel_put_back(shared_handle_lock(self->handle), message);
        shared_handle_unlock(self->handle);
        error_raise_top(L, self->runtime);
    }
    region_mark(self->runtime, MARK_TOOK_MESSAGE);
    message_release(message);
}

static const enum attempt attempts[] = {
    [SHARED_MUST_WAIT] = ATTEMPT_MUST_WAIT,
    [SHARED_DONE] = ATTEMPT_DONE,
    [SHARED_CLOSED] = ATTEMPT_CLOSED,
};

static enum attempt try_put(lua_State *L, void *object, int index, int offer)
{
    (void)index;
    struct shared_object *self = object;
    struct message *message = new_offer(L, self, offer);
    if (unlikely(message == NULL))
        raise_out_of_memory(L, self);
    enum shared_result result = shared_channel_put(shared_handle_lock(self->handle), message);
    shared_handle_unlock(self->handle);
    if (result == SHARED_DONE)
        count_transfer(self);
    else
        message_release(message);
    return attempts[result];
}

static enum attempt try_get(lua_State *L, void *object, int index, int offer)
{
    (void)index, (void)offer;
    struct shared_object *self = object;
    struct message *message = NULL;
    enum shared_result result = shared_channel_get(shared_handle_lock(self->handle), &message);
    shared_handle_unlock(self->handle);
    if (result == SHARED_DONE) {
        count_transfer(self);
        push_received(L, self, message);
    }
    return attempts[result];
}

/* A channel as it was at one moment. */
struct view {
    uint32_t capacity, count;
    bool is_closed, has_readers, has_writers;
};

static struct view look_at(const struct shared_object *self)
{
    struct shared_channel *channel = shared_handle_lock(self->handle);
    struct view view = {channel->capacity, channel->count, channel->is_closed,
                        shared_channel_has_waiter(&channel->readers, NULL),
                        shared_channel_has_waiter(&channel->writers, NULL)};
    shared_channel_unlock(channel);
    return view;
}

static bool can_put(const void *object)
{
    struct view view = look_at(object);
    return view.is_closed || view.count < view.capacity || view.has_readers;
}

static bool can_get(const void *object)
{
    struct view view = look_at(object);
    return view.is_closed || view.count > 0 || view.has_writers;
}

static void enqueue_writer(void *object, struct fiber *fiber, struct waiter *waiter)
{
    const struct shared_object *self = object;
    lua_State *L = lua_fiber_of(fiber)->suspended_in;
    shared_handle_add_writer(self->handle, fiber, waiter, new_offer(L, self, lua_gettop(L)));
}

static void enqueue_reader(void *object, struct fiber *fiber, struct waiter *waiter)
{
    shared_handle_add_reader(((const struct shared_object *)object)->handle, fiber, waiter);
}

static enum attempt finish(lua_State *L, struct runtime *runtime, void *object, int index,
                           enum wait_status status, bool receives)
{
    (void)index;
    struct message *message;
    if (!shared_handle_take_result(runtime->scheduler.current, &message))
        raise_out_of_memory(L, object);
    count_transfer(object);
    if (status == WAIT_DONE && receives)
        push_received(L, object, message);
    else
        message_release(message);
    return status == WAIT_DONE ? ATTEMPT_DONE : ATTEMPT_CLOSED;
}

static enum attempt finish_reader(lua_State *L, struct runtime *runtime, void *object, int index,
                                  enum wait_status status)
{
    return finish(L, runtime, object, index, status, true);
}

static enum attempt finish_writer(lua_State *L, struct runtime *runtime, void *object, int index,
                                  enum wait_status status)
{
    /* A reader of a local channel would have taken this. */
    message_drop(L, runtime_current(runtime));
    return finish(L, runtime, object, index, status, false);
}

static const struct waitable getting = {
    .key = "get",
    .noun = "channel",
    .receives = true,
    .test = test,
    .prepare = prepare_case,
    .is_ready = can_get,
    .try_now = try_get,
    .enqueue = enqueue_reader,
    .finish = finish_reader,
};

static const struct waitable putting = {
    .key = "put",
    .noun = "channel",
    .sends = true,
    .test = test,
    .prepare = prepare_case,
    .is_ready = can_put,
    .try_now = try_put,
    .enqueue = enqueue_writer,
    .finish = finish_writer,
};

SINGLE_WAIT(put, false, &putting, single_wait_push_flag, "channel:put", CANCEL_ANY, false);
SINGLE_WAIT(get, false, &getting, channel_push_message, "channel:get", CANCEL_ANY, false);
SINGLE_WAIT(receive, false, &getting, channel_push_flag_and_message, "channel:get", CANCEL_ANY,
            false);
SINGLE_WAIT(iterate, false, &getting, channel_push_count_and_message, "channel:get", CANCEL_ANY,
            false);

static ALWAYS_INLINE int run(lua_State *L, const struct single_wait *wait,
                             struct shared_object *self, nanos timeout)
{
    if (timeout > 0 && self->handle->inbox == NULL)
        connect_to_inbox(L, self);
    if (timeout > 0)
        share_thread(L, self);
    return single_wait_run(L, self->runtime, wait, self, timeout);
}

static int method_put(lua_State *L)
{
    static const struct usage usage = {"usage: channel:put(var [, timeout])", true};
    struct shared_object *self = check_self(L, &usage);
    int count = lua_gettop(L);
    if (unlikely(count < 2))
        argument_fail(L, self->runtime, &usage, "the message is missing");
    nanos timeout = count == 2 ? FOREVER : argument_timeout(L, self->runtime, 3, &usage);
    take_snapshot(L, self, 2, "channel:put");
    return run(L, &put, self, timeout);
}

static int method_get(lua_State *L)
{
    static const struct usage usage = {"usage: channel:get([timeout])", true};
    struct shared_object *self = check_self(L, &usage);
    nanos timeout = lua_gettop(L) == 1 ? FOREVER : argument_timeout(L, self->runtime, 2, &usage);
    return run(L, &get, self, timeout);
}

static int method_recv(lua_State *L)
{
    static const struct usage usage = {"usage: channel:recv([timeout])", true};
    struct shared_object *self = check_self(L, &usage);
    return run(L, &receive, self, argument_timeout(L, self->runtime, 2, &usage));
}

/* The iterator of each(): (channel, count so far) -> count, message */
static int next_message(lua_State *L)
{
    lua_settop(L, 2);
    return run(L, &iterate, check_self(L, USAGE("each()")), FOREVER);
}

/* Its second upvalue is the iterator. */
static int method_each(lua_State *L)
{
    check_self(L, USAGE("each()"));
    lua_pushvalue(L, lua_upvalueindex(2));
    lua_pushvalue(L, 1);
    lua_pushinteger(L, 0);
    return 3;
}

static int method_close(lua_State *L)
{
    const struct shared_object *self = check_self(L, USAGE("close()"));
    struct list discarded;
    list_create(&discarded);
    struct shared_channel *channel = shared_handle_lock(self->handle);
    shared_channel_close(channel, self->runtime->close_discards_buffer ? &discarded : NULL);
    shared_handle_unlock(self->handle);
    message_free_all(&discarded);
    return 0;
}

#define QUERY(name, push, answer) \
    static int method_##name(lua_State *L) \
    { \
        struct view view = look_at(check_self(L, USAGE(#name "()"))); \
        push(L, answer); \
        return 1; \
    }

QUERY(size, lua_pushinteger, view.capacity)
QUERY(count, lua_pushinteger, view.count)
QUERY(is_empty, lua_pushboolean, view.count == 0)
QUERY(is_full, lua_pushboolean, view.count >= view.capacity)
QUERY(is_closed, lua_pushboolean, view.is_closed)
QUERY(has_readers, lua_pushboolean, view.has_readers)
QUERY(has_writers, lua_pushboolean, view.has_writers)

static int to_string(lua_State *L)
{
    struct view view = look_at(check_self(L, USAGE("__tostring()")));
    lua_pushfstring(L, view.is_closed ? "shared channel: closed" : "shared channel: %d",
                    (int)view.count);
    return 1;
}

/* new_shared_channel(capacity) */
static int new_shared_channel(lua_State *L)
{
    shared_object_push(L, runtime_of(L), NULL, (uint32_t)luaL_checkinteger(L, 1));
    return 1;
}

/* The next two are for the items and results of mappings, in channels that nobody waits on.
 * put_at(channel, value, position) -> whether the channel was empty; or what `encode` gives for a
 * value that is refused */
static int put_at(lua_State *L)
{
    struct shared_object *self = test(L, 1);
    int64_t position = (int64_t)lua_tonumber(L, 3);
    bool is_packed = !values_is_own_snapshot(L, 2);
    if (is_packed && values_pack(L, self->runtime, 2, 1) != 1)
        return 3;
    struct message *message = new_offer(L, self, is_packed ? lua_gettop(L) : 2);
    if (message == NULL)
        raise_out_of_memory(L, self);
    message->position = position;
    struct shared_channel *channel = shared_handle_lock(self->handle);
    lua_pushboolean(L, channel->count == 0);
    bool is_put = shared_channel_put(channel, message) == SHARED_DONE;
    shared_channel_unlock(channel);
    if (!is_put)
        message_release(message);
    return 1;
}

/* get_at(channel [, leaves_it]) -> position, value; or nothing */
static int get_at(lua_State *L)
{
    struct shared_object *self = test(L, 1);
    struct message *message = NULL;
    bool leaves_it = lua_toboolean(L, 2);
    struct shared_channel *channel = shared_handle_lock(self->handle);
    if (!leaves_it)
        shared_channel_get(channel, &message);
    else if (channel->count > 0)
        message = message_retain(message_at(channel->buffer.next));
    shared_channel_unlock(channel);
    if (message == NULL)
        return 0;
    lua_pushinteger(L, (lua_Integer)message->position);
    bool is_pushed = values_try_push(L, self->runtime, message);
    message_release(message);
    if (!is_pushed)
        error_raise_top(L, self->runtime);
    return 2;
}

static int count_shared_channels(lua_State *L)
{
    lua_pushinteger(L, (lua_Integer)shared_channel_count_all());
    return 1;
}

void shared_channel_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_shared_channel", new_shared_channel},       {"put_at", put_at}, {"get_at", get_at},
        {"count_shared_channels", count_shared_channels}, {NULL, NULL},
    };
    static const struct waiting_function waits[] = {
        {"put", method_put, .parameters = 3, .results = 1, .is_miscounted = "count < 2"},
        {"get", method_get, .parameters = 2, .results = 1},
        {"recv", method_recv, .parameters = 2, .results = 2},
        {0},
    };
    static const struct waiting_function iterator = {NULL, next_message, .parameters = 2,
                                                     .results = 2};
    static const luaL_Reg methods[] = {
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
        {"__tostring", to_string}, {"__close", method_close}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    object_define_class(L, runtime, &shared_object_tag, "fiber.shared_channel", methods,
                        metamethods);
    shared_object_open(L);
    driver_add_methods(L, runtime, waits);
    lua_getfield(L, -1, "__index");
    lua_pushlightuserdata(L, runtime);
    driver_push_function(L, runtime, &iterator);
    lua_pushcclosure(L, method_each, 2);
    lua_setfield(L, -2, "each");
    lua_setfield(L, -3, "shared_channel_methods");
    lua_pop(L, 1);
    select_add_waitable(L, runtime, &getting);
    select_add_waitable(L, runtime, &putting);
}
