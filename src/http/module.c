/* require('fiber.curl'): private to fiber.http, and described in lua/fiber/types/curl.lua.
 * It knows fibers only through fiber.h. Nothing here waits: Lua code does, on a transfer's cond. */
#include <errno.h>
#include <lauxlib.h>
#include <lua.h>
#include <string.h>

#include "http/fields.h"
#include "http/tls.h"
#include "http/transfer.h"

#if !CURL_AT_LEAST_VERSION(7, 87, 0)
#error "fiber.http needs libcurl 7.87 or later"
#endif

#if LUA_VERSION_NUM == 501
#define lua_setuservalue lua_setfenv
#define lua_getuservalue lua_getfenv
#endif

#define DRIVER_CLASS "fiber.curl.driver"
#define TRANSFER_CLASS "fiber.curl.transfer"
/* The upvalue of the module's functions. */
#define API lua_upvalueindex(1)
/* Those of a method: the metatable of its class, and struct curl_easyoption pointers by name. */
#define CLASS lua_upvalueindex(1)
#define OPTIONS lua_upvalueindex(2)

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

/* As luaL_checkudata, which would look the class up by its name at each of a request's calls. */
static void *check_self(lua_State *L)
{
    void *self = lua_touserdata(L, 1);
    luaL_argcheck(L, self != NULL && lua_getmetatable(L, 1) && lua_rawequal(L, -1, CLASS), 1,
                  "it is of another class");
    lua_pop(L, 1);
    return self;
}

static int new_driver(lua_State *L)
{
    struct driver *driver = new_object(L, DRIVER_CLASS, sizeof(*driver));
    driver->api = lua_touserdata(L, API);
    driver->kept_connections = (long)luaL_checkinteger(L, 1);
    driver->connection_limit = (long)luaL_checkinteger(L, 2);
    driver->keeps_cookies = lua_toboolean(L, 3);
    return 1;
}

