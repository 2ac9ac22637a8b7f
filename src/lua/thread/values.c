#include "lua/thread/values.h"

#include <string.h>

#include "lua/thread/parts.h"
#include "lua/thread/shared_object.h"
#include "lua/wait/driver.h"

/* The first byte of a message. */
enum kind { KIND_NIL, KIND_BOOLEAN, KIND_INTEGER, KIND_FLOAT, KIND_STRING, KIND_PACKED };

/* In a packed snapshot. */
enum { AT_BYTES = 1, FIRST_CHANNEL };

static struct shared_handle *handle_at(lua_State *L, int index)
{
    const struct shared_object *object = object_test(L, index, &shared_object_tag);
    return object != NULL ? shared_object_handle(object) : NULL;
}

static bool is_shared_channel(lua_State *L, int index)
{
    return handle_at(L, index) != NULL;
}

static void call_back(lua_State *L, const char *name)
{
    runtime_push_callback(L, runtime_find(L), name);
    lua_insert(L, -2);
    lua_call(L, 1, 1);
}

static void to_name(lua_State *L)
{
    call_back(L, "to_name");
}

static void from_name(lua_State *L)
{
    call_back(L, "from_name");
}

/* With -1, for a message that has no channels, the list is the empty one of the callbacks. */
static struct codec_context push_context(lua_State *L, struct runtime *runtime, int channel_count)
{
    if (channel_count < 0) {
        runtime_push(L, runtime, KEPT_CALLBACKS);
    } else {
        lua_createtable(L, 1 + channel_count, 0);
        lua_pushboolean(L, false);
        lua_rawseti(L, -2, AT_BYTES);
    }
    return (struct codec_context){to_name, from_name, lua_gettop(L), is_shared_channel};
}

int values_pack(lua_State *L, struct runtime *runtime, int first, int count)
{
    struct codec_context context = push_context(L, runtime, 0);
    enum codec_status status = codec_encode(L, first, count, &context);
    if (status == CODEC_OK) {
        lua_rawseti(L, context.attachments, AT_BYTES);
        lua_settop(L, context.attachments);
        return 1;
    }
    lua_pushnil(L);
    if (status == CODEC_TOO_DEEP)
        lua_pushfstring(L, "tables are nested more than %d deep", CODEC_MOST_LEVELS);
    else if (status == CODEC_TOO_MANY)
        lua_pushfstring(L, "there are more than %d", CODEC_MOST_VALUES - 1);
    else if (status == CODEC_TOO_LARGE)
        lua_pushfstring(L, "they take more than %d bytes", CODEC_MOST_BYTES);
    else
        lua_pushnil(L);
    lua_pushvalue(L, -3);
    return 3;
}

static ALWAYS_INLINE struct message *new_message(enum kind kind, const void *bytes, size_t size,
                                                 uint32_t reference_count)
{
    struct message *message = message_new(1 + size, reference_count);
    if (message != NULL) {
        message->bytes[0] = (char)kind;
        memcpy(message->bytes + 1, bytes, size);
    }
    return message;
}

struct message *values_string_to_message(const char *bytes, size_t size)
{
    return size <= CODEC_MOST_BYTES ? new_message(KIND_STRING, bytes, size, 0) : NULL;
}

static struct message *packed_to_message(lua_State *L, int index, struct shared_channel *holder)
{
    size_t size;
    lua_rawgeti(L, index, AT_BYTES);
    const char *bytes = lua_tolstring(L, -1, &size);
    lua_pop(L, 1);
    uint32_t count = (uint32_t)lua_rawlen(L, index) - 1;
    struct message *message = new_message(KIND_PACKED, bytes, size, count);
    for (uint32_t i = 0; i < count && message != NULL; i++) {
        lua_rawgeti(L, index, FIRST_CHANNEL + (int)i);
        struct shared_handle *handle = handle_at(L, -1);
        lua_pop(L, 1);
        if (handle != NULL) {
            shared_handle_share(handle, &message->references[i], holder);
            continue;
        }
        /* The collector has taken it since, from under a finalizer. */
        message->reference_count = i;
        message_release(message);
        message = NULL;
    }
    return message;
}

