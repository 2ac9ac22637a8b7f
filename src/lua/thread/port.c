#include "lua/thread/port.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "lua/fiber/waiting.h"
#include "lua/thread/codec.h"
#include "lua/thread/parts.h"
#include "lua/thread/worker_state.h"
#include "lua/vm/errors.h"

/* How long a stand-alone interpreter that exits in mid-work waits for tasks that ignore their
 * cancellation. Its process is about to end, whereas a host's might unload the code they run. */
#define EXIT_PATIENCE SECOND

static const struct class_tag port_tag = {sizeof(struct port)};

static struct port *check_port(lua_State *L)
{
    struct port *port = object_test(L, 1, &port_tag);
    luaL_argcheck(L, port != NULL, 1, "port expected");
    if (port->pool == NULL)
        error_raise(L, runtime_of(L), "FiberError", "executor: the Lua state is closing");
    return port;
}

static struct task *check_task(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TLIGHTUSERDATA);
    return lua_touserdata(L, index);
}

static struct bell *bell_of(const struct port *port)
{
    return &pool_mailbox(port->pool, port->worker)->bell;
}

static void cancel_fiber_of(struct task *task)
{
    struct fiber *fiber = task->context;
    if (fiber != NULL)
        cancel_node_cancel(&fiber->root, CANCEL_SCOPE);
}

void port_apply_cancellations(const struct port *port)
{
    if (port->worker != NULL && !port->has_stopped)
        worker_visit_cancelled(port->worker, cancel_fiber_of);
}

static void on_ring(struct ev_loop *ev, ev_async *async, int events)
{
    (void)ev, (void)events;
    struct port *port = container_of(async, struct port, async);
    port_apply_cancellations(port);
    waitq_wake_one(&port->listener, WAIT_DONE);
}

static void connect_to_loop(lua_State *L, struct runtime *runtime, struct port *port)
{
    struct ev_loop *ev = pool_open_loop(port->pool, &runtime->scheduler.loop);
    if (ev == NULL) {
        error_push_system(L, runtime, "executor: cannot open an event loop", errno);
        error_raise_top(L, runtime);
    }
    ev_async_init(&port->async, on_ring);
    ev_async_start(ev, &port->async);
    bell_connect(bell_of(port), ev, &port->async);
}

static _Noreturn void raise_out_of_memory(lua_State *L)
{
    error_raise(L, runtime_of(L), "OutOfMemory", "executor: not enough memory");
}

/* port:submit(message) -> task */
static int method_submit(lua_State *L)
{
    struct port *port = check_port(L);
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    struct task *task = pool_submit(port->pool, port->worker, bytes, size);
    if (task == NULL)
        raise_out_of_memory(L);
    lua_pushlightuserdata(L, task);
    return 1;
}

/* Pushes what the table `sent`, at index 2, has for a task, and removes it there. Doing that here
 * keeps a deleted task out of that table whatever error the caller meets next. */
static void take_from_sent(lua_State *L, void *task)
{
    lua_pushlightuserdata(L, task);
    lua_rawget(L, 2);
    if (lua_isnil(L, -1))
        return;
    lua_pushlightuserdata(L, task);
    lua_pushnil(L);
    lua_rawset(L, 2);
}

/* port:cancel(sent, task) -> whether it is dropped, so that no answer will come */
static int method_cancel(lua_State *L)
{
    const struct port *port = object_test(L, 1, &port_tag);
    luaL_checktype(L, 2, LUA_TTABLE);
    struct task *task = check_task(L, 3);
    /* A future can be cancelled by a finalizer that comes after the port's. */
    bool is_dropped = port != NULL && port->pool != NULL && pool_cancel(port->pool, task);
    if (is_dropped)
        take_from_sent(L, task);
    lua_pushboolean(L, is_dropped);
    return 1;
}

static void await_ring(lua_State *L, struct runtime *runtime, struct port *port)
{
    /* A stray fiber.cancel must not leave the futures without their collector. */
    static const struct wait_kind kind = {.name = "executor", .ended_by = CANCEL_DISMISSAL};
    /* So a worker whose tasks only block or compute never needs a loop, nor its descriptors. */
    if (port->worker != NULL && runtime->scheduler.fiber_count == 0) {
        bell_linger(bell_of(port));
        bell_sleep(bell_of(port), FOREVER);
    } else if (!ev_is_active(&port->async)) {
        connect_to_loop(L, runtime, port);
    } else {
        struct fiber *self = waiting_prepare(L, runtime);
        struct waiter waiter;
        waitq_add(&port->listener, self, &waiter);
        enum wait_status status = wait_park_holding(self, &kind, FOREVER);
        if (wait_has_failed(status))
            waiting_fail(L, runtime, &kind, status);
    }
}

