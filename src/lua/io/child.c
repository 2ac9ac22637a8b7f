/* Child processes. process.lua checks the arguments. */
#include "io/child.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lua/io/parts.h"
#include "lua/io/stream.h"
#include "lua/vm/errors.h"
#include "os/descriptors.h"

struct lua_child {
    const struct class_tag *tag;
    /* NULL once it is collected. */
    struct child *child;
    struct runtime *runtime;
    /* Until it has ended, a registry reference keeps its owner, and with that its pipes: a child
     * that writes to a pipe which was collected dies of SIGPIPE. Then LUA_NOREF. */
    int anchor;
    const struct stream *input;
    struct finalizer finalizer;
};

static const struct class_tag child_tag = {sizeof(struct lua_child)};

static struct child *check_self(lua_State *L)
{
    const struct lua_child *self = object_test(L, 1, &child_tag);
    luaL_argcheck(L, self != NULL && self->child != NULL, 1, "the process has been collected");
    return self->child;
}

static void on_end(struct completion *completion)
{
    struct lua_child *self = container_of(completion, struct child, completion)->owner;
    struct runtime *runtime = self->runtime;
    if (self->anchor == LUA_NOREF)
        return;
    luaL_unref(runtime->scratch, LUA_REGISTRYINDEX, self->anchor);
    self->anchor = LUA_NOREF;
    runtime->shutdown_duties--;
    if (runtime->watch != NULL)
        runtime->watch->on_less_work(runtime);
}

