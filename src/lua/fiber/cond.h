#pragma once

#include "lua/vm/runtime.h"

/* The waiters of the cond at `index`, or NULL for any other value. */
struct waitq *cond_waiters(lua_State *L, int index);
