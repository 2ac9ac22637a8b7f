/* Channels that signals are put into. signal.lua checks the names. */
#include "loop/signal.h"

#include "lua/fiber/channel.h"
#include "lua/io/call.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"

/* Signals that arrive while this many are unread are dropped, as the system would merge them. */
enum { SIGNAL_BUFFER = 64 };

/* The courier is a Lua thread with nothing but these on its stack, so that the loop can
 * put a name into the channel without allocating or running Lua code. */
enum { AT_SUBSCRIPTION = 1, AT_CHANNEL, AT_NAMES };

struct subscription {
    lua_State *courier;
    int anchor;
    struct lua_channel *channel;
    struct loop_source source;
    int count;
    struct signal_watch watches[];
};

static void on_signal(struct signal_watch *watch)
{
    struct subscription *subscription = watch->owner;
    lua_State *courier = subscription->courier;
    lua_rawgeti(courier, AT_NAMES, (int)(watch - subscription->watches) + 1);
    channel_try_put(courier, subscription->channel, AT_CHANNEL, AT_NAMES + 1);
    lua_settop(courier, AT_NAMES);
}

static void unsubscribe(lua_State *L, struct lua_channel *channel)
{
    struct subscription *subscription = channel->owner;
    if (channel->runtime->is_closed)
        return;
    for (int i = 0; i < subscription->count; i++)
        signal_watch_stop(&subscription->watches[i]);
    list_remove(&subscription->source.in_loop);
    luaL_unref(L, LUA_REGISTRYINDEX, subscription->anchor);
}

static int number_at(lua_State *L, int position)
{
    lua_rawgeti(L, 2, position);
    int number = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    luaL_argcheck(L, number > 0 && number < NSIG, 2, "signal numbers expected");
    return number;
}

/* subscribe_to_signals(names, numbers) -> channel, or nil, err */
static int subscribe(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct loop *loop = &runtime->loop;
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checktype(L, 2, LUA_TTABLE);
    int count = (int)lua_rawlen(L, 2);
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "fiber.signal: the Lua state is closing");
    for (int i = 1; i <= count; i++) {
        const char *obstacle = signal_find_obstacle(loop, number_at(L, i));
        if (obstacle == NULL)
            continue;
        lua_rawgeti(L, 1, i);
        error_raise(L, runtime, "FiberError", "fiber.signal: cannot watch %s: %s",
                    lua_tostring(L, -1), obstacle);
    }
    if (loop_open(loop) == NULL)
        return call_return_failure(L, runtime, "fiber.signal", errno);

    struct lua_channel *channel = channel_new(L, runtime, SIGNAL_BUFFER);
    int channel_index = lua_gettop(L);
    channel_reserve(L, channel, channel_index);
    lua_State *courier = lua_newthread(L);
    struct subscription *subscription =
        vm_new_userdata(L, sizeof(*subscription) + (size_t)count * sizeof(struct signal_watch));
    *subscription = (struct subscription){.courier = courier, .channel = channel, .count = count};
    lua_pushvalue(L, channel_index);
    lua_pushvalue(L, 1);
    lua_xmove(L, courier, AT_NAMES);
    subscription->anchor = luaL_ref(L, LUA_REGISTRYINDEX);

    channel->on_close = unsubscribe;
    channel->owner = subscription;
    subscription->source.queue = &channel->core.readers;
    list_append(&loop->sources, &subscription->source.in_loop);
    for (int i = 0; i < count; i++) {
        struct signal_watch *watch = &subscription->watches[i];
        *watch = (struct signal_watch){
            .number = number_at(L, i + 1), .deliver = on_signal, .owner = subscription};
        signal_watch_start(watch, loop);
    }
    return 1;
}

void signal_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, subscribe);
    lua_setfield(L, -2, "subscribe_to_signals");
}
