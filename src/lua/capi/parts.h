/* The part of fiber.core that implements include/fiber.h. */
#pragma once

#include "lua/vm/runtime.h"

void capi_open(lua_State *L, struct runtime *runtime);
