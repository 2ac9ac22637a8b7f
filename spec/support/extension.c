/* An extension that shows Lua each call of fiber.h. It compiles as C and as C++.
 * A call returns the name of its status and then whatever it left on the stack. */
#include <fiber.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif
#include <lauxlib.h>

static const struct fiber_api *api;
static int released_count;

static int report(lua_State *L, int top, int status)
{
    static const char *const names[] = {"failed", "cancelled", "ok", "timed out", "closed"};
    lua_pushstring(L, names[status - FIBER_FAILED]);
    lua_insert(L, top + 1);
    return lua_gettop(L) - top;
}

static double timeout_at(lua_State *L, int index)
{
    double timeout = luaL_optnumber(L, index, FIBER_FOREVER);
    lua_settop(L, index - 1);
    return timeout;
}

static int do_sleep(lua_State *L)
{
    return report(L, 0, api->sleep(L, timeout_at(L, 1)));
}

static int sleep_without_state(lua_State *L)
{
    lua_State *running = api->running();
    int status = api->sleep(running, timeout_at(L, 1));
    lua_pop(running, status < 0);
    return report(L, 0, status);
}

static int is_cancelled(lua_State *L)
{
    lua_pushboolean(L, api->is_cancelled(L));
    return 1;
}

static int wait_fd(lua_State *L)
{
    int events = (int)lua_tointeger(L, 2);
    int status = api->wait_fd(L, (int)lua_tointeger(L, 1), &events, timeout_at(L, 3));
    if (status >= 0)
        lua_pushinteger(L, events);
    return report(L, 2, status);
}

static int spawn(lua_State *L)
{
    return report(L, 0, api->spawn(L, lua_gettop(L) - 1));
}

static int channel_new(lua_State *L)
{
    return report(L, 1, api->channel_new(L, (unsigned)lua_tointeger(L, 1)));
}

static int put(lua_State *L)
{
    return report(L, 1, api->channel_put(L, -2, timeout_at(L, 3)));
}

static int get(lua_State *L)
{
    return report(L, 1, api->channel_get(L, 1, timeout_at(L, 2)));
}

static int cond_new(lua_State *L)
{
    return report(L, 0, api->cond_new(L));
}

static int cond_wait(lua_State *L)
{
    return report(L, 1, api->cond_wait(L, 1, timeout_at(L, 2)));
}

/* wake(cond, is_for_all) -> whether it is a cond */
static int wake(lua_State *L)
{
    struct fiber_cond *cond = api->to_cond(L, 1);
    if (cond != NULL)
        (lua_toboolean(L, 2) ? api->cond_broadcast : api->cond_signal)(cond);
    lua_pushboolean(L, cond != NULL);
    return 1;
}

/* The other threads are held back by a pipe: each waits for one byte. */
struct work {
    int fd;
    char byte;
    struct fiber_completion *completion;
};

static struct work *new_work(lua_State *L)
{
    struct work *work = (struct work *)calloc(1, sizeof(*work));
    if (work == NULL)
        abort();
    work->fd = (int)lua_tointeger(L, 1);
    return work;
}

static int make_pipe(lua_State *L)
{
    int ends[2];
    if (pipe(ends) != 0)
        return 0;
    lua_pushinteger(L, ends[0]);
    lua_pushinteger(L, ends[1]);
    return 2;
}

static int write_byte(lua_State *L)
{
    lua_pushboolean(L, write((int)lua_tointeger(L, 1), luaL_checkstring(L, 2), 1) == 1);
    return 1;
}

static int close_fd(lua_State *L)
{
    close((int)lua_tointeger(L, 1));
    return 0;
}

static void read_byte(void *data)
{
    struct work *work = (struct work *)data;
    if (read(work->fd, &work->byte, 1) != 1)
        work->byte = '?';
}

static void release(void *work)
{
    free(work);
    __atomic_add_fetch(&released_count, 1, __ATOMIC_SEQ_CST);
}

static int released(lua_State *L)
{
    lua_pushinteger(L, __atomic_load_n(&released_count, __ATOMIC_SEQ_CST));
    return 1;
}

static int blocking_read(lua_State *L)
{
    struct work *work = new_work(L);
    int status = api->blocking_call(L, read_byte, release, work, timeout_at(L, 2));
    if (status == FIBER_OK) {
        char byte = work->byte;
        free(work);
        lua_pushlstring(L, &byte, 1);
    }
    return report(L, 1, status);
}

static int blocking_read_to_stack(lua_State *L)
{
    struct work work = {(int)lua_tointeger(L, 1), 0, NULL};
    int status = api->blocking_call(L, read_byte, NULL, &work, timeout_at(L, 2));
    lua_pushlstring(L, &work.byte, 1);
    return report(L, 1, status);
}

static void *finish_after_byte(void *work)
{
    read_byte(work);
    api->completion_finish(((struct work *)work)->completion);
    return NULL;
}

