/* require('fiber.curl'): private to fiber.http, and described in lua/fiber/types/curl.lua.
 * It knows fibers only through fiber.h. Nothing here waits: Lua code does, on a transfer's cond. */
#include <errno.h>
#include <lauxlib.h>
#include <lua.h>
#include <string.h>

#include "http/tls.h"
#include "http/transfer.h"

#if !CURL_AT_LEAST_VERSION(7, 87, 0)
#error "fiber.http needs libcurl 7.87 or later"
#endif

#if LUA_VERSION_NUM == 501
#define lua_setuservalue lua_setfenv
#endif

#define DRIVER_CLASS "fiber.curl.driver"
#define TRANSFER_CLASS "fiber.curl.transfer"
/* The upvalues of the module's functions: struct curl_easyoption pointers by name, and the API. */
#define OPTIONS lua_upvalueindex(1)
#define API lua_upvalueindex(2)

struct lua_transfer {
    struct transfer core;
    /* Lua is copying its bytes. That may run a finalizer, which must not move or free them. */
    bool is_lent;
};

static void *new_object(lua_State *L, const char *class, size_t size)
{
    void *object = memset(lua_newuserdata(L, size), 0, size);
    luaL_setmetatable(L, class);
    return object;
}

static int new_driver(lua_State *L)
{
    long kept_connections = (long)luaL_checkinteger(L, 1);
    long connection_limit = (long)luaL_checkinteger(L, 2);
    bool keeps_cookies = lua_toboolean(L, 3);
    struct driver *driver = new_object(L, DRIVER_CLASS, sizeof(*driver));
    driver->api = lua_touserdata(L, API);
    driver->loop = driver->api->loop(L);
    if (driver->loop != NULL &&
        driver_create(driver, kept_connections, connection_limit, keeps_cookies))
        return 1;
    int failure = errno;
    lua_pushnil(L);
    lua_pushstring(L, strerror(failure));
    lua_pushinteger(L, failure);
    return 3;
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
    struct curl_blob blob = {.flags = CURL_BLOB_COPY};
    switch (option != NULL ? option->type : CURLOT_FUNCTION) {
    case CURLOT_LONG:
    case CURLOT_VALUES:
        return curl_easy_setopt(easy, option->id, (long)lua_tointeger(L, -1));
    case CURLOT_OFF_T:
        return curl_easy_setopt(easy, option->id, (curl_off_t)lua_tointeger(L, -1));
    case CURLOT_STRING:
    /* POSTFIELDS, which is not copied: the transfer keeps its settings alive. */
    case CURLOT_OBJECT:
        return curl_easy_setopt(easy, option->id, lua_tostring(L, -1));
    case CURLOT_BLOB:
        blob.data = (void *)lua_tolstring(L, -1, &blob.len);
        return curl_easy_setopt(easy, option->id, &blob);
    default:
        return CURLE_UNKNOWN_OPTION;
    }
}

/* The fields of a fiber.curl.Plan, as they are laid out on the stack. */
enum {
    DRIVER = 1,
    PLAN,
    SETTINGS,
    HEADER_LINES,
    COND,
    HEAD_LIMIT,
    BODY_LIMIT,
    WINDOW,
    IS_STREAMED,
    DECODES,
    SENDS_ONCE,
    VERIFIES_HOST,
    IS_VERBOSE,
    PREVIOUS,
    TRANSFER
};

/* Allocates nothing from Lua, so it neither raises nor runs a finalizer. */
static CURLcode start(lua_State *L, struct transfer *transfer, struct driver *driver)
{
    for (int i = 1; lua_rawgeti(L, HEADER_LINES, i), lua_type(L, -1) == LUA_TSTRING; i++) {
        struct curl_slist *lines =
            curl_slist_append(transfer->request_headers, lua_tostring(L, -1));
        if (lines == NULL)
            return CURLE_OUT_OF_MEMORY;
        transfer->request_headers = lines;
        lua_pop(L, 1);
    }
    CURL *easy = transfer_new_easy(transfer);
    CURLcode code = easy != NULL ? CURLE_OK : CURLE_OUT_OF_MEMORY;
    for (lua_pushnil(L); code == CURLE_OK && lua_next(L, SETTINGS); lua_pop(L, 1))
        code = set_option(L, easy);
    if (code == CURLE_OK && lua_toboolean(L, VERIFIES_HOST))
        tls_refuse_common_name(easy);
    if (code == CURLE_OK)
        return transfer_start(transfer, driver, easy);
    curl_easy_cleanup(easy);
    return code;
}

