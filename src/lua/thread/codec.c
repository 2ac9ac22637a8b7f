#include "lua/thread/codec.h"

#include <math.h>
#include <string.h>

enum tag {
    TAG_NIL,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INTEGER,
    TAG_FLOAT,
    TAG_STRING,
    TAG_TABLE,
    TAG_ATTACHED,
    TAG_NULL,
};

/* Followed by `size` bytes: the values of the keys from 1 up, then the other keys and values. */
struct block {
    uint32_t size;
    uint32_t list_count;
    uint32_t pair_count;
    /* The number of its block, or 0. With IS_NAME, the bytes are a name instead. */
    uint32_t metatable;
};

#define IS_NAME UINT32_MAX

/* LuaJIT's headers do not give it. */
enum { TYPE_CDATA = 10 };

enum {
    /* So many tables of a message are kept on the stack, and only the rest in a list. */
    FEW_TABLES = 8,
    WORKING_SLOTS = FEW_TABLES + 8,
    SMALL_MESSAGE = 1024,
    /* A message that outgrows this is measured first, and then written in a second pass. So one
     * that is too large is refused before it has cost that much memory. */
    LARGE_MESSAGE = 16 << 20,
};

/* `tables` is the stack slot of the list, and the slots of the few lie above it. */
static void push_numbered(lua_State *L, int tables, uint32_t number)
{
    if (number <= FEW_TABLES)
        lua_pushvalue(L, tables + (int)number);
    else
        lua_rawgeti(L, tables, (int)number);
}

/* Pops a value. The numbers come in order. */
static void keep_numbered(lua_State *L, int tables, uint32_t number)
{
    if (number == FEW_TABLES + 1) {
        lua_newtable(L);
        lua_replace(L, tables);
    }
    if (number <= FEW_TABLES)
        lua_replace(L, tables + (int)number);
    else
        lua_rawseti(L, tables, (int)number);
}

struct encoder {
    lua_State *L;
    /* The first failure. Nothing is written after it. */
    enum codec_status status;
    char *bytes;
    size_t size;
    size_t capacity;
    bool is_measuring;
    /* Stack slots: for the userdata that owns `bytes`, so that an error leaks nothing; and for
     * the tables that are met. Their list also maps them to their numbers. */
    int buffer;
    int tables;
    const struct codec_context *context;
    uint32_t table_count;
    const void *few[FEW_TABLES];
};

static void reserve(struct encoder *encoder, size_t capacity)
{
    char *larger = vm_new_userdata(encoder->L, capacity);
    encoder->bytes = memcpy(larger, encoder->bytes, encoder->size);
    encoder->capacity = capacity;
    lua_replace(encoder->L, encoder->buffer);
}

/* Returns whether the bytes are to be written. */
static OUT_OF_LINE bool grow(struct encoder *encoder, size_t extra)
{
    if (extra > CODEC_MOST_BYTES - encoder->size) {
        encoder->status = CODEC_TOO_LARGE;
        return false;
    }
    encoder->is_measuring = encoder->size + extra > LARGE_MESSAGE;
    if (encoder->is_measuring)
        encoder->capacity = encoder->size += extra;
    else
        reserve(encoder, 2 * encoder->size + extra + SMALL_MESSAGE);
    return !encoder->is_measuring;
}

static ALWAYS_INLINE void put(struct encoder *encoder, const void *bytes, size_t size)
{
    if (unlikely(size >= encoder->capacity - encoder->size) && !grow(encoder, size))
        return;
    memcpy(encoder->bytes + encoder->size, bytes, size);
    encoder->size += size;
}

static ALWAYS_INLINE void put_tag(struct encoder *encoder, enum tag tag)
{
    put(encoder, &(uint8_t){tag}, 1);
}

/* The number of the table or the name at `index`. One that is new joins those yet to be written. */
static uint32_t number_table(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    const void *address = lua_topointer(L, index);
    uint32_t number = 0;
    while (number < encoder->table_count && number < FEW_TABLES) {
        if (encoder->few[number++] == address)
            return number;
    }
    if (encoder->table_count > FEW_TABLES) {
        lua_pushvalue(L, index);
        lua_rawget(L, encoder->tables);
        number = (uint32_t)lua_tointeger(L, -1);
        lua_pop(L, 1);
        if (number != 0)
            return number;
    }
    number = ++encoder->table_count;
    lua_pushvalue(L, index);
    keep_numbered(L, encoder->tables, number);
    if (number <= FEW_TABLES) {
        encoder->few[number - 1] = address;
    } else {
        lua_pushvalue(L, index);
        lua_pushinteger(L, number);
        lua_rawset(L, encoder->tables);
    }
    return number;
}

