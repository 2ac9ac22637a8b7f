/* require('fiber.curl'): private to fiber.http, and described in lua/fiber/types/curl.lua.
 * Nothing here waits or switches. */
#include <errno.h>
#include <lauxlib.h>
#include <lua.h>
#include <string.h>

#include "http/driver.h"

#if !CURL_AT_LEAST_VERSION(7, 87, 0)
#error "fiber.http needs libcurl 7.87 or later"
#endif

#define DRIVER_CLASS "fiber.curl.driver"
#define TRANSFER_CLASS "fiber.curl.transfer"
/* The upvalue of new_transfer: struct curl_easyoption pointers by name. */
#define OPTIONS lua_upvalueindex(1)

static void *new_object(lua_State *L, const char *class, size_t size)
{
    void *object = memset(lua_newuserdata(L, size), 0, size);
    luaL_setmetatable(L, class);
    return object;
}

static int push_failure(lua_State *L, const char *message, int code)
{
    lua_pushnil(L);
    lua_pushstring(L, message);
    lua_pushinteger(L, code);
    return 3;
}

static struct driver *check_driver(lua_State *L)
{
    struct driver *driver = luaL_checkudata(L, 1, DRIVER_CLASS);
    luaL_argcheck(L, driver->multi != NULL, 1, "the HTTP client is closed");
    return driver;
}

static struct transfer *check_transfer(lua_State *L, int index)
{
    struct transfer *transfer = luaL_checkudata(L, index, TRANSFER_CLASS);
    luaL_argcheck(L, transfer->easy != NULL, index, "the transfer is closed");
    return transfer;
}

static int new_driver(lua_State *L)
{
    long kept_connections = (long)luaL_checkinteger(L, 1);
    long connection_limit = (long)luaL_checkinteger(L, 2);
    struct driver *driver = new_object(L, DRIVER_CLASS, sizeof(*driver));
    if (!driver_create(driver, kept_connections, connection_limit))
        return push_failure(L, strerror(errno), errno);
    return 1;
}

static int driver_getfd(lua_State *L)
{
    lua_pushinteger(L, check_driver(L)->epoll_fd);
    return 1;
}

static int push_outcome(lua_State *L, CURLMcode code)
{
    if (code != CURLM_OK)
        return push_failure(L, curl_multi_strerror(code), CURLE_FAILED_INIT);
    lua_pushboolean(L, true);
    return 1;
}

static int driver_start_method(lua_State *L)
{
    struct transfer *transfer = check_transfer(L, 2);
    transfer->id = (long)luaL_checkinteger(L, 3);
    return push_outcome(L, driver_start(check_driver(L), transfer));
}

static int driver_advance_method(lua_State *L)
{
    return push_outcome(L, driver_advance(check_driver(L)));
}

static int driver_take_ended_method(lua_State *L)
{
    const struct transfer *transfer = driver_take_ended(check_driver(L));
    if (transfer == NULL)
        return 0;
    lua_pushinteger(L, transfer->id);
    return 1;
}

static int driver_close(lua_State *L)
{
    driver_destroy(luaL_checkudata(L, 1, DRIVER_CLASS));
    return 0;
}

/* Sets the option whose name and value are on top of the stack. */
static CURLcode set_option(lua_State *L, CURL *easy)
{
    lua_pushvalue(L, -2);
    lua_rawget(L, OPTIONS);
    const struct curl_easyoption *option = lua_touserdata(L, -1);
    lua_pop(L, 1);
    switch (option != NULL ? option->type : CURLOT_OBJECT) {
    case CURLOT_LONG:
    case CURLOT_VALUES:
        return curl_easy_setopt(easy, option->id, (long)lua_tointeger(L, -1));
    case CURLOT_OFF_T:
        return curl_easy_setopt(easy, option->id, (curl_off_t)lua_tointeger(L, -1));
    case CURLOT_STRING:
        return curl_easy_setopt(easy, option->id, lua_tostring(L, -1));
    default:
        return CURLE_UNKNOWN_OPTION;
    }
}

static int new_transfer(lua_State *L)
{
    enum { SETTINGS = 1, HEADER_LINES, BODY, HEAD_LIMIT, BODY_LIMIT };
    luaL_checktype(L, SETTINGS, LUA_TTABLE);
    luaL_checktype(L, HEADER_LINES, LUA_TTABLE);
    size_t body_size;
    const char *body = luaL_optlstring(L, BODY, NULL, &body_size);
    size_t head_limit = (size_t)luaL_checkinteger(L, HEAD_LIMIT);
    size_t body_limit = (size_t)luaL_checkinteger(L, BODY_LIMIT);
    struct transfer *transfer = new_object(L, TRANSFER_CLASS, sizeof(*transfer));
    int top = lua_gettop(L);

    CURLcode code = transfer_create(transfer, head_limit, body_limit);
    if (code == CURLE_OK && body != NULL)
        code = transfer_set_body(transfer, body, body_size);
    for (lua_pushnil(L); code == CURLE_OK && lua_next(L, SETTINGS); lua_pop(L, 1))
        code = set_option(L, transfer->easy);
    lua_settop(L, top);
    for (int i = 1; code == CURLE_OK; i++) {
        lua_rawgeti(L, HEADER_LINES, i);
        if (!lua_isstring(L, -1))
            break;
        code = transfer_add_header(transfer, lua_tostring(L, -1));
        lua_pop(L, 1);
    }
    lua_settop(L, top);
    if (code == CURLE_OK)
        return 1;
    transfer_destroy(transfer);
    return push_failure(L, curl_easy_strerror(code), (int)code);
}

