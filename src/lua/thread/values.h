/* Lua values as messages for other threads. */
#pragma once

#include "lua/vm/runtime.h"
#include "thread/message.h"

/* A message with the string at `index`, or NULL if there is none, or no memory. */
struct message *values_to_message(lua_State *L, int index);

/* Pushes the values in a message of the codec, and returns their count. */
int values_push(lua_State *L, struct runtime *runtime, const struct message *message);
