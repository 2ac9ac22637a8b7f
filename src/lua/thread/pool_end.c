#include "lua/thread/pool_end.h"

#include "io/child.h"
#include "io/loss.h"
#include "lua/fiber/region.h"
#include "lua/thread/parts.h"
#include "lua/thread/values.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"

/* Joins `enum pool_news`. */
enum { NEWS_REPORT = POOL_END + 1 };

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
    static const struct wait_kind any = {.name = "executor"};
    struct pool_end *end = self_of(L)->end;
    if (loop_is_forked(&runtime_of(L)->loop))
        driver_fail(L, runtime_of(L), &any, WAIT_CUT_OFF);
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

static void apply_cancellations(struct remote_cancellation *remote, struct runtime *runtime)
{
    struct lua_pool_end *self = container_of(remote, struct lua_pool_end, remote_cancellation);
    for (struct task *task; (task = pool_take_cancelled(self->end)) != NULL;) {
        if (task->scope != NULL)
            cancel_scope_cancel(task->scope);
    }
    /* The main fiber ends the others once it runs, which one that computes would prevent. */
    if (unlikely(self->end->has_cancellation) && self->end->pool->is_hurried &&
        runtime_is_in_main(runtime) == self->end->member.is_ending)
        cancel_node_cancel(&runtime->scheduler.current->root, CANCEL_SCOPE);
}

static void on_notice(struct inbox_message *notice)
{
    struct lua_pool_end *self = container_of(notice, struct lua_pool_end, notice);
    if (waitq_wake_one(&self->listener, WAIT_DONE) != NULL || self->end->member.is_ending)
        self->end->notifier.has_news = false;
    if (self->end->member.is_ending && self->end->pool->is_hurried)
        cancel_node_cancel(&self->runtime->main.fiber.root, CANCEL_SCOPE);
}

bool pool_end_connect(struct lua_pool_end *self)
{
    if (self->inbox == NULL && (self->inbox = inbox_acquire(&self->runtime->loop)) != NULL)
        notifier_connect(&self->end->notifier, self->inbox, &self->notice);
    return self->inbox != NULL;
}

static const struct waiting_call listening;

static int listen_step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status)
{
    struct lua_pool_end *self = state;
    if (status != WAIT_NOT_BEGUN) {
        runtime->loop.waits_for_peers--;
        if (wait_has_failed(status))
            driver_fail(L, runtime, &listening.kind, status);
        lua_pushboolean(L, status == WAIT_DONE || self->inbox == NULL);
        return 1;
    }
    struct fiber *fiber = driver_prepare(L, runtime);
    waitq_add(&self->listener, fiber, &fiber->wait.own_waiter);
    waitq_add(is_owner(self->end) ? &runtime->loop.pool_owners : &runtime->scheduler.none_awaited,
              fiber, &self->second_waiter);
    runtime->loop.waits_for_peers++;
    return WAIT;
}

/* A stray fiber.cancel must not leave the futures without their collector. */
static const struct waiting_call listening = {.kind = {"executor", CANCEL_DISMISSAL, false},
                                              .step = listen_step};

/* end:wait([timeout]) -> true when `poll` may have news, or false */
static int method_wait(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_pool_end *self = self_of(L);
    struct pool_end *end = check_end(L);
    atomic_bool *has_news = &end->notifier.has_news;
    nanos timeout = lua_isnoneornil(L, 2) ? FOREVER : timeout_from_seconds(lua_tonumber(L, 2));
    /* So a worker whose tasks only block or compute never needs a loop, nor its descriptors. */
    bool is_alone = !is_owner(end) && runtime->scheduler.fiber_count == 0;
    bool was_connected = self->inbox != NULL;
    if (!*has_news && (is_alone || (is_owner(end) && spin_is_harmless(&runtime->scheduler))))
        spin_for(&self->spin, has_news, 0);
    if (is_alone && !*has_news) {
        family_park(&end->member, has_news);
        notifier_sleep(&end->notifier, timeout);
        family_unpark(&end->member);
    }
    bool is_done =
        atomic_exchange(has_news, false) || (!is_alone && !was_connected && pool_end_connect(self));
    if (is_done || is_alone) {
        lua_pushboolean(L, is_done);
        return 1;
    }
    /* With no descriptor to be woken by, it looks again and again. */
    return driver_run(L, runtime, &listening, self, was_connected ? timeout : MILLISECOND);
}

/* end:nudge() makes `wait` return. */
static int method_nudge(lua_State *L)
{
    check_end(L)->notifier.has_news = true;
    on_notice(&self_of(L)->notice);
    return 0;
}

/* end:poll(flag) -> the news, the task that it is about, and an answer's marks
 * The flag says that a worker has room for a task, or that the owner is hurried. */