struct message *values_to_message(lua_State *L, int index, struct shared_channel *holder)
{
    switch (lua_type(L, index)) {
    case LUA_TNUMBER:
        if (lua_isinteger(L, index))
            return new_message(KIND_INTEGER, &(lua_Integer){lua_tointeger(L, index)},
                               sizeof(lua_Integer), 0);
        return new_message(KIND_FLOAT, &(lua_Number){lua_tonumber(L, index)}, sizeof(lua_Number),
                           0);
    case LUA_TBOOLEAN:
        return new_message(KIND_BOOLEAN, &(char){(char)lua_toboolean(L, index)}, 1, 0);
    case LUA_TSTRING:
        return new_message(KIND_STRING, lua_tostring(L, index), lua_rawlen(L, index), 0);
    case LUA_TTABLE:
        return packed_to_message(L, index, holder);
    default:
        return new_message(KIND_NIL, "", 0, 0);
    }
}

static OUT_OF_LINE int push_packed(lua_State *L, struct runtime *runtime,
                                   const struct message *message)
{
    int channel_count = (int)message->reference_count;
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    struct codec_context context = push_context(L, runtime, channel_count > 0 ? channel_count : -1);
    for (int i = 0; i < channel_count; i++) {
        shared_object_push(L, runtime, message->references[i].target, 0);
        lua_rawseti(L, context.attachments, FIRST_CHANNEL + i);
    }
    int count = codec_decode(L, message->bytes + 1, message->size - 1, &context);
    ASSERT(count >= 0);
    lua_remove(L, context.attachments);
    return count;
}

int values_push(lua_State *L, struct runtime *runtime, const struct message *message)
{
    const char *bytes = message->bytes + 1;
    lua_Integer integer;
    lua_Number number;
    switch ((enum kind)message->bytes[0]) {
    case KIND_NIL:
        lua_pushnil(L);
        break;
    case KIND_BOOLEAN:
        lua_pushboolean(L, *bytes);
        break;
    case KIND_INTEGER:
        memcpy(&integer, bytes, sizeof(integer));
        lua_pushinteger(L, integer);
        break;
    case KIND_FLOAT:
        memcpy(&number, bytes, sizeof(number));
        lua_pushnumber(L, number);
        break;
    case KIND_STRING:
        lua_pushlstring(L, bytes, message->size - 1);
        break;
    case KIND_PACKED:
        return push_packed(L, runtime, message);
    }
    return 1;
}

static int push_unprotected(lua_State *L)
{
    const struct message *message = lua_touserdata(L, 1);
    return values_push(L, runtime_of(L), message);
}

bool values_try_push(lua_State *L, struct runtime *runtime, const struct message *message)
{
    if (message->bytes[0] < KIND_STRING)
        return values_push(L, runtime, message);
    runtime_push(L, runtime, KEPT_PUSH_MESSAGE);
    lua_pushlightuserdata(L, (void *)message);
    return lua_pcall(L, 1, 1, 0) == 0;
}

void values_push_first_string(lua_State *L, const struct message *message)
{
    ASSERT(message->bytes[0] == KIND_PACKED);
    codec_decode_first_string(L, message->bytes + 1);
}

/* encode(...) -> as values_pack */
static int encode(lua_State *L)
{
    return values_pack(L, runtime_of(L), 1, lua_gettop(L));
}

void values_open(lua_State *L, struct runtime *runtime)
{
    runtime_set_functions(L, runtime, (const luaL_Reg[]){{"encode", encode}, {NULL, NULL}});
    runtime_push_function(L, runtime, push_unprotected);
    runtime_keep(L, runtime, KEPT_PUSH_MESSAGE);
}
