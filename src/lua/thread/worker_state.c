#include "lua/thread/worker_state.h"

#include <errno.h>
#include <lualib.h>
#include <string.h>
#include <unistd.h>

#include "lua/fiber/parts.h"
#include "lua/fiber/run.h"
#include "lua/thread/parts.h"
#include "lua/thread/pool_end.h"
#include "lua/thread/values.h"
#include "lua/vm/errors.h"
#include "os/cores.h"

#define SOURCE_KEY "fiber.worker_states"

struct origin {
    struct state_source source;
    /* Fills package.preload, if the library is linked statically. */
    lua_CFunction preload;
    lua_CFunction open;
};

struct life {
    struct pool_end *worker;
    struct origin origin;
    struct lua_pool_end *end;
    struct answer failure;
};

static struct message *copy_to_message(const void *bytes, size_t size)
{
    struct message *message = message_new(size, 0);
    if (message != NULL)
        memcpy(message->bytes, bytes, size);
    return message;
}

void worker_state_set_source(lua_State *L, struct state_source source)
{
    *(struct state_source *)vm_new_userdata(L, sizeof(source)) = source;
    lua_setfield(L, LUA_REGISTRYINDEX, SOURCE_KEY);
}

static struct message *new_origin(lua_State *L)
{
    lua_getfield(L, LUA_REGISTRYINDEX, SOURCE_KEY);
    lua_getfield(L, LUA_REGISTRYINDEX, "fiber.preload");
    struct origin origin = {.preload = lua_tocfunction(L, -1), .open = runtime_find(L)->open};
    if (lua_isuserdata(L, -2))
        origin.source = *(const struct state_source *)lua_touserdata(L, -2);
    lua_pop(L, 2);
    return copy_to_message(&origin, sizeof(origin));
}

/* Loads this very library, whatever package.cpath would find. */
static struct runtime *open_library(lua_State *L, const struct origin *origin)
{
    if (origin->source.open == NULL)
        luaL_openlibs(L);
    worker_state_set_source(L, origin->source);
    if (origin->preload != NULL)
        origin->preload(L);
    lua_getfield(L, LUA_REGISTRYINDEX, "_LOADED");
    lua_pushcfunction(L, origin->open);
    lua_call(L, 0, 1);
    lua_setfield(L, -2, "fiber.core");
    lua_settop(L, 0);
    return runtime_find(L);
}

static int serve(lua_State *L)
{
    enum { AT_END = 1, AT_PATH, AT_CPATH };
    struct life *life = lua_touserdata(L, 1);
    /* With its argument, this frame would look like a stand-alone interpreter's. */
    lua_settop(L, 0);
    struct runtime *runtime = open_library(L, &life->origin);
    struct lua_pool_end *end = pool_end_push(L, runtime, life->worker);
    lua_pushvalue(L, AT_END);
    luaL_ref(L, LUA_REGISTRYINDEX);
    life->end = end;
    runtime->loop.peers = &life->worker->member.peers;
    runtime->remote_cancellation = &end->remote_cancellation;
    values_push(L, runtime, life->worker->pool->options.setup);
    /* A host's state stays as the host has made it. */
    if (life->origin.source.open == NULL) {
        settings_prefer_stacks_on_demand(L, runtime);
        lua_getglobal(L, "package");
        lua_pushvalue(L, AT_PATH);
        lua_setfield(L, -2, "path");
        lua_pushvalue(L, AT_CPATH);
        lua_setfield(L, -2, "cpath");
        lua_pop(L, 1);
    }
    lua_remove(L, AT_CPATH);
    /* The seed. Threads that live at once differ in the address, and others in the time. */
    lua_pushinteger(L, clock_now() + (intptr_t)life);
    lua_replace(L, AT_PATH);

    lua_getglobal(L, "require");
    lua_pushliteral(L, "fiber.executor.worker");
    lua_call(L, 1, 1);
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, 1);
    if (!lua_isnil(L, 1))
        life->failure = (struct answer){ANSWER_RAISED, .message = values_to_message(L, 1, NULL)};
    return 0;
}