/* port:receive(sent, has_room) -> news, and the task to run or the entry of the answered one.
 * If there is no news, waits until there may be some. */
static int method_receive(lua_State *L)
{
    struct port *port = check_port(L);
    luaL_checktype(L, 2, LUA_TTABLE);
    struct task *task = NULL;
    task_delete(port->in_hand);
    port_apply_cancellations(port);
    enum pool_news news = pool_poll(port->pool, port->worker, lua_toboolean(L, 3), &task);
    port->in_hand = news == POOL_ANSWER ? task : NULL;
    if (news == POOL_NOTHING)
        await_ring(L, runtime_of(L), port);
    lua_pushinteger(L, news);
    if (news == POOL_ANSWER)
        take_from_sent(L, task);
    else
        lua_pushlightuserdata(L, task);
    return 2;
}

/* port:nudge() makes `receive` return. */
static int method_nudge(lua_State *L)
{
    waitq_wake_one(&check_port(L)->listener, WAIT_DONE);
    return 0;
}

/* port:hasten(task) has a worker take this subtask next, and nudges it. */
static int method_hasten(lua_State *L)
{
    struct port *port = check_port(L);
    luaL_argcheck(L, port->worker != NULL, 1, "not a worker's");
    worker_hasten(port->worker, check_task(L, 2));
    return method_nudge(L);
}

int port_push_values(lua_State *L, struct runtime *runtime, struct message message)
{
    runtime_push(L, runtime, KEPT_ERROR_METATABLE);
    int metatable = lua_gettop(L);
    int count = codec_decode(L, message.bytes, message.size, metatable);
    if (count < 0)
        error_raise(L, runtime, "FiberError", "executor: a message is corrupt");
    lua_remove(L, metatable);
    return count;
}

/* port:read_answer() -> true, results... or false, error, traceback */
static int method_read_answer(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct task *task = check_port(L)->in_hand;
    luaL_argcheck(L, task != NULL, 1, "no answer was received");
    const struct answer *answer = &task->answer;
    lua_pushboolean(L, false);
    if (answer->outcome == TASK_UNSTAFFED) {
        error_push_system(L, runtime, "executor: cannot start a thread", answer->error_number);
    } else if (answer->message.bytes == NULL) {
        raise_out_of_memory(L);
    } else if (answer->outcome == TASK_LOST) {
        lua_pushlstring(L, answer->message.bytes, answer->message.size);
        error_push(L, runtime, "FiberError", "executor: a worker failed: %s", lua_tostring(L, -1));
        lua_remove(L, -2);
    } else {
        return port_push_values(L, runtime, answer->message);
    }
    return 2;
}

/* port:begin(task) -> its values. From now on, cancelling it cancels the running fiber. */
static int method_begin(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct task *task = check_task(L, 2);
    task->context = runtime->scheduler.current;
    /* A worker whose tasks only block never polls. */
    runtime_of(L)->scheduler.cached_monotonic = 0;
    return port_push_values(L, runtime, task->request);
}

/* port:answer(task, has_returned, message) -> whether it was cancelled */
static int method_answer(lua_State *L)
{
    struct port *port = check_port(L);
    struct task *task = check_task(L, 2);
    size_t size;
    const char *bytes = luaL_optlstring(L, 4, NULL, &size);
    bool was_cancelled = true;
    if (!port->has_stopped) {
        struct answer answer = {
            .outcome = lua_toboolean(L, 3) ? TASK_RETURNED : TASK_RAISED,
            .message = message_copy(bytes, size),
        };
        was_cancelled = worker_answer(port->worker, task, answer);
        waitq_wake_one(&port->listener, WAIT_DONE);
    }
    lua_pushboolean(L, was_cancelled);
    return 1;
}

static int method_close(lua_State *L)
{
    pool_close(check_port(L)->pool);
    return 0;
}

static int method_join(lua_State *L)
{
    pool_join(check_port(L)->pool);
    return 0;
}

static int method_count(lua_State *L)
{
    const struct port *port = check_port(L);
    struct pool_counts counts = pool_count(port->pool);
    const struct {
        const char *name;
        uint64_t value;
    } fields[] = {
        {"size", port->pool->options.size}, {"workers", counts.threads},
        {"queued", counts.queued},          {"running", counts.running},
        {"submitted", counts.submitted},    {"completed", counts.completed},
        {"failed", counts.failed},          {"cancelled", counts.cancelled},
        {"stolen", counts.stolen},
    };
    lua_createtable(L, 0, length_of(fields));
    for (size_t i = 0; i < length_of(fields); i++) {
        lua_pushinteger(L, (lua_Integer)fields[i].value);
        lua_setfield(L, -2, fields[i].name);
    }
    return 1;
}