static int close_driver(lua_State *L)
{
    driver_close(check_self(L));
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

static CURLcode set_options(lua_State *L, CURL *easy, int table)
{
    CURLcode code = CURLE_OK;
    for (lua_pushnil(L); code == CURLE_OK && lua_next(L, table); lua_pop(L, 1))
        code = lua_type(L, -2) == LUA_TSTRING ? set_option(L, easy) : CURLE_OK;
    return code;
}

static int new_transfer(lua_State *L)
{
    const struct fiber_api *api = lua_touserdata(L, API);
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_rawgeti(L, 1, 1);
    struct fiber_cond *cond = api->to_cond(L, lua_gettop(L));
    luaL_argcheck(L, cond != NULL, 1, "it has no cond");
    struct transfer *transfer = new_object(L, TRANSFER_CLASS, sizeof(struct lua_transfer));
    *transfer = (struct transfer){.api = api, .cond = cond, .stage = STAGE_ENDED};
    lua_pushvalue(L, 1);
    lua_setuservalue(L, -2);
    return 1;
}

static struct transfer *check_transfer(lua_State *L)
{
    struct lua_transfer *transfer = check_self(L);
    if (transfer->is_lent)
        luaL_error(L, "fiber.http: a finalizer cannot use a response that is in use");
    return &transfer->core;
}

/* The arguments of transfer:start. */
enum {
    DRIVER = 2,
    SETTINGS,
    HEADER_LINES,
    IS_CONTINUED,
    BODY_LIMIT,
    WINDOW,
    IS_STREAMED,
    DECODES,
    SENDS_ONCE,
    VERIFIES_HOST,
    IS_VERBOSE,
    OWN_SETTINGS
};

/* Allocates nothing from Lua, so it neither raises nor runs a finalizer. */
static void start(lua_State *L, struct transfer *transfer, struct driver *driver)
{
    /* No handle serves twice. After a reset, libcurl 7.88 still chooses cookies by an earlier Host
     * header, and writes to freed memory if a response's first header is folded. */
    CURL *easy = curl_easy_init();
    CURLcode code = easy != NULL ? CURLE_OK : CURLE_OUT_OF_MEMORY;
    for (lua_pushnil(L); code == CURLE_OK && lua_next(L, HEADER_LINES); lua_pop(L, 1)) {
        struct curl_slist *lines =
            curl_slist_append(transfer->request_headers, lua_tostring(L, -1));
        transfer->request_headers = lines != NULL ? lines : transfer->request_headers;
        code = lines != NULL ? CURLE_OK : CURLE_OUT_OF_MEMORY;
    }
    code = code == CURLE_OK ? set_options(L, easy, SETTINGS) : code;
    code = code == CURLE_OK ? set_options(L, easy, OWN_SETTINGS) : code;
    if (code != CURLE_OK) {
        curl_easy_cleanup(easy);
        transfer_abort(transfer, code, NULL);
        return;
    }
    if (lua_toboolean(L, VERIFIES_HOST))
        tls_refuse_common_name(easy);
    transfer_start(transfer, driver, easy);
}

static int method_start(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    struct driver *driver = luaL_checkudata(L, DRIVER, DRIVER_CLASS);
    luaL_checktype(L, SETTINGS, LUA_TTABLE);
    luaL_checktype(L, HEADER_LINES, LUA_TTABLE);
    lua_settop(L, OWN_SETTINGS - 1);
    lua_getuservalue(L, 1);
    transfer_renew(transfer, lua_toboolean(L, IS_CONTINUED));
    transfer->body_limit = (uint64_t)lua_tonumber(L, BODY_LIMIT);
    transfer->window = (size_t)lua_tonumber(L, WINDOW);
    transfer->is_streamed = lua_toboolean(L, IS_STREAMED);
    transfer->decodes = lua_toboolean(L, DECODES);
    transfer->dialer.sends_once = lua_toboolean(L, SENDS_ONCE);
    transfer->dialer.is_verbose = lua_toboolean(L, IS_VERBOSE);
    if (driver->is_closed) {
        transfer_abort(transfer, CURLE_ABORTED_BY_CALLBACK, "the HTTP client is closed");
    } else if (driver->multi == NULL && !driver_open(driver, driver->api->loop(L))) {
        transfer->error_number = errno;
        transfer_abort(transfer, CURLE_FAILED_INIT, strerror(errno));
    } else {
        start(L, transfer, driver);
    }
    return 0;
}

static void lend(struct transfer *transfer, bool is_lent)
{
    ((struct lua_transfer *)transfer)->is_lent = is_lent;
}

static int method_run(lua_State *L)
{
    const struct transfer *transfer = check_transfer(L);
    if (transfer->dialer.driver != NULL)
        driver_run_due(transfer->dialer.driver);
    lua_pushboolean(L, transfer->stage == STAGE_ENDED);
    return 1;
}

static int method_progress(lua_State *L)
{
    const struct transfer *transfer = check_transfer(L);
    lua_pushinteger(L, transfer->stage);
    lua_pushinteger(L, (lua_Integer)buffer_size(&transfer->body));
    lua_pushinteger(L, (lua_Integer)transfer->body.taken);
    lua_pushinteger(L, (lua_Integer)buffer_size(&transfer->upload));
    lua_pushboolean(L, transfer->is_upload_end_taken);
    lua_pushboolean(L, transfer->has_sent);
    return 6;
}

static int method_head(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    if (transfer->url == NULL)
        return 0;
    lend(transfer, true);
    lua_pushinteger(L, transfer->status);
    lua_pushstring(L, transfer->url);
    fields_push_status_line(L, buffer_bytes(&transfer->head), transfer->head_size);
    fields_push(L, transfer->head.memory + transfer->head.start, transfer->head_size);
    lend(transfer, false);
    return 7;
}

static int method_trailers(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    size_t size = buffer_size(&transfer->head) - transfer->head_size;
    if (transfer->url == NULL || size == 0)
        return 0;
    lend(transfer, true);
    fields_push(L, transfer->head.memory + transfer->head.end - size, size);
    lend(transfer, false);
    return 2;
}

static int method_failure(lua_State *L)
{
    const struct transfer *transfer = check_transfer(L);
    if (transfer->stage != STAGE_ENDED || transfer->result == CURLE_OK)
        return 0;
    lua_pushinteger(L, transfer->result);
    lua_pushstring(L, transfer->problem);
    lua_pushinteger(L, transfer->error_number);
    return 3;
}

/* A position in the body that has arrived. */
static size_t check_position(lua_State *L, const struct transfer *transfer, int index)
{
    lua_Number position = luaL_checknumber(L, index);
    if (position >= (lua_Number)buffer_size(&transfer->body))
        return buffer_size(&transfer->body);
    return position > 0 ? (size_t)position : 0;
}

/* It goes by pieces, so that a delimiter which is absent costs no more than the one that is found.
 */
static int method_find(lua_State *L)
{
    enum { PIECE = 1024, FIRST_DELIMITER = 4 };
    const struct transfer *transfer = check_transfer(L);
    const char *front = buffer_bytes(&transfer->body);
    size_t limit = check_position(L, transfer, 3);
    size_t end = 0;
    for (size_t from = check_position(L, transfer, 2); end == 0 && from < limit; from += PIECE) {
        for (int i = FIRST_DELIMITER; i <= lua_gettop(L); i++) {
            size_t size;
            const char *delimiter = luaL_checklstring(L, i, &size);
            size_t start = from >= size ? from - size + 1 : 0;
            size_t stop = end != 0 ? end : from + PIECE < limit ? from + PIECE : limit;
            const char *found = memmem(front + start, stop - start, delimiter, size);
            end = found != NULL ? (size_t)(found - front) + size : end;
        }
    }
    lua_pushinteger(L, (lua_Integer)end);
    return end != 0;
}

static int method_take(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    size_t count = check_position(L, transfer, 2);
    lend(transfer, true);
    lua_pushlstring(L, buffer_bytes(&transfer->body), count);
    lend(transfer, false);
    buffer_take(&transfer->body, count);
    return 1;
}

static int method_set_window(lua_State *L)
{
    struct transfer *transfer = check_transfer(L);
    transfer->window = (size_t)luaL_checknumber(L, 2);
    transfer_resume(transfer);
    return 0;
}

static int method_send(lua_State *L)
{
    size_t size;
    const char *bytes = luaL_optlstring(L, 2, NULL, &size);
    struct transfer *transfer = check_transfer(L);
    if (bytes == NULL)
        transfer->has_upload_ended = true;
    else if (transfer->stage != STAGE_ENDED && !buffer_append(&transfer->upload, bytes, size))
        transfer_abort(transfer, CURLE_OUT_OF_MEMORY, NULL);
    transfer_resume(transfer);
    return 0;
}

static int method_stop(lua_State *L)
{
    const char *problem = luaL_checkstring(L, 2);
    transfer_abort(check_transfer(L), CURLE_ABORTED_BY_CALLBACK, problem);
    return 0;
}

static int method_close(lua_State *L)
{
    struct lua_transfer *transfer = check_self(L);
    if (!transfer->is_lent)
        transfer_close(&transfer->core);
    return 0;
}

/* `is_lent` stays set if the copy ran out of memory. */
static int collect_transfer(lua_State *L)
{
    transfer_destroy(check_self(L));
    return 0;
}

static int resolve_url(lua_State *L)
{
    static const CURLUPart wanted[] = {CURLUPART_URL, CURLUPART_SCHEME, CURLUPART_HOST,
                                       CURLUPART_PORT, CURLUPART_PATH};
    const char *base = luaL_checkstring(L, 1);
    const char *reference = luaL_optstring(L, 2, NULL);
    CURLU *url = curl_url();
    bool is_sound = url != NULL && curl_url_set(url, CURLUPART_URL, base, 0) == CURLUE_OK &&
                    (reference == NULL ||
                     !curl_url_set(url, CURLUPART_URL, reference, CURLU_NON_SUPPORT_SCHEME));
    for (size_t i = 0; is_sound && i < length_of(wanted); i++) {
        char *part = NULL;
        curl_url_get(url, wanted[i], &part, wanted[i] == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
        lua_pushstring(L, part);
        curl_free(part);
    }
    curl_url_cleanup(url);
    return is_sound ? (int)length_of(wanted) : 0;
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

/* The table of options is on top of the stack. */
static void define_class(lua_State *L, const char *class, const luaL_Reg *methods)
{
    int options = lua_gettop(L);
    luaL_newmetatable(L, class);
    lua_pushvalue(L, -1);
    lua_pushvalue(L, options);
    luaL_setfuncs(L, methods, 2);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);
}

__attribute__((visibility("default"))) int luaopen_fiber_curl(lua_State *L)
{
    static const luaL_Reg driver_methods[] = {
        {"close", close_driver},
        {"__gc", close_driver},
        {NULL, NULL},
    };
    static const luaL_Reg transfer_methods[] = {
        {"start", method_start},
        {"run", method_run},
        {"progress", method_progress},
        {"head", method_head},
        {"trailers", method_trailers},
        {"failure", method_failure},
        {"find", method_find},
        {"take", method_take},
        {"set_window", method_set_window},
        {"send", method_send},
        {"stop", method_stop},
        {"close", method_close},
        {"__gc", collect_transfer},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"new_driver", new_driver},
        {"new_transfer", new_transfer},
        {"resolve_url", resolve_url},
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
    push_options(L);
    define_class(L, DRIVER_CLASS, driver_methods);
    define_class(L, TRANSFER_CLASS, transfer_methods);
    lua_newtable(L);
    lua_pushlightuserdata(L, (void *)api);
    luaL_setfuncs(L, functions, 1);
    lua_pushinteger(L, curl_version_info(CURLVERSION_NOW)->version_num);
    lua_setfield(L, -2, "version");
    lua_pushstring(L, decoder_codings());
    lua_setfield(L, -2, "codings");
    return 1;
}
