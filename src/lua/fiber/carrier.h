/* Starting fibers, and running their functions on a carrier's stack and Lua thread. */
#pragma once

#include "lua/vm/runtime.h"

/* The two are the scheduler's `carry` and `forget`. */
void carrier_carry(struct fiber *fiber);
void carrier_forget(struct fiber *fiber);
