/* What WebSocket needs of libcrypto, and its two loops over every byte. */
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdbool.h>

#include "httpd/parts.h"

enum { MASK_SIZE = 4, KEY_SIZE = 16, BLOCK_SIZE = 1024 };

static int push_base64(lua_State *L, const unsigned char *bytes, int size)
{
    unsigned char text[2 * SHA_DIGEST_LENGTH];
    lua_pushlstring(L, (char *)text, (size_t)EVP_EncodeBlock(text, bytes, size));
    return 1;
}

static void randomise(lua_State *L, unsigned char *bytes, int size)
{
    if (RAND_bytes(bytes, size) != 1)
        luaL_error(L, "OpenSSL has no random bytes");
}

static int new_key(lua_State *L)
{
    unsigned char key[KEY_SIZE];
    randomise(L, key, KEY_SIZE);
    return push_base64(L, key, KEY_SIZE);
}

static int answer_key(lua_State *L)
{
    size_t size;
    lua_pushfstring(L, "%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", luaL_checkstring(L, 1));
    const unsigned char *text = (const unsigned char *)lua_tolstring(L, -1, &size);
    unsigned char digest[SHA_DIGEST_LENGTH];
    if (SHA1(text, size, digest) == NULL)
        return luaL_error(L, "OpenSSL has no SHA-1");
    return push_base64(L, digest, SHA_DIGEST_LENGTH);
}

static int new_mask(lua_State *L)
{
    unsigned char mask[MASK_SIZE];
    randomise(L, mask, MASK_SIZE);
    lua_pushlstring(L, (char *)mask, MASK_SIZE);
    return 1;
}

static int apply_mask(lua_State *L)
{
    size_t size, mask_size;
    const char *bytes = luaL_checklstring(L, 1, &size);
    const char *mask = luaL_checklstring(L, 2, &mask_size);
    luaL_argcheck(L, mask_size == MASK_SIZE, 2, "not a mask");
    luaL_Buffer result;
    luaL_buffinit(L, &result);
    for (size_t done = 0; done < size; done += BLOCK_SIZE) {
        char block[BLOCK_SIZE];
        size_t count = size - done < BLOCK_SIZE ? size - done : BLOCK_SIZE;
        for (size_t i = 0; i < count; i++)
            block[i] = (char)(bytes[done + i] ^ mask[i % MASK_SIZE]);
        luaL_addlstring(&result, block, count);
    }
    luaL_pushresult(&result);
    return 1;
}

static int is_utf8(lua_State *L)
{
    /* By the count of bytes that follow the first. A smaller code has a shorter form. */
    static const unsigned least_code[] = {0, 0x80, 0x800, 0x10000};
    size_t size;
    const unsigned char *next = (const unsigned char *)luaL_checklstring(L, 1, &size);
    bool is_valid = true;
    for (const unsigned char *end = next + size; is_valid && next < end;) {
        unsigned code = *next++;
        if (code < 0x80)
            continue;
        int count = code >= 0xF0 ? 3 : code >= 0xE0 ? 2 : 1;
        is_valid = code >= 0xC0 && code < 0xF8;
        code &= 0x3FU >> count;
        /* The NUL behind a Lua string ends a sequence that is cut short. */
        for (int i = 0; is_valid && i < count; i++) {
            is_valid = (*next & 0xC0) == 0x80;
            code = code << 6 | (*next++ & 0x3FU);
        }
        is_valid &= code >= least_code[count] && code <= 0x10FFFF && code >> 11 != 0xD800 >> 11;
    }
    lua_pushboolean(L, is_valid);
    return 1;
}

void websocket_add_functions(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new_key", new_key},       {"answer_key", answer_key}, {"new_mask", new_mask},
        {"apply_mask", apply_mask}, {"is_utf8", is_utf8},       {NULL, NULL},
    };
    /* A worker thread may be inside OpenSSL when the process exits. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    luaL_setfuncs(L, functions, 0);
}