/* As at the end of a script. A pool that is hurried cancels this wait. */
static int run_on(lua_State *L)
{
    struct life *life = lua_touserdata(L, 1);
    struct runtime *runtime = life->end->runtime;
    if (runtime->scheduler.fiber_count > 0)
        pool_end_connect(life->end);
    life->worker->member.is_ending = true;
    life->worker->notifier.has_news = false;
    if (!life->worker->pool->is_hurried && life->failure.kind == ANSWER_RETURNED)
        run_shutdown(L, runtime, SHUTDOWN_AT_END);
    return 0;
}

static int cancel_all(lua_State *L)
{
    run_shutdown(L, runtime_find(L), SHUTDOWN_NOW);
    return 0;
}

/* Allocates nothing outside the protection, as the host's allocator may refuse. */
static bool call_protected(lua_State *L, struct life *life, lua_CFunction function)
{
    lua_settop(L, 0);
#ifdef VM_LUAJIT
    return lua_cpcall(L, function, life) == 0;
#else
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, life);
    return lua_pcall(L, 1, 0, 0) == 0;
#endif
}

static struct answer lose(const char *reason)
{
    return (struct answer){ANSWER_LOST, .message = copy_to_message(reason, strlen(reason) + 1)};
}

/* The text of the string or error object on top of the stack. */
static const char *describe_error(lua_State *L)
{
    /* `require` says of a file that it cannot open that it is not found. */
    int spare = dup(STDERR_FILENO);
    if (spare < 0 && errno == EMFILE)
        return strerror(EMFILE);
    close(spare);
    if (lua_istable(L, -1)) {
        lua_pushliteral(L, "message");
        lua_rawget(L, -2);
    }
    return lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error";
}

static struct answer live(struct pool_end *worker)
{
    struct life life = {.worker = worker};
    memcpy(&life.origin, worker->pool->options.origin->bytes, sizeof(life.origin));
    const struct state_source *source = &life.origin.source;
    lua_State *L = source->open != NULL ? source->open(source->data) : luaL_newstate();
    if (L == NULL)
        return lose(source->open != NULL ? "the host gave no Lua state" : "not enough memory");
    if (!call_protected(L, &life, serve))
        life.failure = lose(describe_error(L));
    if (life.end != NULL) {
        life.end->has_stopped = true;
        call_protected(L, &life, run_on);
        struct fiber *main = &life.end->runtime->main.fiber;
        struct cancel_node shield;
        life.end->runtime->remote_cancellation = NULL;
        cancel_enter(main, &shield, CANCEL_NODE_SHIELD);
        call_protected(L, &life, cancel_all);
        cancel_leave(main, &shield);
    }
    if (source->open != NULL && source->close != NULL)
        source->close(L, source->data);
    else
        lua_close(L);
    return life.failure;
}

/* new_pool(size, tasks_per_thread, setup) -> the owner's end */
static int new_pool(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct pool_options options = {
        .size = (size_t)luaL_checkinteger(L, 1),
        .tasks_per_thread = (size_t)luaL_optinteger(L, 2, -1),
        .serve = live,
    };
    /* What a finalizer makes during lua_close is never collected, so its threads would run on. */
    vm_check_can_switch(L, runtime);
    if (loop_open(&runtime->loop) == NULL) {
        error_push_system(L, runtime, "executor: cannot open an event loop", errno);
        error_raise_top(L, runtime);
    }
    struct lua_pool_end *self = pool_end_push(L, runtime, NULL);
    options.origin = new_origin(L);
    options.setup = values_to_message(L, 3, NULL);
    options.owner = family_member_of(&runtime->loop);
    struct thread_pool *pool = pool_new(options);
    if (pool == NULL)
        error_raise(L, runtime, "OutOfMemory", "executor: not enough memory");
    self->end = &pool->owner;
    self->patience = runtime->watch != NULL ? SECOND : FOREVER;
    pool_end_connect(self);
    return 1;
}

static int count_cores(lua_State *L)
{
    lua_pushinteger(L, cores_count());
    return 1;
}

void worker_state_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_pool", new_pool}, {"count_cores", count_cores}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
}