static int completion_new(lua_State *L)
{
    struct work *work = new_work(L);
    int status = api->completion_new(L, release, work, &work->completion);
    pthread_t thread;
    if (status != FIBER_OK)
        free(work);
    else if (pthread_create(&thread, NULL, finish_after_byte, work) == 0)
        pthread_detach(thread);
    return report(L, 1, status);
}

static int completion_wait(lua_State *L)
{
    return report(L, 1, api->completion_wait(L, 1, timeout_at(L, 2)));
}

/* Signals a cond, once, when a descriptor is readable or a time has passed. */
struct alarm {
    struct fiber_cond *cond;
    struct fiber_watch *watch;
    struct fiber_timer *timer;
};

static void ring(void *data)
{
    struct alarm *alarm = (struct alarm *)data;
    api->watch_set(alarm->watch, 0);
    api->timer_set(alarm->timer, FIBER_FOREVER);
    api->cond_signal(alarm->cond);
}

static void on_readable(void *alarm, int fd, int events)
{
    if (fd >= 0 && events == FIBER_READABLE)
        ring(alarm);
}

static int free_alarm(lua_State *L)
{
    struct alarm *alarm = (struct alarm *)lua_touserdata(L, 1);
    api->watch_free(alarm->watch);
    api->timer_free(alarm->timer);
    return 0;
}

/* alarm(cond, fd [, seconds]) -> an object to keep, or nothing if `fd` is refused */
static int new_alarm(lua_State *L)
{
    double seconds = timeout_at(L, 3);
    struct alarm *alarm = (struct alarm *)lua_newuserdata(L, sizeof(*alarm));
    struct fiber_loop *loop = api->loop(L);
    alarm->cond = api->to_cond(L, 1);
    alarm->watch = api->watch_new(loop, (int)lua_tointeger(L, 2), on_readable, alarm);
    if (alarm->watch == NULL)
        return 0;
    alarm->timer = api->timer_new(loop, ring, alarm);
    api->watch_set(alarm->watch, FIBER_READABLE);
    api->timer_set(alarm->timer, seconds);
    lua_newtable(L);
    lua_pushcfunction(L, free_alarm);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    return 1;
}

static int shield(lua_State *L)
{
    return report(L, 0, api->shield(L, lua_gettop(L) - 1));
}

static int time_left(lua_State *L)
{
    lua_pushnumber(L, api->time_left(L));
    return 1;
}

static int fd_closing(lua_State *L)
{
    api->fd_closing(L, (int)lua_tointeger(L, 1));
    return 0;
}

static void *post_all(void *data)
{
    struct fiber_mailbox *mailbox = (struct fiber_mailbox *)data;
    for (int byte = 0; byte < 100;) {
        char bytes[] = {(char)byte, 0};
        byte += api->post(mailbox, bytes, sizeof(bytes)) != FIBER_TIMED_OUT;
    }
    api->mailbox_free(mailbox, 1);
    return NULL;
}

/* post_from_thread(channel) -> whether it is one for that */
static int post_from_thread(lua_State *L)
{
    struct fiber_mailbox *mailbox = api->mailbox_new(L, 1);
    pthread_t thread;
    if (mailbox != NULL && pthread_create(&thread, NULL, post_all, mailbox) == 0)
        pthread_detach(thread);
    lua_pushboolean(L, mailbox != NULL);
    return 1;
}

static int post_once(lua_State *L)
{
    struct fiber_mailbox *mailbox = api->mailbox_new(L, 1);
    int status = api->post(mailbox, "", 0);
    api->mailbox_free(mailbox, 0);
    return report(L, 1, status);
}

/* What fiber_api_get would do for a header of that version. */
static int open_version(lua_State *L)
{
    typedef const struct fiber_api *opener(lua_State *, int);
    lua_getfield(L, LUA_REGISTRYINDEX, "fiber.api");
    return (*(opener **)lua_touserdata(L, -1))(L, (int)lua_tointeger(L, 1)) == NULL;
}

int luaopen_extension(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"sleep", do_sleep},
        {"sleep_without_state", sleep_without_state},
        {"is_cancelled", is_cancelled},
        {"wait_fd", wait_fd},
        {"spawn", spawn},
        {"channel_new", channel_new},
        {"put", put},
        {"get", get},
        {"cond_new", cond_new},
        {"cond_wait", cond_wait},
        {"wake", wake},
        {"pipe", make_pipe},
        {"write", write_byte},
        {"close", close_fd},
        {"released", released},
        {"blocking_read", blocking_read},
        {"blocking_read_to_stack", blocking_read_to_stack},
        {"completion_new", completion_new},
        {"completion_wait", completion_wait},
        {"alarm", new_alarm},
        {"shield", shield},
        {"time_left", time_left},
        {"fd_closing", fd_closing},
        {"post_from_thread", post_from_thread},
        {"post_once", post_once},
        {"open_version", open_version},
        {NULL, NULL},
    };
    api = fiber_api_get(L);
    if (api == NULL)
        return lua_error(L);
    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    return 1;
}

#ifdef __cplusplus
}
#endif
