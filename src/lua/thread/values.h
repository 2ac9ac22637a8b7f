/* Lua values as messages for other threads.
 *
 * A message is made from a snapshot: a Lua value that later changes cannot affect, and that the
 * collector frees if it is never sent. Nil, a boolean, a number or a string is its own snapshot. A
 * packed one is that of any values: a list of the codec's bytes and the shared channels among them.
 */
#pragma once

#include "lua/thread/codec.h"
#include "lua/vm/runtime.h"
#include "thread/message.h"

static inline bool values_is_own_snapshot(lua_State *L, int index)
{
    int type = lua_type(L, index);
    return type == LUA_TNUMBER || type == LUA_TBOOLEAN || type == LUA_TNIL ||
           (type == LUA_TSTRING && lua_rawlen(L, index) <= CODEC_MOST_BYTES);
}

/* Leaves on top of the stack the packed snapshot of `count` values from the absolute index `first`,
 * and returns 1. Else returns 3, for: nil; the limit that they pass, or nil; the value at fault. */
int values_pack(lua_State *L, struct runtime *runtime, int first, int count);

/* A message for `holder` from the snapshot at `index`, or NULL for no memory. Never raises. */
struct message *values_to_message(lua_State *L, int index, struct shared_channel *holder);

/* The same for a string, without a Lua state. */
struct message *values_string_to_message(const char *bytes, size_t size);

/* Pushes the values in a message, and returns their count. */
int values_push(lua_State *L, struct runtime *runtime, const struct message *message);

/* For a message of one value: pushes that; or the error, and returns false. Never raises. */
bool values_try_push(lua_State *L, struct runtime *runtime, const struct message *message);

/* Pushes the first value of a packed message, which must be a string. */
void values_push_first_string(lua_State *L, const struct message *message);
