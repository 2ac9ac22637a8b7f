/* A response's head and trailers, from their lines to Lua values. curl_easy_nextheader would go
 * over all the headers for each one, so a server could hold the thread with many. */
#pragma once

#include <lua.h>
#include <stddef.h>

/* Pushes the major and the minor version and the reason, from the line with which `head` begins. */
void fields_push_status_line(lua_State *L, const char *head, size_t size);

/* Pushes a table with the first value of each lower-case name; and a list of the names and values
 * that repeat one, or nil. The names in `lines`, which must not be folded, become lower-case. */
void fields_push(lua_State *L, char *lines, size_t size);
