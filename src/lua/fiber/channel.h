/* Channels of Lua values. core/channel.h decides each transfer; this file moves the message:
 * to and from a waiting fiber, or to and from the ring, a table attached to the userdata. */
#pragma once

#include "core/channel.h"
#include "lua/fiber/region.h"
#include "lua/vm/arguments.h"
#include "lua/wait/waitable.h"

/* What compiled code is in the midst of. See ring_access.c. */
enum claim { CLAIM_NONE, CLAIM_TO_PUT, CLAIM_TO_GET };

/* A larger ring goes when its channel is drained. */
enum { LARGEST_IDLE_RING = 4096 };

struct lua_channel {
    const struct class_tag *tag;
    struct channel core;
    enum claim claim;
    /* What a get leaves on its region: nothing if the messages are only permits or ticks. */
    uint8_t mark;
    /* Whether anything has ever tried to get from it. */
    bool was_read;
    struct runtime *runtime;
    /* What reports call its waits, or NULL. */
    const char *reason;
    /* Set by an owner that must know of the close. */
    void (*on_close)(lua_State *, struct lua_channel *);
    void *owner;
};

extern const struct class_tag channel_tag;
extern const struct waitable channel_getting;

/* Pushes a new channel. */
struct lua_channel *channel_new(lua_State *L, struct runtime *runtime, uint32_t capacity);

/* Grows the ring to the capacity, after which channel_try_put never allocates or raises. */
void channel_reserve(lua_State *L, struct lua_channel *channel, int index);

/* `index` is where the channel is on the stack, `message` where the value is; both absolute. */
enum attempt channel_try_put(lua_State *L, struct lua_channel *channel, int index, int message);

/* Leaves the message on top of the stack if it is done. */
enum attempt channel_try_get(lua_State *L, struct lua_channel *channel, int index);

/* The `push_results` of get, recv and the iterator of each, for any kind of channel. */
int channel_push_message(lua_State *L, void *object, enum attempt attempt);
int channel_push_flag_and_message(lua_State *L, void *object, enum attempt attempt);
int channel_push_count_and_message(lua_State *L, void *object, enum attempt attempt);
