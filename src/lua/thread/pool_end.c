#include "lua/thread/pool_end.h"

#include <errno.h>

#include "lua/thread/parts.h"
#include "lua/thread/values.h"
#include "lua/thread/worker_state.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"
#include "os/cores.h"

static const struct class_tag tag = {sizeof(struct lua_pool_end)};

static struct lua_pool_end *self_of(lua_State *L)
{
    struct lua_pool_end *self = object_test(L, 1, &tag);
    luaL_argcheck(L, self != NULL, 1, "pool end expected");
    return self;
}

/* A finalizer that comes after the end's own can still call it. */
static struct pool_end *check_end(lua_State *L)
{
    struct pool_end *end = self_of(L)->end;
    if (end == NULL)
        error_raise(L, runtime_of(L), "FiberError",
                    "executor: the pool has been collected, or its Lua state is closing");
    return end;
}

static bool is_owner(const struct pool_end *end)
{
    return end == &end->pool->owner;
}

static _Noreturn void raise_out_of_memory(lua_State *L)
{
    error_raise(L, runtime_of(L), "OutOfMemory", "executor: not enough memory");
}

static void on_notice(struct inbox_message *notice)
{
    struct lua_pool_end *self = container_of(notice, struct lua_pool_end, notice);
    if (waitq_wake_one(&self->listener, WAIT_DONE) != NULL)
        self->end->notifier.has_news = false;
}

static void connect_to_inbox(lua_State *L, struct runtime *runtime, struct lua_pool_end *self)
{
    self->inbox = inbox_acquire(&runtime->loop);
    if (self->inbox == NULL) {
        error_push_system(L, runtime, "executor: cannot open an event loop", errno);
        error_raise_top(L, runtime);
    }
    notifier_connect(&self->end->notifier, self->inbox, &self->notice);
}

static const struct waiting_call listening;

static int listen_step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status)
{
    if (wait_has_failed(status))
        driver_fail(L, runtime, &listening.kind, status);
    if (status != WAIT_NOT_BEGUN)
        return 0;
    struct fiber *fiber = driver_prepare(L, runtime);
    waitq_add(state, fiber, &fiber->wait.own_waiter);
    wait_expect_outside(fiber);
    return WAIT;
}

/* A stray fiber.cancel must not leave the futures without their collector. */
static const struct waiting_call listening = {.kind = {"executor", CANCEL_DISMISSAL, false},
                                              .step = listen_step};

/* end:wait([timeout]) returns when `poll` may have news. */
static int method_wait(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_pool_end *self = self_of(L);
    struct notifier *notifier = &check_end(L)->notifier;
    nanos timeout = lua_isnoneornil(L, 2) ? FOREVER : timeout_from_seconds(lua_tonumber(L, 2));
    /* Such news may be stale, and must not pass for a success of spinning. */
    if (atomic_exchange(&notifier->has_news, false))
        return 0;
    /* So a worker whose tasks only block or compute never needs a loop, nor its descriptors. */
    if (!is_owner(self->end) && runtime->scheduler.fiber_count == 0) {
        spin_for(&self->spin, &notifier->has_news, 0);
        notifier_sleep(notifier);
        return 0;
    }
    if (self->inbox == NULL) {
        connect_to_inbox(L, runtime, self);
        return 0;
    }
    return driver_run(L, runtime, &listening, &self->listener, timeout);
}

/* end:nudge() makes `wait` return. */
static int method_nudge(lua_State *L)
{
    check_end(L)->notifier.has_news = true;
    on_notice(&self_of(L)->notice);
    return 0;
}

/* end:poll(has_room) -> the news, and the task that it is about */
static int method_poll(lua_State *L)
{
    struct lua_pool_end *self = self_of(L);
    struct task *task = NULL;
    enum pool_news news = pool_poll(check_end(L), lua_toboolean(L, 2), &task);
    task_delete(self->in_hand);
    self->in_hand = news == POOL_ANSWER ? task : NULL;
    lua_pushinteger(L, news);
    lua_pushlightuserdata(L, task);
    return 2;
}

