/* fiber.llhttp, the private module under fiber.httpd and fiber.websocket. No call of it waits.
 * lua/fiber/types/llhttp.lua describes them. */
#pragma once

#include <lauxlib.h>

/* To the table on top of the stack. */
void websocket_add_functions(lua_State *L);