static void set_text(lua_State *L, const char *field, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
}

static void set_url(lua_State *L, const char *field, CURL *easy, CURLINFO info)
{
    char *url = NULL;
    curl_easy_getinfo(easy, info, &url);
    set_text(L, field, url);
}

static void set_number(lua_State *L, const char *field, CURL *easy, CURLINFO info)
{
    long number = 0;
    curl_easy_getinfo(easy, info, &number);
    lua_pushinteger(L, number);
    lua_setfield(L, -2, field);
}

static void set_bytes(lua_State *L, const char *field, const struct sink *sink)
{
    lua_pushlstring(L, sink->size > 0 ? sink->bytes : "", sink->size);
    lua_setfield(L, -2, field);
}

static int transfer_outcome(lua_State *L)
{
    const struct transfer *transfer = check_transfer(L, 1);
    lua_createtable(L, 0, 6);
    lua_pushinteger(L, transfer->result);
    lua_setfield(L, -2, "code");
    if (transfer->result == CURLE_OK) {
        set_number(L, "status", transfer->easy, CURLINFO_RESPONSE_CODE);
        set_url(L, "url", transfer->easy, CURLINFO_EFFECTIVE_URL);
        set_url(L, "redirect_url", transfer->easy, CURLINFO_REDIRECT_URL);
        set_bytes(L, "head", &transfer->head);
        set_bytes(L, "body", &transfer->body);
        return 1;
    }
    bool has_detail = transfer->message[0] != '\0';
    set_text(L, "message", has_detail ? transfer->message : curl_easy_strerror(transfer->result));
    set_number(L, "errno", transfer->easy, CURLINFO_OS_ERRNO);
    if (transfer->result == CURLE_COULDNT_CONNECT && transfer->socket_failure != 0) {
        lua_pushfstring(L, "cannot open a socket: %s", strerror(transfer->socket_failure));
        lua_setfield(L, -2, "message");
        lua_pushinteger(L, transfer->socket_failure);
        lua_setfield(L, -2, "errno");
    }
    if (transfer->head.has_overflowed)
        set_text(L, "too_large", "head");
    else if (transfer->body.has_overflowed || transfer->result == CURLE_FILESIZE_EXCEEDED)
        set_text(L, "too_large", "body");
    return 1;
}

static int transfer_close(lua_State *L)
{
    struct transfer *transfer = luaL_checkudata(L, 1, TRANSFER_CLASS);
    driver_stop(transfer);
    transfer_destroy(transfer);
    return 0;
}

/* The class's `close` is its finalizer too. */
static void define_class(lua_State *L, const char *class, const luaL_Reg *methods)
{
    luaL_newmetatable(L, class);
    luaL_setfuncs(L, methods, 0);
    lua_getfield(L, -1, "close");
    lua_setfield(L, -2, "__gc");
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}

static void push_options(lua_State *L)
{
    lua_newtable(L);
    for (const struct curl_easyoption *option = curl_easy_option_next(NULL); option != NULL;
         option = curl_easy_option_next(option)) {
        lua_pushlightuserdata(L, (void *)option);
        lua_setfield(L, -2, option->name);
    }
}

__attribute__((visibility("default"))) int luaopen_fiber_curl(lua_State *L)
{
    static const luaL_Reg driver_methods[] = {
        {"getfd", driver_getfd},
        {"start", driver_start_method},
        {"advance", driver_advance_method},
        {"take_ended", driver_take_ended_method},
        {"close", driver_close},
        {NULL, NULL},
    };
    static const luaL_Reg transfer_methods[] = {
        {"outcome", transfer_outcome},
        {"close", transfer_close},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"new_driver", new_driver},
        {"new_transfer", new_transfer},
        {NULL, NULL},
    };
    /* libcurl counts these calls under a lock. They are never undone: a resolver thread may
     * outlive the Lua state. */
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return luaL_error(L, "cannot start libcurl: %s", curl_easy_strerror(code));
    define_class(L, DRIVER_CLASS, driver_methods);
    define_class(L, TRANSFER_CLASS, transfer_methods);
    lua_newtable(L);
    push_options(L);
    luaL_setfuncs(L, functions, 1);
    return 1;
}
