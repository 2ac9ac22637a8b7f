/* A Lua module that does what a C host does: it opens Lua states of its own, on any thread. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_THREADS = 8, BIG_FRAME = 40 * 1024 };

static lua_State *open_state(void)
{
    lua_State *state = luaL_newstate();
    luaL_openlibs(state);
    return state;
}

/* open() -> state */
static int host_open(lua_State *L)
{
    lua_pushlightuserdata(L, open_state());
    return 1;
}

static void open_library(lua_State *state, const char *name, lua_CFunction open)
{
#if LUA_VERSION_NUM == 501
    lua_pushcfunction(state, open);
    lua_pushstring(state, name);
    lua_call(state, 1, 1);
#else
    luaL_requiref(state, name, open, 1);
#endif
}

/* open_confined(path, cpath) -> a state with the fewest libraries that the module needs */
static int host_open_confined(lua_State *L)
{
    lua_State *state = luaL_newstate();
    open_library(state, "_G", luaopen_base);
    open_library(state, "string", luaopen_string);
    open_library(state, "table", luaopen_table);
    open_library(state, "math", luaopen_math);
    open_library(state, "package", luaopen_package);
    lua_pushstring(state, luaL_checkstring(L, 1));
    lua_setfield(state, -2, "path");
    lua_pushstring(state, luaL_checkstring(L, 2));
    lua_setfield(state, -2, "cpath");
    lua_settop(state, 0);
    lua_pushlightuserdata(L, state);
    return 1;
}

static void raise_limit(lua_State *L, lua_Debug *event)
{
    (void)event;
    luaL_error(L, "the limit is reached");
}

/* limit(state, instructions): 0 removes it */
static int host_limit(lua_State *L)
{
    int count = (int)luaL_checknumber(L, 2);
    lua_sethook(lua_touserdata(L, 1), count > 0 ? raise_limit : NULL, LUA_MASKCOUNT, count);
    return 0;
}

/* call(fn): under a C frame that a debugger can name */
static int host_call(lua_State *L)
{
    lua_call(L, 0, 0);
    return 0;
}

/* For a debugger's breakpoint. */
static int host_stop_here(lua_State *L)
{
    (void)L;
    return 0;
}

/* run(state, source) -> its first result, as a string */
static int host_run(lua_State *L)
{
    lua_State *state = lua_touserdata(L, 1);
    int has_failed = luaL_dostring(state, luaL_checkstring(L, 2));
    lua_pushstring(L, lua_tostring(state, 1));
    lua_settop(state, 0);
    return has_failed ? lua_error(L) : 1;
}

/* close(state) */
static int host_close(lua_State *L)
{
    lua_close(lua_touserdata(L, 1));
    return 0;
}

/* run_forked(state, source) -> the wait status of a child that runs it, and closes the state */
static int host_run_forked(lua_State *L)
{
    lua_State *state = lua_touserdata(L, 1);
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        int has_failed = luaL_dostring(state, lua_tostring(L, 2));
        lua_close(state);
        (void)fflush(NULL);
        _exit(has_failed);
    }
    int status = -1;
    waitpid(child, &status, 0);
    lua_pushinteger(L, status);
    return 1;
}

static void *run_and_close(void *source)
{
    lua_State *state = open_state();
    if (luaL_dostring(state, source))
        fprintf(stderr, "%s\n", lua_tostring(state, -1));
    lua_close(state);
    return NULL;
}

/* run_on_threads(source): in several states at once */
static int host_run_on_threads(lua_State *L)
{
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < MOST_THREADS; i++) {
        if (pthread_create(&threads[i], NULL, run_and_close, (void *)luaL_checkstring(L, 1)) != 0)
            abort();
    }
    for (int i = 0; i < MOST_THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}

/* Each frame touches one byte, so it would jump a small guard. */
static size_t descend(size_t depth) // NOLINT(misc-no-recursion)
{
    volatile char frame[BIG_FRAME];
    frame[0] = 1;
    return depth < sizeof(frame) ? 0 : descend(depth - sizeof(frame)) + frame[0];
}

/* use_stack(bytes) */
static int host_use_stack(lua_State *L)
{
    descend((size_t)luaL_checkinteger(L, 1));
    return 0;
}

int luaopen_host(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"open", host_open},
        {"run", host_run},
        {"close", host_close},
        {"run_on_threads", host_run_on_threads},
        {"use_stack", host_use_stack},
        {"open_confined", host_open_confined},
        {"limit", host_limit},
        {"call", host_call},
        {"stop_here", host_stop_here},
        {"run_forked", host_run_forked},
        {NULL, NULL},
    };
    luaL_newlib(L, functions);
    return 1;
}
