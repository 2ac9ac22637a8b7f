/* A module that is written for Tarantool, and links to nothing. */
#include <tarantool/module.h>

static int wait_for(lua_State *L)
{
    int fd = (int)luaL_checkinteger(L, 1);
    lua_pushinteger(L, coio_wait(fd, (int)luaL_checkinteger(L, 2), luaL_checknumber(L, 3)));
    lua_pushboolean(L, fiber_is_cancelled());
    return 2;
}

static int sleep_and_raise(lua_State *L)
{
    fiber_sleep(0);
    return luaL_error(L, "raised in %s", fiber_name(NULL));
}

struct story {
    struct fiber_cond *cond;
    char text[64];
};

static void tell(struct story *story, const char *word)
{
    size_t size = strlen(story->text);
    (void)snprintf(story->text + size, sizeof(story->text) - size, "%s ", word);
}

static int wait_for_signal(va_list arguments)
{
    struct story *story = va_arg(arguments, struct story *);
    int result = va_arg(arguments, int);
    tell(story, fiber_name(fiber_self()));
    tell(story, fiber_cond_wait(story->cond) == 0 ? "signalled" : "failed");
    return result;
}

static int wait_for_cancel(va_list arguments)
{
    (void)arguments;
    struct story *story = (struct story *)fiber_get_ctx(fiber_self());
    while (story != NULL && !fiber_is_cancelled()) {
        tell(story, "awake");
        fiber_yield();
    }
    return 3;
}

static int fibers(lua_State *L)
{
    struct story story = {fiber_cond_new(), ""};
    struct fiber *first = fiber_new("first", wait_for_signal);
    fiber_set_joinable(first, true);
    fiber_start(first, &story, 42);
    tell(&story, fiber_find(fiber_id(first)) == first ? "found" : "lost");
    lua_pushinteger(L, fiber_join_timeout(first, 0));
    fiber_cond_signal(story.cond);
    lua_pushinteger(L, fiber_join(first));
    lua_pushinteger(L, fiber_cond_wait_timeout(story.cond, 0));
    fiber_cond_delete(story.cond);

    struct fiber *second = fiber_new("second", wait_for_cancel);
    fiber_set_joinable(second, true);
    fiber_set_ctx(second, &story);
    for (int i = 0; i < 2; i++) {
        fiber_wakeup(second);
        fiber_reschedule();
    }
    fiber_cancel(second);
    lua_pushinteger(L, fiber_join(second));
    lua_pushstring(L, story.text);
    return 5;
}

static ssize_t read_byte(va_list arguments)
{
    int fd = va_arg(arguments, int);
    char byte = 0;
    return read(fd, &byte, 1) == 1 ? byte : -1;
}

static int read_on_thread(lua_State *L)
{
    ssize_t result = coio_call(read_byte, (int)luaL_checkinteger(L, 1));
    int failure = errno;
    lua_pushinteger(L, result);
    lua_pushboolean(L, failure == EBADF);
    return 2;
}

static int resolves(lua_State *L)
{
    struct addrinfo hints, *found;
    memset(&hints, 0, sizeof(hints));
    hints.ai_flags = AI_NUMERICHOST;
    int result = coio_getaddrinfo(luaL_checkstring(L, 1), "80", &hints, &found, 60);
    if (result == 0)
        freeaddrinfo(found);
    lua_pushboolean(L, result == 0);
    return 1;
}

static int successor(lua_State *L)
{
    luaL_pushint64(L, luaL_checkint64(L, 1) + 1);
    return 1;
}

static int describe(lua_State *L)
{
    lua_pushboolean(L, luaL_isnull(L, 1));
    lua_pushboolean(L, luaL_iscallable(L, 1));
    luaL_pushnull(L);
    return 3;
}

static int clocks(lua_State *L)
{
    lua_pushnumber(L, fiber_time());
    lua_pushnumber(L, clock_monotonic());
    return 2;
}

static int write_log(lua_State *L)
{
    say_info("%s is 100%%", luaL_checkstring(L, 1));
    say_debug("hidden");
    return 0;
}

#if LUA_VERSION_NUM == 501
static int halve(lua_State *L)
{
    uint32_t type;
    double value = *(double *)luaL_checkcdata(L, 1, &type);
    luaL_argcheck(L, type == luaL_ctypeid(L, "double"), 1, "no double");
    *(double *)luaL_pushcdata(L, type) = value / 2;
    return 1;
}
#endif

int luaopen_driver(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"wait_for", wait_for},
        {"sleep_and_raise", sleep_and_raise},
        {"fibers", fibers},
        {"read_on_thread", read_on_thread},
        {"resolves", resolves},
        {"successor", successor},
        {"describe", describe},
        {"clocks", clocks},
        {"log", write_log},
#if LUA_VERSION_NUM == 501
        {"halve", halve},
#endif
        {NULL, NULL},
    };
    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    return 1;
}
