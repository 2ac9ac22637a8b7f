/* The part of fiber.core for the stand-alone interpreters. */
#pragma once

#include "lua/vm/runtime.h"

/* Does nothing under any other host. */
void standalone_open(lua_State *L, struct runtime *runtime);