/* end:submit(parcel) -> task */
static int method_submit(lua_State *L)
{
    struct pool_end *end = check_end(L);
    if (self_of(L)->has_stopped)
        error_raise_misuse(L, runtime_of(L), "executor: the worker is stopping");
    struct task *task = pool_submit(end, values_to_message(L, 2, NULL));
    if (task == NULL)
        raise_out_of_memory(L);
    lua_pushlightuserdata(L, task);
    return 1;
}

/* end:cancel(task) */
static int method_cancel(lua_State *L)
{
    if (self_of(L)->end != NULL)
        pool_cancel(lua_touserdata(L, 2));
    return 0;
}

/* end:hasten(task) has a worker take this subtask next. */
static int method_hasten(lua_State *L)
{
    if (self_of(L)->end == NULL)
        return 0;
    pool_hasten(lua_touserdata(L, 2));
    return method_nudge(L);
}

/* end:read_answer() -> true, results... or false, error, traceback */
static int method_read_answer(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct answer *answer = &self_of(L)->in_hand->answer;
    lua_pushboolean(L, answer->kind == ANSWER_DROPPED);
    if (answer->kind == ANSWER_DROPPED)
        return 1;
    if (answer->kind == ANSWER_UNSTAFFED)
        error_push_system(L, runtime, "executor: cannot start a thread", answer->error_number);
    else if (answer->message == NULL)
        raise_out_of_memory(L);
    else if (answer->kind != ANSWER_LOST)
        return values_push(L, runtime, answer->message);
    else
        error_push(L, runtime, "FiberError", "executor: a worker failed: %s",
                   answer->message->bytes);
    return 2;
}

/* end:read_request(task) -> its values */
static int method_read_request(lua_State *L)
{
    const struct task *task = lua_touserdata(L, 2);
    /* A worker whose tasks only block never polls. */
    runtime_of(L)->scheduler.cached_monotonic = 0;
    return values_push(L, runtime_of(L), task->request);
}

/* end:answer(task, has_returned, parcel) -> whether it was cancelled */
static int method_answer(lua_State *L)
{
    bool was_cancelled = true;
    if (!self_of(L)->has_stopped) {
        struct answer answer = {.kind = lua_toboolean(L, 3) ? ANSWER_RETURNED : ANSWER_RAISED,
                                .message = lua_isnil(L, 4) ? NULL : values_to_message(L, 4, NULL)};
        was_cancelled = pool_answer(lua_touserdata(L, 2), answer);
        /* A listener that is not waiting will poll anyway. */
        on_notice(&self_of(L)->notice);
    }
    lua_pushboolean(L, was_cancelled);
    return 1;
}

/* end:take_cancelled() -> a running task that is newly cancelled, or whether all are to stop */
static int method_take_cancelled(lua_State *L)
{
    const struct lua_pool_end *self = self_of(L);
    struct task *task = self->has_stopped ? NULL : pool_take_cancelled(self->end);
    if (task != NULL)
        lua_pushlightuserdata(L, task);
    else
        lua_pushboolean(L, !self->has_stopped && self->end->pool->is_aborted);
    return 1;
}

/* end:take_patience() -> the seconds that an exit may wait for tasks, or nil for no limit. The
 * caller spends them, so the collection of the pool does not. */
static int method_take_patience(lua_State *L)
{
    struct lua_pool_end *self = self_of(L);
    if (self->patience == FOREVER)
        return 0;
    lua_pushnumber(L, nanos_to_seconds(self->patience));
    self->patience = 0;
    return 1;
}

static int method_close(lua_State *L)
{
    pool_close(check_end(L)->pool);
    return 0;
}

