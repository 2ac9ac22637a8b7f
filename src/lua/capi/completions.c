/* The C API's work on other threads. A Lua value owns each completion, so that it is let go of
 * however the waiter leaves, and when the state closes. */
#include <dlfcn.h>
#include <stdlib.h>

#include "io/blocking.h"
#include "lua/capi/capi.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/wait/waitable.h"

struct fiber_completion {
    /* Without `run`, only its completion is used. */
    struct blocking_call call;
    fiber_callback *run;
    fiber_callback *release;
    void *data;
};

struct owner {
    const struct class_tag *tag;
    /* NULL once closed. */
    struct fiber_completion *owned;
};

static const struct class_tag owner_tag = {sizeof(struct owner)};

static void destroy(struct completion *core)
{
    struct fiber_completion *completion =
        container_of(core, struct fiber_completion, call.completion);
    if (completion->release != NULL)
        completion->release(completion->data);
    free(completion);
}

static void run(struct blocking_call *call)
{
    const struct fiber_completion *completion = container_of(call, struct fiber_completion, call);
    completion->run(completion->data);
}

static bool is_done(const struct owner *owner)
{
    return owner->owned != NULL && completion_is_done(&owner->owned->call.completion);
}

/* A `run` without a `discard` may use its caller's stack. */
static bool must_be_outlasted(const struct fiber_completion *completion)
{
    return completion->run != NULL && completion->release == NULL;
}