/* Pops a value, and returns the number of its name; or 0, if it has none. */
static uint32_t number_name(struct encoder *encoder)
{
    lua_State *L = encoder->L;
    encoder->context->to_name(L);
    uint32_t number = lua_isnil(L, -1) ? 0 : number_table(encoder, lua_gettop(L));
    lua_pop(L, 1);
    return number;
}

static void refuse(struct encoder *encoder, int index)
{
    lua_pushvalue(encoder->L, index);
    encoder->status = CODEC_BAD_TYPE;
}

static uint32_t attach(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    int list = encoder->context->attachments;
    lua_pushvalue(L, index);
    lua_rawget(L, list);
    int position = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    if (position == 0) {
        position = (int)lua_rawlen(L, list) + 1;
        lua_pushvalue(L, index);
        lua_rawseti(L, list, position);
        lua_pushvalue(L, index);
        lua_pushinteger(L, position);
        lua_rawset(L, list);
    }
    return (uint32_t)position;
}

static bool put_value(struct encoder *encoder, int index)
{
    lua_State *L = encoder->L;
    int type = lua_type(L, index);
    if (type == LUA_TNUMBER && lua_isinteger(L, index)) {
        put_tag(encoder, TAG_INTEGER);
        put(encoder, &(lua_Integer){lua_tointeger(L, index)}, sizeof(lua_Integer));
    } else if (type == LUA_TNUMBER) {
        put_tag(encoder, TAG_FLOAT);
        put(encoder, &(lua_Number){lua_tonumber(L, index)}, sizeof(lua_Number));
    } else if (type == LUA_TSTRING) {
        size_t length;
        const char *text = lua_tolstring(L, index, &length);
        put_tag(encoder, TAG_STRING);
        put(encoder, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
        put(encoder, text, length);
    } else if (type == LUA_TTABLE) {
        put_tag(encoder, TAG_TABLE);
        put(encoder, &(uint32_t){number_table(encoder, index)}, sizeof(uint32_t));
    } else if (type == LUA_TBOOLEAN) {
        put_tag(encoder, lua_toboolean(L, index) ? TAG_TRUE : TAG_FALSE);
    } else if (type == LUA_TNIL) {
        put_tag(encoder, TAG_NIL);
    } else if (type == LUA_TUSERDATA && encoder->context->can_attach(L, index)) {
        put_tag(encoder, TAG_ATTACHED);
        put(encoder, &(uint32_t){attach(encoder, index)}, sizeof(uint32_t));
    } else if (type == LUA_TLIGHTUSERDATA && lua_touserdata(L, index) == NULL) {
        put_tag(encoder, TAG_NULL);
    } else {
        lua_pushvalue(L, index);
        uint32_t number = type == TYPE_CDATA ? number_name(encoder) : 0;
        put_tag(encoder, TAG_TABLE);
        put(encoder, &number, sizeof(number));
        if (number == 0)
            refuse(encoder, index);
    }
    return encoder->status == CODEC_OK;
}

/* Makes room for a block's header, and returns where it is. */
static size_t begin_block(struct encoder *encoder)
{
    size_t start = encoder->size;
    put(encoder, &(struct block){0}, sizeof(struct block));
    return start;
}

static void end_block(struct encoder *encoder, size_t start, struct block block)
{
    if (encoder->status != CODEC_OK || encoder->is_measuring)
        return;
    block.size = (uint32_t)(encoder->size - start - sizeof(block));
    memcpy(encoder->bytes + start, &block, sizeof(block));
}

static void put_table(struct encoder *encoder, uint32_t number, int level)
{
    lua_State *L = encoder->L;
    struct block block = {0};
    size_t start = begin_block(encoder);
    push_numbered(L, encoder->tables, number);
    int table = lua_gettop(L);
    int key = table + 1;
    bool is_name = lua_type(L, table) == LUA_TSTRING;
    if (is_name) {
        put(encoder, lua_tostring(L, table), lua_rawlen(L, table));
        block.metatable = IS_NAME;
    } else if (level > CODEC_MOST_LEVELS) {
        encoder->status = CODEC_TOO_DEEP;
        return;
    } else if (lua_getmetatable(L, table) && (block.metatable = number_name(encoder)) == 0) {
        refuse(encoder, table);
        return;
    }
    for (lua_pushnil(L); !is_name && lua_next(L, table); lua_pop(L, 1)) {
        bool is_listed = block.pair_count == 0 && lua_type(L, key) == LUA_TNUMBER &&
                         lua_tonumber(L, key) == block.list_count + 1;
        if (!(is_listed || put_value(encoder, key)) || !put_value(encoder, key + 1))
            return;
        block.list_count += is_listed;
        block.pair_count += !is_listed;
    }
    lua_settop(L, table - 1);
    end_block(encoder, start, block);
}

/* Tables are numbered as they are met, so each level follows the one above it. */
static void put_tables(struct encoder *encoder)
{
    uint32_t last_of_level = 0;
    int level = 0;
    for (uint32_t number = 1; number <= encoder->table_count && encoder->status == CODEC_OK;
         number++) {
        if (number > last_of_level) {
            last_of_level = encoder->table_count;
            level++;
        }
        put_table(encoder, number, level);
    }
}

static void put_message(struct encoder *encoder, int first, int count)
{
    size_t start = begin_block(encoder);
    for (int i = 0; i < count && encoder->status == CODEC_OK; i++)
        put_value(encoder, first + i);
    end_block(encoder, start, (struct block){.list_count = (uint32_t)count});
    put_tables(encoder);
}

enum codec_status codec_encode(lua_State *L, int first, int count,
                               const struct codec_context *context)
{
    if (count > CODEC_MOST_VALUES)
        return CODEC_TOO_MANY;
    luaL_checkstack(L, WORKING_SLOTS, NULL);
    char small[SMALL_MESSAGE];
    int top = lua_gettop(L);
    struct encoder encoder = {
        .L = L,
        .bytes = small,
        .capacity = sizeof(small),
        .buffer = top + 1,
        .tables = top + 2,
        .context = context,
    };
    lua_settop(L, encoder.tables + FEW_TABLES);
    put_message(&encoder, first, count);
    /* More than once only if a finalizer adds to the tables meanwhile. */
    while (encoder.is_measuring && encoder.status == CODEC_OK) {
        size_t needed = encoder.size;
        encoder.size = encoder.table_count = 0;
        encoder.is_measuring = false;
        reserve(&encoder, needed + 1);
        put_message(&encoder, first, count);
    }
    if (encoder.status == CODEC_OK)
        lua_pushlstring(L, encoder.bytes, encoder.size);
    return encoder.status;
}

struct reader {
    const char *at;
    size_t left;
};

struct decoder {
    lua_State *L;
    /* See push_numbered. */
    int tables;
    uint32_t table_count;
    const struct codec_context *context;
};

/* Passes over `size` bytes and returns them, or returns NULL if fewer are left. */
static ALWAYS_INLINE const char *take(struct reader *reader, size_t size)
{
    if (unlikely(size > reader->left))
        return NULL;
    reader->at += size;
    reader->left -= size;
    return reader->at - size;
}

static ALWAYS_INLINE bool get(struct reader *reader, void *target, size_t size)
{
    const char *bytes = take(reader, size);
    if (likely(bytes != NULL))
        memcpy(target, bytes, size);
    return bytes != NULL;
}

/* Counts are checked against the size, so that a short message cannot ask for a huge table. */
static bool get_block(struct reader *message, struct block *block, struct reader *contents)
{
    if (!get(message, block, sizeof(*block)))
        return false;
    *contents = (struct reader){.at = take(message, block->size), .left = block->size};
    return contents->at != NULL &&
           block->list_count + 2 * (uint64_t)block->pair_count <= block->size;
}

static bool push_value(const struct decoder *decoder, struct reader *reader)
{
    lua_State *L = decoder->L;
    uint8_t tag;
    lua_Integer integer;
    lua_Number number;
    uint32_t word;
    if (!get(reader, &tag, 1))
        return false;
    if (tag == TAG_INTEGER && get(reader, &integer, sizeof(integer)))
        lua_pushinteger(L, integer);
    else if (tag == TAG_FLOAT && get(reader, &number, sizeof(number)))
        lua_pushnumber(L, number);
    else if (tag == TAG_STRING && get(reader, &word, sizeof(word)) && word <= reader->left)
        lua_pushlstring(L, take(reader, word), word);
    else if (tag == TAG_TABLE && get(reader, &word, sizeof(word)) &&
             word - 1 < decoder->table_count)
        push_numbered(L, decoder->tables, word);
    else if (tag == TAG_FALSE || tag == TAG_TRUE)
        lua_pushboolean(L, tag == TAG_TRUE);
    else if (tag == TAG_NULL)
        lua_pushlightuserdata(L, NULL);
    else if (tag == TAG_NIL)
        lua_pushnil(L);
    else if (tag == TAG_ATTACHED && get(reader, &word, sizeof(word)) &&
             word - 1 < lua_rawlen(L, decoder->context->attachments))
        lua_rawgeti(L, decoder->context->attachments, (int)word);
    else
        return false;
    return true;
}

static bool create_tables(struct decoder *decoder, struct reader blocks)
{
    lua_State *L = decoder->L;
    struct block block;
    struct reader contents;
    if (blocks.left > 0)
        lua_settop(L, decoder->tables + FEW_TABLES);
    while (blocks.left > 0) {
        if (!get_block(&blocks, &block, &contents))
            return false;
        if (block.metatable == IS_NAME) {
            lua_pushlstring(L, contents.at, contents.left);
            decoder->context->from_name(L);
        } else {
            lua_createtable(L, (int)block.list_count, (int)block.pair_count);
        }
        if (lua_isnil(L, -1))
            return false;
        keep_numbered(L, decoder->tables, ++decoder->table_count);
    }
    return true;
}

static bool is_valid_key(lua_State *L, int index)
{
    int type = lua_type(L, index);
    return type != LUA_TNIL && !(type == LUA_TNUMBER && isnan(lua_tonumber(L, index)));
}

/* Fills the table on top of the stack. */
static bool fill_table(const struct decoder *decoder, struct block block, struct reader contents)
{
    lua_State *L = decoder->L;
    for (uint32_t position = 1; position <= block.list_count; position++) {
        if (!push_value(decoder, &contents))
            return false;
        lua_rawseti(L, -2, (int)position);
    }
    for (uint32_t i = 0; i < block.pair_count; i++) {
        if (!push_value(decoder, &contents) || !is_valid_key(L, -1) ||
            !push_value(decoder, &contents))
            return false;
        lua_rawset(L, -3);
    }
    if (block.metatable > decoder->table_count)
        return false;
    if (block.metatable != 0) {
        push_numbered(L, decoder->tables, block.metatable);
        if (!lua_istable(L, -1))
            return false;
        lua_setmetatable(L, -2);
    }
    return contents.left == 0;
}

static bool fill_tables(const struct decoder *decoder, struct reader blocks)
{
    struct block block;
    struct reader contents;
    for (uint32_t number = 1; get_block(&blocks, &block, &contents); number++) {
        push_numbered(decoder->L, decoder->tables, number);
        if (block.metatable != IS_NAME && !fill_table(decoder, block, contents))
            return false;
        lua_pop(decoder->L, 1);
    }
    return true;
}

int codec_decode(lua_State *L, const char *bytes, size_t size, const struct codec_context *context)
{
    struct reader blocks = {.at = bytes, .left = size};
    struct block block;
    struct reader values;
    if (size > CODEC_MOST_BYTES || !get_block(&blocks, &block, &values) ||
        block.list_count > CODEC_MOST_VALUES)
        return -1;
    int count = (int)block.list_count;
    luaL_checkstack(L, count + WORKING_SLOTS, "too many values");
    struct decoder decoder = {.L = L, .tables = lua_gettop(L) + 1, .context = context};
    bool is_sound = create_tables(&decoder, blocks) && fill_tables(&decoder, blocks);
    for (int i = 0; i < count && is_sound; i++)
        is_sound = push_value(&decoder, &values);
    if (!is_sound || values.left > 0) {
        lua_settop(L, decoder.tables - 1);
        return -1;
    }
    if (decoder.table_count > 0) {
        for (int i = 0; i < count; i++)
            lua_copy(L, i - count, decoder.tables + i);
        lua_settop(L, decoder.tables + count - 1);
    }
    return count;
}

void codec_decode_first_string(lua_State *L, const char *bytes)
{
    const char *value = bytes + sizeof(struct block);
    ASSERT(*value == TAG_STRING);
    uint32_t length;
    memcpy(&length, value + 1, sizeof(length));
    lua_pushlstring(L, value + 1 + sizeof(length), length);
}