static int wait_step(lua_State *L, struct lua_call *call)
{
    struct child *child = ((struct lua_child *)call->object)->child;
    int result = child != NULL ? completion_await(&call->core, &child->completion) : ECHILD;
    if (result == IO_WAIT)
        return IO_WAIT;
    if (result != 0 || child->failure != 0)
        return call_fail(L, call, result != 0 ? result : child->failure);
    on_end(&child->completion);
    int status = child->status;
    lua_pushstring(L, WIFEXITED(status) ? "exit" : "signal");
    lua_pushinteger(L, WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return 2;
}

/* child:wait([timeout]) -> 'exit' or 'signal', number; or nil, err */
static int method_wait(lua_State *L)
{
    static const struct io_method method = IO_METHOD("process:wait", "([timeout])", 0);
    struct runtime *runtime = runtime_of(L);
    check_self(L);
    nanos timeout = argument_timeout(L, runtime, 2, &method.usage);
    struct lua_call call = {call_begin(L, runtime, timeout), &method, wait_step,
                            .object = lua_touserdata(L, 1)};
    return call_run(L, &call);
}

/* child:signal(number) -> true, or nil, err */
static int method_signal(lua_State *L)
{
    int failure = child_signal(check_self(L), (int)luaL_checkinteger(L, 2));
    lua_pushboolean(L, true);
    return failure == 0 ? 1 : call_return_failure(L, runtime_of(L), "process:kill", failure);
}

static void release(struct finalizer *finalizer)
{
    struct lua_child *self = container_of(finalizer, struct lua_child, finalizer);
    self->child->has_had_input = self->input != NULL && self->input->has_written;
    list_remove(&finalizer->link);
    completion_release(&self->child->completion);
    self->child = NULL;
}

static int collect(lua_State *L)
{
    struct lua_child *self = object_test(L, 1, &child_tag);
    if (self != NULL && self->child != NULL)
        release(&self->finalizer);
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

enum { AT_OWNER = 1, AT_ARGUMENTS, AT_ENVIRONMENT, AT_DIRECTORY, AT_GROUP, AT_STREAMS };

enum { PIPE = -4 };

static int read_target(lua_State *L, int number)
{
    static const char *const options[STANDARD_STREAMS] = {"stdin", "stdout", "stderr"};
    static const char *const names[] = {"pipe", "inherit", "null", "stdout", NULL};
    static const int choices[] = {PIPE, SPAWN_INHERIT, SPAWN_NULL, SPAWN_STDOUT};
    struct lua_stream *stream = stream_test(L, AT_STREAMS + number);
    if (stream == NULL)
        return choices[luaL_checkoption(L, AT_STREAMS + number, NULL, names)];
    int direction = number == STDIN_FILENO ? EV_READ : EV_WRITE;
    const char *obstacle = stream->core.descriptor.fd < 0   ? "it is closed"
                           : stream->directions & direction ? stream_share(&stream->core, direction)
                           : direction == EV_READ           ? "it is only for writing"
                                                            : "it is only for reading";
    if (obstacle != NULL) {
        error_raise_misuse(L, stream->runtime, "this stream cannot be a child's %s: %s",
                           options[number], obstacle);
    }
    return stream->core.descriptor.fd;
}

static struct spawn_plan read_plan(lua_State *L)
{
    struct spawn_plan plan = {
        .directory = luaL_optstring(L, AT_DIRECTORY, NULL),
        .starts_group = lua_toboolean(L, AT_GROUP),
    };
    plan.arguments = push_vector(L, AT_ARGUMENTS);
    plan.environment = lua_isnil(L, AT_ENVIRONMENT) ? NULL : push_vector(L, AT_ENVIRONMENT);
    luaL_argcheck(L, plan.arguments[0] != NULL, AT_ARGUMENTS, "a program expected");
    return plan;
}

static int open_pipe(struct lua_stream *stream, int *childs_end)
{
    int ends[2];
    if (os_pipe(ends) != 0)
        return errno;
    bool is_output = stream->directions == EV_WRITE;
    *childs_end = ends[!is_output];
    os_set_blocking(ends[is_output], false);
    return descriptor_open(&stream->core.descriptor, &stream->runtime->loop, ends[is_output],
                           DESCRIPTOR_PIPE, false);
}

/* Returns 0, or an errno having closed the streams. */
static int launch(struct lua_child *self, struct loop *loop, struct spawn_plan plan,
                  struct lua_stream *streams[STANDARD_STREAMS])
{
    int childs_ends[STANDARD_STREAMS] = {-1, -1, -1};
    int failure = 0;
    for (int i = 0; i < STANDARD_STREAMS && failure == 0; i++) {
        if (plan.descriptors[i] == PIPE) {
            failure = open_pipe(streams[i], &childs_ends[i]);
            plan.descriptors[i] = childs_ends[i];
        }
    }
    if (failure == 0 && (self->child = child_start(loop, &plan)) == NULL)
        failure = errno;
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        if (childs_ends[i] >= 0)
            close(childs_ends[i]);
        if (failure != 0)
            stream_close(&streams[i]->core);
    }
    return failure;
}

/* spawn(owner, argv, environment, directory, starts_group, stdin, stdout, stderr)
 *     -> child, pid, stdin, stdout, stderr; or nil, err
 * Each stream keeps the table `owner` alive, and so does the running child. A stream that is no
 * pipe comes back closed. */
static int spawn(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct loop *loop = &runtime->loop;
    luaL_checktype(L, AT_OWNER, LUA_TTABLE);
    /* A script that only spawns never polls, and its children's pipes would be kept for good. */
    if (loop->inbox != NULL)
        inbox_deliver_all(loop->inbox);
    struct spawn_plan plan = read_plan(L);
    struct lua_child *self = object_new(L, &child_tag);
    object_set_class(L, &child_tag);
    struct lua_stream *streams[STANDARD_STREAMS];
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        streams[i] = stream_push(L, runtime, i == 0 ? EV_WRITE : EV_READ);
        lua_pushvalue(L, AT_OWNER);
        vm_attach(L, -2);
    }

    /* The child's object must keep its input, which it looks at when it is collected. */
    lua_pushvalue(L, AT_OWNER);
    vm_attach(L, -2 - STANDARD_STREAMS);
    /* The script's end is watched while a child runs, since a failure there must end that too. */
    if (runtime->watch != NULL)
        runtime->watch->on_more_work(L, runtime);
    lua_pushboolean(L, false);
    int anchor = luaL_ref(L, LUA_REGISTRYINDEX);

    /* After the last allocation, at which a finalizer might have closed a stream that is given. */
    for (int i = 0; i < STANDARD_STREAMS; i++)
        plan.descriptors[i] = read_target(L, i);
    /* What print and io.write have buffered comes before the child's output. */
    if (plan.descriptors[1] == SPAWN_INHERIT || plan.descriptors[1] == STDOUT_FILENO)
        descriptor_flush_stdio();
    int failure = launch(self, loop, plan, streams);
    if (failure != 0) {
        luaL_unref(L, LUA_REGISTRYINDEX, anchor);
        return call_return_failure(L, runtime, plan.arguments[0], failure);
    }
    lua_pushvalue(L, AT_OWNER);
    lua_rawseti(L, LUA_REGISTRYINDEX, anchor);
    runtime->shutdown_duties++;
    self->runtime = runtime;
    self->anchor = anchor;
    self->input = plan.descriptors[STDIN_FILENO] == PIPE ? &streams[STDIN_FILENO]->core : NULL;
    self->child->owner = self;
    self->child->completion.on_done = on_end;
    self->finalizer.release = release;
    list_append(&runtime->unfinalized, &self->finalizer.link);
    lua_pushinteger(L, self->child->pid);
    lua_insert(L, -1 - STANDARD_STREAMS);
    return 2 + STANDARD_STREAMS;
}

void child_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {{"spawn", spawn}, {NULL, NULL}};
    static const luaL_Reg methods[] = {{"signal", method_signal}, {NULL, NULL}};
    static const struct waiting_function waiting_methods[] = {
        {"wait", method_wait, .parameters = 2, .results = 2}, {0}};
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    object_define_class(L, runtime, &child_tag, "fiber.child", methods, metamethods);
    driver_add_methods(L, runtime, waiting_methods);
    lua_pop(L, 1);
}
