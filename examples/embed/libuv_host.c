/* A host whose loop is libuv's. It never polls: it sleeps until fiber.pollfd() is readable or
 * fiber.next_timeout() has passed. What it reads from its input goes to the script. Build it with
 *     cc libuv_host.c -o libuv_host $(pkg-config --cflags --libs libuv lua5.4)        (or luajit)
 * and run ./libuv_host reminders.lua */
#include <lauxlib.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

/* What stays on the Lua stack. */
enum { AT_TOSTRING = 1, AT_FIBER, AT_ON_INPUT };

static lua_State *L;
static uv_poll_t work_watcher;
static uv_timer_t next_timeout;
static uv_prepare_t before_sleep;
static uv_fs_t read_request;
static char input[4096];
static bool has_input_ended;
static int turn_count;

/* An error must not jump over libuv's frames. */
static void call(int argument_count, int result_count)
{
    if (lua_pcall(L, argument_count, result_count, AT_TOSTRING) != 0) {
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
        exit(EXIT_FAILURE);
    }
}

/* Pushes the result. */
static void call_fiber(const char *name)
{
    lua_getfield(L, AT_FIBER, name);
    call(0, 1);
}

static void take_turn(void)
{
    turn_count++;
    call_fiber("step");
    if (!lua_toboolean(L, -1) && has_input_ended)
        uv_stop(uv_default_loop());
    lua_pop(L, 1);
}

static void on_work(uv_poll_t *watcher, int status, int events)
{
    (void)watcher, (void)status, (void)events;
    take_turn();
}

static void on_timeout(uv_timer_t *timer)
{
    (void)timer;
    take_turn();
}

/* Any call into Lua may have set a timer, so this is asked last. */
static void on_before_sleep(uv_prepare_t *prepare)
{
    call_fiber("next_timeout");
    if (lua_isnil(L, -1)) {
        uv_timer_stop(&next_timeout);
    } else {
        /* libuv counts whole milliseconds, from a time that it has rounded down. */
        double seconds = lua_tonumber(L, -1);
        uv_update_time(prepare->loop);
        uv_timer_start(&next_timeout, on_timeout, seconds > 0 ? (uint64_t)(seconds * 1e3) + 2 : 0,
                       0);
    }
    lua_pop(L, 1);
}

static void read_input(void);

static void on_input(uv_fs_t *request)
{
    ssize_t size = request->result;
    uv_fs_req_cleanup(request);
    has_input_ended = size <= 0;
    lua_pushvalue(L, AT_ON_INPUT);
    if (has_input_ended)
        lua_pushnil(L);
    else
        lua_pushlstring(L, input, (size_t)size);
    call(1, 0);
    if (has_input_ended)
        take_turn();
    else
        read_input();
}

static void read_input(void)
{
    uv_buf_t buffer = uv_buf_init(input, sizeof(input));
    uv_fs_read(uv_default_loop(), &read_request, 0, &buffer, 1, -1, on_input);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: libuv_host SCRIPT\n", stderr);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    L = luaL_newstate();
    luaL_openlibs(L);
    lua_getglobal(L, "tostring");
    luaL_loadstring(L, "local fiber = require('fiber') "
                       "return fiber, dofile(...), assert(fiber.pollfd())");
    lua_pushstring(L, argv[1]);
    call(1, 3);

    uv_loop_t *loop = uv_default_loop();
    uv_poll_init(loop, &work_watcher, (int)lua_tointeger(L, -1));
    uv_poll_start(&work_watcher, UV_READABLE, on_work);
    uv_timer_init(loop, &next_timeout);
    uv_prepare_init(loop, &before_sleep);
    uv_prepare_start(&before_sleep, on_before_sleep);
    read_input();
    uv_run(loop, UV_RUN_DEFAULT);

    /* The descriptor closes with the state. */
    uv_poll_stop(&work_watcher);
    call_fiber("shutdown");
    lua_close(L);
    printf("%d turns\n", turn_count);
    return EXIT_SUCCESS;
}