/* lua_close unloads C modules, and another thread may still be inside this one. */
static void keep_loaded(fiber_callback *function)
{
    Dl_info library;
    if (function != NULL && dladdr((void *)function, &library) != 0)
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static void let_go(struct owner *owner)
{
    struct fiber_completion *completion = owner->owned;
    if (completion == NULL)
        return;
    while (must_be_outlasted(completion) && !is_done(owner))
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    /* Even if it is done, the other thread may be the last to leave. */
    keep_loaded(completion->release);
    owner->owned = NULL;
    if (completion->run != NULL)
        blocking_call_release(&completion->call);
    else
        completion_release(&completion->call.completion);
}

/* Pushes an owner of nothing yet, and returns a copy of the request's `detail` for it. */
static struct fiber_completion *push_owner(lua_State *L, struct capi_request *request)
{
    object_new(L, &owner_tag);
    object_set_class(L, &owner_tag);
    struct fiber_completion *completion = malloc(sizeof(*completion));
    if (completion == NULL)
        error_raise(L, request->runtime, "OutOfMemory", "fiber.h: not enough memory");
    *completion = *(struct fiber_completion *)request->detail;
    completion->call = (struct blocking_call){.completion.destroy = destroy, .run = run};
    return completion;
}

static _Noreturn void raise_system(lua_State *L, struct runtime *runtime, int failure)
{
    error_push_system(L, runtime, "fiber.h", failure);
    error_raise_top(L, runtime);
}

static nanos check_timeout(lua_State *L, const struct capi_request *request)
{
    static const struct usage usage = {.text = "fiber.h: blocking_call"};
    capi_push_timeout(L, request);
    return argument_timeout(L, request->runtime, lua_gettop(L), &usage);
}

static int blocking_call_body(lua_State *L, struct capi_request *request)
{
    static const struct wait_kind cancellable = {.name = "blocking call", .ended_by = CANCEL_ANY};
    static const struct wait_kind steadfast = {.name = "blocking call"};
    struct runtime *runtime = request->runtime;
    struct fiber_completion *plan = request->detail;
    if (plan->run == NULL)
        error_raise_misuse(L, runtime, "fiber.h: blocking_call needs a function to run");
    const struct wait_kind *kind = must_be_outlasted(plan) ? &steadfast : &cancellable;
    nanos timeout = kind == &steadfast ? FOREVER : check_timeout(L, request);
    struct fiber *self = driver_prepare(L, runtime);
    /* A fiber that is cancelled already starts nothing. */
    if (fiber_cancellation(self) & kind->ended_by)
        driver_fail(L, runtime, kind, driver_park(L, runtime, kind, FOREVER));

    struct fiber_completion *completion = push_owner(L, request);
    struct owner *owner = lua_touserdata(L, -1);
    /* From here on, the completion discards the data. */
    plan->release = NULL;
    int failure = blocking_call_start(&completion->call, &runtime->loop);
    if (failure != 0)
        raise_system(L, runtime, failure);
    owner->owned = completion;
    waitq_add(&completion->call.completion.waiters, self, &self->wait.own_waiter);
    wait_expect_outside(self);
    enum wait_status status = driver_park(L, runtime, kind, timeout);
    bool has_succeeded = is_done(owner) && (status == WAIT_DONE || wait_may_attempt(status));
    if (has_succeeded)
        completion->release = NULL;
    let_go(owner);
    if (!has_succeeded) {
        driver_check(L, runtime, kind, status);
        request->status = FIBER_TIMED_OUT;
    }
    return 0;
}

int capi_blocking_call(lua_State *L, fiber_callback *run, fiber_callback *discard, void *data,
                       double timeout)
{
    struct fiber_completion plan = {.run = run, .release = discard, .data = data};
    int status = capi_run(
        L, &(struct capi_request){blocking_call_body, .timeout = timeout, .detail = &plan});
    if (plan.release != NULL)
        plan.release(data);
    return status;
}

static int completion_new_body(lua_State *L, struct capi_request *request)
{
    struct fiber_completion *completion = push_owner(L, request);
    int failure = completion_create(&completion->call.completion, &request->runtime->loop);
    if (failure != 0) {
        free(completion);
        raise_system(L, request->runtime, failure);
    }
    ((struct owner *)lua_touserdata(L, -1))->owned = completion;
    return 1;
}

int capi_completion_new(lua_State *L, fiber_callback *release, void *data,
                        struct fiber_completion **completion)
{
    struct fiber_completion plan = {.release = release, .data = data};
    int status = capi_run(L, &(struct capi_request){completion_new_body, .detail = &plan});
    *completion = status == FIBER_OK ? ((struct owner *)lua_touserdata(L, -1))->owned : NULL;
    return status;
}

void capi_completion_finish(struct fiber_completion *completion)
{
    completion_finish(&completion->call.completion);
}

static void *test(lua_State *L, int index)
{
    return object_test(L, index, &owner_tag);
}

static bool is_ready(const void *owner)
{
    return ((const struct owner *)owner)->owned == NULL || is_done(owner);
}

static enum attempt try_now(lua_State *L, void *owner, int index, int offer)
{
    (void)L, (void)index, (void)offer;
    return is_done(owner) ? ATTEMPT_DONE : is_ready(owner) ? ATTEMPT_CLOSED : ATTEMPT_MUST_WAIT;
}

static void enqueue(void *owner, struct fiber *self, struct waiter *waiter)
{
    wait_expect_outside(self);
    waitq_add(&((struct owner *)owner)->owned->call.completion.waiters, self, waiter);
}

static const struct waitable finishing = {
    .key = "wait",
    .noun = "cond",
    .test = test,
    .is_ready = is_ready,
    .try_now = try_now,
    .enqueue = enqueue,
    .finish = waitable_finish_plainly,
};

SINGLE_WAIT(wait_for_finish, false, &finishing, single_wait_push_flag, "completion:wait",
            CANCEL_ANY, false);

static struct owner *check_self(lua_State *L, const struct usage *usage)
{
    struct owner *owner = test(L, 1);
    if (owner == NULL)
        argument_fail_self(L, runtime_of(L), usage, "completion");
    return owner;
}

static int method_wait(lua_State *L)
{
    static const struct usage usage = {.text = "completion:wait([timeout])"};
    struct runtime *runtime = runtime_of(L);
    struct owner *owner = check_self(L, &usage);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    return single_wait_run(L, runtime, &wait_for_finish, owner, timeout);
}

static int method_close(lua_State *L)
{
    static const struct usage usage = {.text = "completion:close()"};
    let_go(check_self(L, &usage));
    return 0;
}

static int completion_wait_body(lua_State *L, struct capi_request *request)
{
    const struct owner *owner = test(L, 1);
    if (owner == NULL)
        error_raise_misuse(L, request->runtime, "fiber.h: completion_wait needs a completion");
    lua_getfield(L, 1, "wait");
    lua_pushvalue(L, 1);
    capi_push_timeout(L, request);
    lua_call(L, 2, 1);
    /* Once it is closed, its data may be gone even if it was finished. */
    request->status = owner->owned == NULL   ? FIBER_CLOSED
                      : lua_toboolean(L, -1) ? FIBER_OK
                                             : FIBER_TIMED_OUT;
    return 0;
}

int capi_completion_wait(lua_State *L, int index, double timeout)
{
    return capi_run(L, &(struct capi_request){completion_wait_body, index, .timeout = timeout});
}

void capi_completions_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {{"close", method_close}, {NULL, NULL}};
    static const struct waiting_function waits[] = {
        {"wait", method_wait, .parameters = 2, .results = 2}, {0}};
    static const luaL_Reg metamethods[] = {
        {"__gc", method_close},
        {"__close", method_close},
        {NULL, NULL},
    };
    object_define_class(L, runtime, &owner_tag, "fiber.completion", methods, metamethods);
    driver_add_methods(L, runtime, waits);
    lua_pop(L, 1);
    select_add_waitable(L, runtime, &finishing);
}