static int method_poll(lua_State *L)
{
    struct lua_pool_end *self = self_of(L);
    struct pool_end *end = check_end(L);
    struct task *task = NULL;
    bool flag = lua_toboolean(L, 2);
    if (!is_owner(end))
        apply_cancellations(&self->remote_cancellation, self->runtime);
    enum pool_news news =
        is_owner(end) ? pool_poll_as_owner(end->pool, flag, &task)
                      : pool_poll(end, flag, self->runtime->scheduler.awaited_count > 0, &task);
    /* The script's end is watched while a task's child runs, as a failure there must end that. */
    if (news == POOL_END && is_owner(end) && self->runtime->watch != NULL) {
        bool has_child = child_is_any_running();
        self->runtime->shutdown_duties += has_child - self->has_child;
        self->has_child = has_child;
    }
    task_delete(self->in_hand);
    self->in_hand = news == POOL_ANSWER ? task : NULL;
    lua_pushinteger(L,
                    news == POOL_ANSWER && task->answer.kind == ANSWER_REPORT ? NEWS_REPORT : news);
    lua_pushlightuserdata(L, task);
    if (likely(self->in_hand == NULL || task->answer.marks == 0))
        return 2;
    lua_pushinteger(L, task->answer.marks);
    return 3;
}

/* end:submit(packed) -> task */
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

/* end:read_request(task, cancel scope) -> its values. The scope must live until the answer. */
static int method_read_request(lua_State *L)
{
    struct task *task = lua_touserdata(L, 2);
    task->scope = lua_touserdata(L, 3);
    if (task->is_cancelled)
        cancel_scope_cancel(task->scope);
    /* A worker whose tasks only block never polls. */
    runtime_of(L)->scheduler.cached_monotonic = 0;
    return values_push(L, runtime_of(L), task->request);
}

/* end:answer(task, has_returned, packed) -> whether it was cancelled */
static int method_answer(lua_State *L)
{
    bool was_cancelled = true;
    if (!self_of(L)->has_stopped) {
        struct answer answer = {.kind = lua_toboolean(L, 3) ? ANSWER_RETURNED : ANSWER_RAISED,
                                .message = lua_isnil(L, 4) ? NULL : values_to_message(L, 4, NULL),
                                .marks = region_take_marks(runtime_of(L))};
        was_cancelled =
            pool_answer(lua_touserdata(L, 2), answer, runtime_of(L)->scheduler.awaited_count > 1);
        /* A listener that is not waiting will poll anyway. */
        on_notice(&self_of(L)->notice);
    }
    lua_pushboolean(L, was_cancelled);
    return 1;
}

/* end:report(packed) -> whether the owner will get it */
static int method_report(lua_State *L)
{
    const struct pool_end *end = self_of(L)->end;
    lua_pushboolean(L, end != NULL && pool_report(end->pool, values_to_message(L, 2, NULL)));
    return 1;
}

/* end:give_up() -> whether an exit is to wait no longer for the tasks. A host's always waits, and a
 * script's for those that clean up, within its own time limit. */
static int method_give_up(lua_State *L)
{
    struct lua_pool_end *self = self_of(L);
    if (self->patience != FOREVER && pool_is_deaf(check_end(L)->pool))
        self->patience = 0;
    lua_pushboolean(L, self->patience == 0);
    return 1;
}

/* end:is_queued(task) */
static int method_is_queued(lua_State *L)
{
    check_end(L);
    lua_pushboolean(L, pool_is_queued(lua_touserdata(L, 2)));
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
    /* After a fork, its threads would be waited for in vain. */
    if (self->end == NULL || loop_is_forked(&self->runtime->loop))
        return 0;
    if (self->inbox != NULL) {
        notifier_connect(&self->end->notifier, NULL, NULL);
        inbox_recall(self->inbox, &self->notice);
        inbox_release(self->inbox);
    }
    task_delete(self->in_hand);
    for (struct task *task;
         is_owner(self->end) && pool_poll_as_owner(self->end->pool, false, &task) == POOL_ANSWER;) {
        if (task->answer.kind == ANSWER_REPORT)
            loss_report("fiber: a fiber of a thread pool failed as the pool was ending\n");
        task_delete(task);
    }
    if (is_owner(self->end))
        pool_delete(self->end->pool, self->patience, self->runtime->is_stopping);
    self->end = NULL;
    return 0;
}

struct lua_pool_end *pool_end_push(lua_State *L, struct runtime *runtime, struct pool_end *worker)
{
    struct lua_pool_end *self = object_new(L, &tag);
    self->end = worker;
    self->runtime = runtime;
    self->remote_cancellation.apply = apply_cancellations;
    self->notice.deliver = on_notice;
    waitq_create(&self->listener);
    object_set_class(L, &tag);
    return self;
}

void pool_end_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"nudge", method_nudge},
        {"poll", method_poll},
        {"submit", method_submit},
        {"cancel", method_cancel},
        {"hasten", method_hasten},
        {"read_answer", method_read_answer},
        {"read_request", method_read_request},
        {"answer", method_answer},
        {"report", method_report},
        {"give_up", method_give_up},
        {"is_queued", method_is_queued},
        {"close", method_close},
        {"count", method_count},
        {"list_running", method_list_running},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    object_define_class(L, runtime, &tag, "fiber.pool_end", methods, metamethods);
    static const struct waiting_function waits[] = {
        {"wait", method_wait, .parameters = 2, .results = 1}, {0}};
    driver_add_methods(L, runtime, waits);
    lua_pop(L, 1);
}