/* end:count() -> workers, queued, running, completed, failed, cancelled, stolen */
static int method_count(lua_State *L)
{
    struct pool_counts counts = pool_count(check_end(L)->pool);
    const uint64_t values[] = {counts.threads, counts.queued,    counts.running, counts.completed,
                               counts.failed,  counts.cancelled, counts.stolen};
    for (size_t i = 0; i < length_of(values); i++)
        lua_pushinteger(L, (lua_Integer)values[i]);
    return length_of(values);
}

/* end:list_running() -> a list of {dump, number of the thread, seconds} */
static int method_list_running(lua_State *L)
{
    struct thread_pool *pool = check_end(L)->pool;
    size_t most = pool_count(pool).running;
    struct running_task *tasks = vm_new_userdata(L, most * sizeof(*tasks));
    lua_createtable(L, (int)most, 0);
    size_t count = pool_list_running(pool, tasks, most);
    for (size_t i = 0; i < count; i++) {
        lua_createtable(L, 3, 0);
        values_push_first_string(L, tasks[i].request);
        message_release(tasks[i].request);
        lua_rawseti(L, -2, 1);
        lua_pushinteger(L, (lua_Integer)tasks[i].worker + 1);
        lua_rawseti(L, -2, 2);
        lua_pushnumber(L, nanos_to_seconds(tasks[i].age));
        lua_rawseti(L, -2, 3);
        lua_rawseti(L, -2, (int)i + 1);
    }
    return 1;
}

static int collect(lua_State *L)
{
    struct lua_pool_end *self = self_of(L);
    if (self->end == NULL)
        return 0;
    if (self->inbox != NULL) {
        notifier_connect(&self->end->notifier, NULL, NULL);
        inbox_recall(self->inbox, &self->notice);
        inbox_release(self->inbox);
    }
    task_delete(self->in_hand);
    if (is_owner(self->end))
        pool_delete(self->end->pool, self->patience);
    self->end = NULL;
    return 0;
}

struct lua_pool_end *pool_end_push(lua_State *L, struct pool_end *end)
{
    struct lua_pool_end *self = object_new(L, &tag);
    self->end = end;
    self->notice.deliver = on_notice;
    waitq_create(&self->listener);
    object_set_class(L, &tag);
    return self;
}

/* new_pool(size, tasks_per_thread, setup) -> the owner's end */
static int new_pool(lua_State *L)
{
    struct pool_options options = {
        .size = (size_t)luaL_checkinteger(L, 1),
        .tasks_per_thread = (size_t)luaL_optinteger(L, 2, -1),
        .serve = worker_state_serve,
    };
    /* What a finalizer makes during lua_close is never collected, so its threads would run on. */
    vm_check_can_switch(L, runtime_of(L));
    struct lua_pool_end *self = pool_end_push(L, NULL);
    options.origin = worker_state_new_origin(L);
    options.setup = values_to_message(L, 3, NULL);
    struct thread_pool *pool = pool_new(options);
    if (pool == NULL)
        raise_out_of_memory(L);
    self->end = &pool->owner;
    self->patience = runtime_of(L)->watch != NULL ? SECOND : FOREVER;
    connect_to_inbox(L, runtime_of(L), self);
    return 1;
}

static int count_cores(lua_State *L)
{
    lua_pushinteger(L, cores_count());
    return 1;
}

void pool_end_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_pool", new_pool}, {"count_cores", count_cores}, {NULL, NULL}};
    static const luaL_Reg methods[] = {
        {"nudge", method_nudge},
        {"poll", method_poll},
        {"submit", method_submit},
        {"cancel", method_cancel},
        {"hasten", method_hasten},
        {"read_answer", method_read_answer},
        {"read_request", method_read_request},
        {"answer", method_answer},
        {"take_cancelled", method_take_cancelled},
        {"take_patience", method_take_patience},
        {"close", method_close},
        {"count", method_count},
        {"list_running", method_list_running},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    object_define_class(L, runtime, &tag, "fiber.pool_end", methods, metamethods);
    static const struct waiting_function waits[] = {{"wait", method_wait, .parameters = 2}, {0}};
    driver_add_methods(L, runtime, waits);
    lua_pop(L, 1);
}