static int new_transfer(lua_State *L)
{
    static const char *const fields[] = {"settings",   "header_lines",  "cond",        "head_limit",
                                         "body_limit", "window",        "is_streamed", "decodes",
                                         "sends_once", "verifies_host", "is_verbose",  "previous"};
    struct driver *driver = luaL_checkudata(L, DRIVER, DRIVER_CLASS);
    luaL_checktype(L, PLAN, LUA_TTABLE);
    lua_settop(L, PLAN);
    for (size_t i = 0; i < sizeof(fields) / sizeof(*fields); i++)
        lua_getfield(L, PLAN, fields[i]);
    luaL_checktype(L, SETTINGS, LUA_TTABLE);
    luaL_checktype(L, HEADER_LINES, LUA_TTABLE);
    struct transfer *previous = luaL_testudata(L, PREVIOUS, TRANSFER_CLASS);

    struct transfer *transfer = new_object(L, TRANSFER_CLASS, sizeof(struct lua_transfer));
    lua_pushvalue(L, PLAN);
    lua_setuservalue(L, TRANSFER);
    transfer->api = lua_touserdata(L, API);
    transfer->cond = transfer->api->to_cond(L, COND);
    luaL_argcheck(L, transfer->cond != NULL, PLAN, "it has no cond");
    transfer->head_limit = (size_t)lua_tointeger(L, HEAD_LIMIT);
    transfer->body_limit = (uint64_t)lua_tonumber(L, BODY_LIMIT);
    transfer->window = (size_t)lua_tonumber(L, WINDOW);
    transfer->is_streamed = lua_toboolean(L, IS_STREAMED);
    transfer->decodes = lua_toboolean(L, DECODES);
    transfer->dialer.sends_once = lua_toboolean(L, SENDS_ONCE);
    transfer->dialer.is_verbose = lua_toboolean(L, IS_VERBOSE);
    if (previous != NULL && previous->stage == STAGE_ENDED) {
        transfer->own_jar = previous->own_jar;
        previous->own_jar = NULL;
    }
    if (driver->multi == NULL) {
        transfer_abort(transfer, CURLE_ABORTED_BY_CALLBACK, "the HTTP client is closed");
    } else {
        CURLcode code = start(L, transfer, driver);
        if (code != CURLE_OK)
            transfer_abort(transfer, code, NULL);
    }
    lua_settop(L, TRANSFER);
    return 1;
}

static struct transfer *check_transfer(lua_State *L)
{
    struct lua_transfer *transfer = luaL_checkudata(L, 1, TRANSFER_CLASS);
    if (transfer->is_lent || transfer->core.api == NULL)
        luaL_error(L, "fiber.http: a finalizer cannot use a response that is in use or collected");
    return &transfer->core;
}

static void push_bytes(lua_State *L, struct transfer *transfer, const char *bytes, size_t size)
{
    ((struct lua_transfer *)transfer)->is_lent = true;
    lua_pushlstring(L, bytes, size);
    ((struct lua_transfer *)transfer)->is_lent = false;
}

static void push_text(lua_State *L, struct transfer *transfer, const char *text)
{
    if (text != NULL)
        push_bytes(L, transfer, text, strlen(text));
    else
        lua_pushnil(L);
}

static CURL *easy_of(const struct transfer *transfer)
{
    return transfer->dialer.current != NULL ? transfer->dialer.current->job.easy : NULL;
}

static void push_url(lua_State *L, struct transfer *transfer, CURLINFO info)
{
    char *url = NULL;
    curl_easy_getinfo(easy_of(transfer), info, &url);
    push_text(L, transfer, url);
}

static int transfer_progress(lua_State *L)
{
    const struct transfer *transfer = check_transfer(L);
    lua_pushinteger(L, transfer->stage);
    lua_pushinteger(L, (lua_Integer)transfer->body.size);
    lua_pushinteger(L, (lua_Integer)transfer->upload.size);
    lua_pushboolean(L, transfer->dialer.has_sent);
    lua_pushboolean(L, transfer->is_upload_end_taken);
    return 5;
}

static int transfer_head(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    if (transfer->head_size == 0)
        return 0;
    long status = 0;
    curl_easy_getinfo(easy_of(transfer), CURLINFO_RESPONSE_CODE, &status);
    push_bytes(L, transfer, bytes_front(&transfer->head), transfer->head_size);
    lua_pushinteger(L, status);
    push_url(L, transfer, CURLINFO_EFFECTIVE_URL);
    return 3;
}

static int transfer_trailers(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    push_bytes(L, transfer, bytes_front(&transfer->head) + transfer->head_size,
               transfer->head.size - transfer->head_size);
    return 1;
}

/* libcurl would leave the dots in it, as it is told to with the user's own path. */
static int transfer_redirect_url(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    char *location = NULL;
    char *resolved = NULL;
    curl_easy_getinfo(easy_of(transfer), CURLINFO_REDIRECT_URL, &location);
    CURLU *url = location != NULL ? curl_url() : NULL;
    if (url != NULL && curl_url_set(url, CURLUPART_URL, location, 0) == CURLUE_OK)
        curl_url_get(url, CURLUPART_URL, &resolved, 0);
    curl_url_cleanup(url);
    push_text(L, transfer, resolved != NULL ? resolved : location);
    curl_free(resolved);
    return 1;
}

