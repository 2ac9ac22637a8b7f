/* Copies Lua values from one state to another, through a message of bytes.
 *
 * A message is a row of blocks. The first has the values, and each later one the contents of one
 * table, to which the others refer by number. So cycles and shared references cost nothing extra,
 * and neither direction recurses, which a fiber's stack might not survive.
 * Messages never leave the process, so numbers are in the machine's own byte order. */
#pragma once

#include "lua/vm/vm.h"

enum {
    /* Tables on the shortest way from a value to any table under it, both ends included. */
    CODEC_MOST_LEVELS = 1000,
    CODEC_MOST_VALUES = 4096,
    CODEC_MOST_BYTES = 1 << 30,
};

enum codec_status { CODEC_OK, CODEC_BAD_TYPE, CODEC_TOO_DEEP, CODEC_TOO_MANY, CODEC_TOO_LARGE };

struct codec_context {
    /* A metatable or a cdata crosses by a name, for which each state has a value of its own. Each
     * of these replaces the value on top of the stack: with its name, or with what the name stands
     * for; or else with nil. */
    void (*to_name)(lua_State *L);
    void (*from_name)(lua_State *L);
    /* The absolute index of a list of values that go beside the message, which names them by their
     * position. The encoder appends to it each userdata that `can_attach`, and maps that to its
     * position. */
    int attachments;
    bool (*can_attach)(lua_State *L, int index);
};

/* Both functions raise only when memory runs out, or from_name does. */

/* Leaves on top of the stack the message for `count` values from the absolute index `first`; or,
 * for CODEC_BAD_TYPE, the value that cannot be copied. May leave others below it. */
enum codec_status codec_encode(lua_State *L, int first, int count,
                               const struct codec_context *context);

/* Pushes the values and returns their count, or pushes nothing and returns -1 if the bytes are no
 * message. */
int codec_decode(lua_State *L, const char *bytes, size_t size, const struct codec_context *context);

/* Pushes the first value of a sound message that begins with a string, whatever the rest costs. */
void codec_decode_first_string(lua_State *L, const char *bytes);