/* A port is younger than the runtime, so lua_close gets here while the loop is still open. */
static int collect_port(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct port *port = object_test(L, 1, &port_tag);
    if (port == NULL || port->pool == NULL)
        return 0;
    bell_connect(bell_of(port), NULL, NULL);
    if (ev_is_active(&port->async))
        ev_async_stop(runtime->scheduler.loop.ev, &port->async);
    task_delete(port->in_hand);
    if (port->worker == NULL)
        pool_delete(port->pool, runtime->watch != NULL ? EXIT_PATIENCE : FOREVER);
    port->pool = NULL;
    return 0;
}

static struct port *push_port(lua_State *L, struct runtime *runtime)
{
    struct port *port = object_new(L, &port_tag);
    waitq_create(&port->listener);
    runtime_push(L, runtime, KEPT_PORT_METATABLE);
    lua_setmetatable(L, -2);
    return port;
}

struct port *port_push_for_worker(lua_State *L, struct runtime *runtime, struct worker *worker)
{
    struct port *port = push_port(L, runtime);
    port->pool = worker->pool;
    port->worker = worker;
    return port;
}

/* new_pool(size, tasks_per_thread, setup) -> port */
static int new_pool(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    size_t size = (size_t)luaL_checkinteger(L, 1);
    size_t tasks_per_thread = lua_isnil(L, 2) ? SIZE_MAX : (size_t)luaL_checkinteger(L, 2);
    size_t setup_size;
    const char *setup = luaL_checklstring(L, 3, &setup_size);
    /* What a finalizer makes during lua_close is never collected, so its threads would run on. */
    vm_check_can_switch(L);
    struct port *port = push_port(L, runtime);
    port->pool = pool_new((struct pool_options){
        .size = size,
        .tasks_per_thread = tasks_per_thread,
        .serve = worker_state_serve,
        .setup = message_copy(setup, setup_size),
    });
    if (port->pool == NULL)
        raise_out_of_memory(L);
    connect_to_loop(L, runtime, port);
    return 1;
}

/* encode(...) -> message, or nil, the name of the trouble, and the value that cannot be copied */
static int encode(lua_State *L)
{
    static const char *const troubles[] = {
        [CODEC_BAD_TYPE] = "type",
        [CODEC_TOO_DEEP] = "levels",
        [CODEC_TOO_MANY] = "values",
        [CODEC_TOO_LARGE] = "bytes",
    };
    int count = lua_gettop(L);
    runtime_push(L, runtime_of(L), KEPT_ERROR_METATABLE);
    enum codec_status status = codec_encode(L, 1, count, count + 1);
    if (status == CODEC_OK)
        return 1;
    lua_pushnil(L);
    lua_pushstring(L, troubles[status]);
    lua_pushvalue(L, -3);
    return 3;
}

/* The cores that this process may run on. */
static int count_cores(lua_State *L)
{
    cpu_set_t cores;
    bool is_known = sched_getaffinity(0, sizeof(cores), &cores) == 0;
    lua_pushinteger(L, is_known ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN));
    return 1;
}

static int is_daemon(lua_State *L)
{
    lua_pushboolean(L, fiber_is_daemon(runtime_of(L)->scheduler.current));
    return 1;
}

void port_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_pool", new_pool},   {"encode", encode}, {"count_cores", count_cores},
        {"is_daemon", is_daemon}, {NULL, NULL},
    };
    static const luaL_Reg methods[] = {
        {"submit", method_submit}, {"cancel", method_cancel}, {"receive", method_receive},
        {"nudge", method_nudge},   {"hasten", method_hasten}, {"read_answer", method_read_answer},
        {"begin", method_begin},   {"answer", method_answer}, {"close", method_close},
        {"join", method_join},     {"count", method_count},   {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__gc", collect_port}, {NULL, NULL}};
    static const struct {
        const char *name;
        int value;
    } constants[] = {
        {"ANSWER", POOL_ANSWER},
        {"TASK", POOL_TASK},
        {"END", POOL_END},
        {"MOST_LEVELS", CODEC_MOST_LEVELS},
        {"MOST_VALUES", CODEC_MOST_VALUES},
        {"MOST_BYTES", CODEC_MOST_BYTES},
    };
    lua_newtable(L);
    runtime_set_functions(L, runtime, functions);
    for (size_t i = 0; i < length_of(constants); i++) {
        lua_pushinteger(L, constants[i].value);
        lua_setfield(L, -2, constants[i].name);
    }
    lua_setfield(L, -2, "thread");
    runtime_push_class(L, runtime, "fiber.port", methods, metamethods);
    runtime_keep(L, runtime, KEPT_PORT_METATABLE);
}
