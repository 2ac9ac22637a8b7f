/* Child processes. process.lua checks the arguments. */
#include "io/child.h"

#include <errno.h>
#include <stdio.h>

#include "lua/fiber/waiting.h"
#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"

struct lua_child {
    const struct class_tag *tag;
    /* NULL once it is collected. */
    struct child *child;
    /* One that a finalizer starts during lua_close is collected after the loop, or never. */
    ev_cleanup loop_end;
};

static const struct class_tag child_tag = {sizeof(struct lua_child)};

static struct child *check_self(lua_State *L)
{
    const struct lua_child *self = object_test(L, 1, &child_tag);
    luaL_argcheck(L, self != NULL && self->child != NULL, 1, "the process has been collected");
    return self->child;
}

/* child:wait([timeout]) -> 'exit' or 'signal', number; or nil, err */
static int method_wait(lua_State *L)
{
    static const struct usage usage = {.text = "process:wait([timeout])"};
    static const struct wait_kind kind = {.name = "process:wait", .ended_by = CANCEL_ANY};
    struct runtime *runtime = runtime_of(L);
    struct child *child = check_self(L);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    struct fiber *self = timeout != 0 ? waiting_prepare(L, runtime) : runtime->scheduler.current;
    enum wait_status status = errand_wait(&child->errand, self, &kind, timeout);
    waiting_resync(L, runtime);
    if (status == WAIT_DONE && child->failure == 0) {
        lua_pushstring(L, child->end.si_code == CLD_EXITED ? "exit" : "signal");
        lua_pushinteger(L, child->end.si_status);
        return 2;
    }
    lua_pushnil(L);
    if (status == WAIT_DONE) {
        error_push_system(L, runtime, kind.name, child->failure);
        return 2;
    }
    waiting_check(L, runtime, &kind, status);
    error_push_timed_out(L, runtime);
    return 2;
}

/* child:signal(number) -> true, or nil, err */
static int method_signal(lua_State *L)
{
    int failure = child_signal(check_self(L), (int)luaL_checkinteger(L, 2));
    if (failure == 0) {
        lua_pushboolean(L, true);
        return 1;
    }
    lua_pushnil(L);
    error_push_system(L, runtime_of(L), "process:kill", failure);
    return 2;
}

static void release(struct lua_child *self)
{
    ev_cleanup_stop(self->child->errand.ev, &self->loop_end);
    errand_release(&self->child->errand);
    self->child = NULL;
}

static void on_loop_end(struct ev_loop *ev, ev_cleanup *loop_end, int events)
{
    (void)ev, (void)events;
    release(container_of(loop_end, struct lua_child, loop_end));
}

static int collect(lua_State *L)
{
    struct lua_child *self = object_test(L, 1, &child_tag);
    if (self != NULL && self->child != NULL)
        release(self);
    return 0;
}

/* Pushes an array that points into the list of strings at `index`, and ends in NULL. */
static char *const *push_vector(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TTABLE);
    size_t count = lua_rawlen(L, index);
    const char **vector = (const char **)vm_new_userdata(L, (count + 1) * sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, index, (int)i + 1);
        luaL_argcheck(L, lua_type(L, -1) == LUA_TSTRING, index, "strings expected");
        vector[i] = lua_tostring(L, -1);
        lua_pop(L, 1);
    }
    vector[count] = NULL;
    return (char *const *)vector;
}

enum { AT_OWNER = 1, AT_ARGUMENTS, AT_ENVIRONMENT, AT_DIRECTORY, AT_STREAMS };

static struct child_plan read_plan(lua_State *L)
{
    static const char *const choices[] = {
        [CHILD_PIPE] = "pipe",
        [CHILD_INHERIT] = "inherit",
        [CHILD_NULL] = "null",
        [CHILD_STDOUT] = "stdout",
        NULL,
    };
    struct child_plan plan = {.directory = luaL_optstring(L, AT_DIRECTORY, NULL)};
    for (int i = 0; i < STANDARD_STREAMS; i++)
        plan.streams[i] = (enum child_stream)luaL_checkoption(L, AT_STREAMS + i, NULL, choices);
    plan.arguments = push_vector(L, AT_ARGUMENTS);
    plan.environment = lua_isnil(L, AT_ENVIRONMENT) ? NULL : push_vector(L, AT_ENVIRONMENT);
    luaL_argcheck(L, plan.arguments[0] != NULL, AT_ARGUMENTS, "a program expected");
    return plan;
}

/* spawn(owner, argv, environment, directory, stdin, stdout, stderr)
 *     -> child, pid, stdin, stdout, stderr; or nil, err
 * Each stream keeps the table `owner` alive. One that is no pipe comes back closed. */
static int spawn(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct loop *loop = &runtime->scheduler.loop;
    luaL_checktype(L, AT_OWNER, LUA_TTABLE);
    struct child_plan plan = read_plan(L);
    struct lua_child *self = object_new(L, &child_tag);
    runtime_push(L, runtime, KEPT_CHILD_METATABLE);
    lua_setmetatable(L, -2);
    struct lua_stream *streams[STANDARD_STREAMS];
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        streams[i] = stream_push(L, runtime, i == 0 ? EV_WRITE : EV_READ);
        lua_pushvalue(L, AT_OWNER);
        vm_attach(L, -2);
    }

    /* What print and io.write have buffered comes before the child's output. */
    if (plan.streams[1] == CHILD_INHERIT)
        (void)fflush(stdout);
    int pipes[STANDARD_STREAMS];
    self->child = child_start(loop, &plan, pipes);
    if (self->child == NULL) {
        int failure = errno;
        lua_pushnil(L);
        error_push_system(L, runtime, plan.arguments[0], failure);
        return 2;
    }
    ev_cleanup_init(&self->loop_end, on_loop_end);
    ev_cleanup_start(loop->ev, &self->loop_end);
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        /* The loop is open by now, so this cannot fail. */
        if (pipes[i] >= 0)
            descriptor_open(&streams[i]->core.descriptor, loop, pipes[i], DESCRIPTOR_PIPE, false);
    }
    lua_pushinteger(L, self->child->pid);
    lua_insert(L, -1 - STANDARD_STREAMS);
    return 2 + STANDARD_STREAMS;
}

void child_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"spawn", spawn}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"wait", method_wait},
        {"signal", method_signal},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    runtime_push_class(L, runtime, "fiber.child", methods, metamethods);
    runtime_keep(L, runtime, KEPT_CHILD_METATABLE);
}