static int transfer_failure(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    if (transfer->stage != STAGE_ENDED || transfer->result == CURLE_OK)
        return 0;
    const struct attempt *attempt = transfer->dialer.current;
    long number = 0;
    curl_easy_getinfo(easy_of(transfer), CURLINFO_OS_ERRNO, &number);
    lua_pushinteger(L, transfer->result);
    if (transfer->problem != NULL) {
        lua_pushstring(L, transfer->problem);
    } else if (attempt == NULL) {
        lua_pushstring(L, curl_easy_strerror(transfer->result));
    } else if (transfer->result == CURLE_COULDNT_CONNECT && attempt->socket_failure != 0) {
        number = attempt->socket_failure;
        lua_pushfstring(L, "cannot open a socket: %s", strerror((int)number));
    } else {
        bool has_detail = attempt->message[0] != '\0';
        push_text(L, transfer,
                  has_detail ? attempt->message : curl_easy_strerror(transfer->result));
    }
    lua_pushinteger(L, number);
    return 3;
}

/* A position in the body that has arrived. */
static size_t check_position(lua_State *L, const struct transfer *transfer, int index)
{
    lua_Number position = luaL_checknumber(L, index);
    if (position >= (lua_Number)transfer->body.size)
        return transfer->body.size;
    return position > 0 ? (size_t)position : 0;
}

static int transfer_find(lua_State *L)
{
    size_t size;
    const char *delimiter = luaL_checklstring(L, 2, &size);
    const struct transfer *transfer = check_transfer(L);
    size_t from = check_position(L, transfer, 3);
    size_t to = check_position(L, transfer, 4);
    const char *front = bytes_front(&transfer->body);
    const char *found = from < to ? memmem(front + from, to - from, delimiter, size) : NULL;
    if (found == NULL)
        return 0;
    lua_pushinteger(L, (found - front) + (lua_Integer)size);
    return 1;
}

static int transfer_take(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    size_t count = check_position(L, transfer, 2);
    push_bytes(L, transfer, bytes_front(&transfer->body), count);
    bytes_consume(&transfer->body, count);
    return 1;
}

static int transfer_set_window(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    transfer->window = (size_t)luaL_checknumber(L, 2);
    transfer_resume(transfer);
    return 0;
}

static int transfer_send(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_optlstring(L, 2, NULL, &size);
    struct transfer *transfer = check_transfer(L);
    if (bytes == NULL)
        transfer->has_upload_ended = true;
    else if (!bytes_append(&transfer->upload, bytes, size))
        transfer_abort(transfer, CURLE_OUT_OF_MEMORY, NULL);
    transfer_resume(transfer);
    return 0;
}

static int transfer_stop(lua_State *L)
{
    transfer_abort(check_transfer(L), CURLE_ABORTED_BY_CALLBACK,
                   lua_toboolean(L, 2) ? "the response ended as its fiber was cancelled or failed"
                                       : "the response was finished or closed before its end");
    return 0;
}

static int transfer_close(lua_State *L)
{
    struct lua_transfer *transfer = luaL_checkudata(L, 1, TRANSFER_CLASS);
    if (!transfer->is_lent)
        transfer_destroy(&transfer->core);
    return 0;
}

/* `is_lent` stays set if the copy ran out of memory. */
static int transfer_collect(lua_State *L)
{
    transfer_destroy(luaL_checkudata(L, 1, TRANSFER_CLASS));
    return 0;
}

static void define_class(lua_State *L, const char *class, const luaL_Reg *methods)
{
    luaL_newmetatable(L, class);
    luaL_setfuncs(L, methods, 0);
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
        {"close", driver_close},
        {"__gc", driver_close},
        {NULL, NULL},
    };
    static const luaL_Reg transfer_methods[] = {
        {"progress", transfer_progress},
        {"head", transfer_head},
        {"trailers", transfer_trailers},
        {"redirect_url", transfer_redirect_url},
        {"failure", transfer_failure},
        {"find", transfer_find},
        {"take", transfer_take},
        {"set_window", transfer_set_window},
        {"send", transfer_send},
        {"stop", transfer_stop},
        {"close", transfer_close},
        {"__gc", transfer_collect},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"new_driver", new_driver},
        {"new_transfer", new_transfer},
        {NULL, NULL},
    };
    const struct fiber_api *api = fiber_api_get(L);
    if (api == NULL)
        return lua_error(L);
    /* libcurl counts these calls under a lock. They are never undone: a resolver thread may
     * outlive the Lua state. */
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return luaL_error(L, "cannot start libcurl: %s", curl_easy_strerror(code));
    define_class(L, DRIVER_CLASS, driver_methods);
    define_class(L, TRANSFER_CLASS, transfer_methods);
    lua_newtable(L);
    push_options(L);
    lua_pushlightuserdata(L, (void *)api);
    luaL_setfuncs(L, functions, 2);
    lua_pushinteger(L, curl_version_info(CURLVERSION_NOW)->version_num);
    lua_setfield(L, -2, "version");
    lua_pushstring(L, decoder_codings());
    lua_setfield(L, -2, "codings");
    return 1;
}
