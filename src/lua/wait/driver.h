/* The one way in which Lua code waits. A call that may wait is a step, and the driver runs it.
 *
 * A step returns its results, raises, or queues waiters and returns WAIT. It is then called again
 * with the wait's status, whatever that is. Meanwhile the fiber may have given its C stack back, so
 * only the values on the Lua stack and the step's `state` last: C locals and upvalues do not.
 *
 * To wait, a step calls driver_prepare, which may raise; then waitq_add for each thing that it
 * waits for; and returns with nothing in between that can raise or run a finalizer. */
#pragma once

#include "lua/vm/errors.h"
#include "lua/wait/wrapper.h"

/* A step's result. After its first wait, it gives it by driver_wait_for. */
enum { WAIT = -2 };

/* Constant: one for each call that waits. */
struct waiting_call {
    struct wait_kind kind;
    /* `status` is WAIT_NOT_BEGUN the first time. */
    int (*step)(lua_State *L, struct runtime *runtime, void *state, enum wait_status status);
    /* For the hottest calls. Such a step keeps nothing on the stack but its arguments. After a wait
     * that went well it only pushes results, without a look at the stack, and cannot raise. */
    bool is_simple;
};

/* A function that Lua code calls, and that ends in driver_run. LuaJIT has no continuations, so
 * there it gets a wrapper in Lua, which is compiled for these counts. */
struct waiting_function {
    const char *name;
    lua_CFunction function;
    /* Further ones are dropped, and missing ones are nil; unless it is ANY_COUNT. */
    int parameters;
    /* The usual count, or more. */
    int results;
    /* If not NULL: a Lua test of the arguments' `count`, by which the function is sure to raise. */
    const char *is_miscounted;
    /* Whether its calls are. It then has exactly that many results, which all come from the driver.
     */
    bool is_simple;
};

enum { ANY_COUNT = -1 };

/* As runtime_push_function and runtime_set_functions. The structs must outlive the state. */
void driver_push_function(lua_State *L, struct runtime *runtime,
                          const struct waiting_function *function);
void driver_set_functions(lua_State *L, struct runtime *runtime,
                          const struct waiting_function *functions);

/* The same, for the class whose metatable is on top of the stack. */
void driver_add_methods(lua_State *L, struct runtime *runtime,
                        const struct waiting_function *methods);

/* Whether driver_prepare would succeed. */
bool driver_can_wait(lua_State *L, struct runtime *runtime);

void driver_prepare_slowly(lua_State *L, struct runtime *runtime, struct lua_fiber *self);

/* A switch costs less than a yield and a resume, but a parked fiber should cost no stack. So only
 * a few fibers keep theirs: those whose last waits have all been short. */
static ALWAYS_INLINE bool driver_keeps_stack(struct runtime *runtime, struct lua_fiber *self)
{
    const struct scheduler *scheduler = &runtime->scheduler;
    bool was_short = scheduler->turn_started_at - self->fiber.suspended_at < 10 * MILLISECOND;
    self->short_waits = was_short ? self->short_waits + (self->short_waits < UINT8_MAX) : 0;
    return self->short_waits >= runtime->keeping.after_short_waits &&
           call_stacks_in_use(&scheduler->stacks) <= runtime->keeping.most_stacks;
}

/* Raises where no fiber may wait; else returns the running one. */
static ALWAYS_INLINE struct fiber *driver_prepare(lua_State *L, struct runtime *runtime)
{
    struct lua_fiber *self = runtime_current(runtime);
    /* A fiber's own thread that can yield is in no finalizer, hook or callback. */
    self->can_yield = self->may_yield && L == self->thread && lua_isyieldable(L);
    self->suspended_in = L;
    if (!self->can_yield)
        vm_check_can_switch(L, runtime);
    if (!self->can_yield || unlikely(self->callback_thread != NULL))
        driver_prepare_slowly(L, runtime, self);
    return &self->fiber;
}

/* Memory for a step's state, which is the fiber's until it asks again. May raise. */
void *driver_memory(lua_State *L, struct runtime *runtime, size_t size);

/* For a step that will have up to that many values on the stack while it waits. May raise, and run
 * finalizers. Without it, one with more than a few keeps its C stack on LuaJIT. */
void driver_reserve_values(lua_State *L, struct runtime *runtime, int count);

/* For a step that waits again, and has that much of its timeout left. Returns WAIT. */
static inline int driver_wait_for(struct runtime *runtime, nanos timeout)
{
    runtime->coming_timeout = timeout;
    return WAIT;
}

/* Whether the next step of a call is sure not to raise, and so needs no frame of Lua's. */
static ALWAYS_INLINE bool driver_ends_quietly(const struct fiber *self,
                                              const struct waiting_call *call,
                                              enum wait_status status)
{
    if (!call->is_simple || (status != WAIT_DONE && status != WAIT_TIMED_OUT))
        return false;
    return call->kind.always_suspends
               ? fiber_cancellation(self) == 0 && self->innermost->due_from == FOREVER &&
                     runtime_of_fiber(self)->remote_cancellation == NULL
               : status == WAIT_DONE;
}

/* Gives the C stack back, for a fiber that waits or is queued. `call` goes on at its next turn. */
int driver_yield(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                 void *state);

/* The wait of a step that has returned WAIT, and then its next step. */
static ALWAYS_INLINE int driver_wait(lua_State *L, struct runtime *runtime,
                                     const struct waiting_call *call, void *state, nanos timeout)
{
    struct lua_fiber *self = runtime_current(runtime);
    /* On LuaJIT a hook could raise in the wrapper, between two steps. */
    bool yields =
        self->can_yield &&
        (!driver_keeps_stack(runtime, self) || !scheduler_can_keep_stack(&runtime->scheduler)) &&
        (!VM_HAS_COMPILER ||
         (lua_gethookmask(L) == 0 && (call->is_simple || lua_gettop(L) <= self->value_room)));
    enum wait_status status;
    if (yields) {
        if (likely(wait_begin(&self->fiber, &call->kind, timeout)))
            return driver_yield(L, runtime, call, state);
        status = wait_conclude(&self->fiber);
    } else {
        vm_before_switch(L);
        status = scheduler_park(&self->fiber, &call->kind, timeout);
        if (!driver_ends_quietly(&self->fiber, call, status))
            vm_resync(L, runtime);
    }
    return call->step(L, runtime, state, status);
}

/* Waits and steps for as long as `result` is WAIT. */
int driver_go_on(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                 void *state, int result);

/* The end of a call. On LuaJIT a simple one answers its wrapper itself, which spares it a frame. */
static ALWAYS_INLINE int driver_return(lua_State *L, const struct waiting_call *call, int result)
{
    return call->is_simple ? wrapper_return(L, result, result) : result;
}

/* Runs all steps of a call: `return driver_run(...)`. Inline, so that those of a hot call are too.
 */
static ALWAYS_INLINE int driver_run(lua_State *L, struct runtime *runtime,
                                    const struct waiting_call *call, void *state, nanos timeout)
{
    int result = call->step(L, runtime, state, WAIT_NOT_BEGUN);
    if (result == WAIT)
        result = driver_wait(L, runtime, call, state, timeout);
    return driver_return(
        L, call, likely(result != WAIT) ? result : driver_go_on(L, runtime, call, state, result));
}

/* For C code that must keep its frame, and so is its own step: the wait that it has prepared. */
enum wait_status driver_park(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                             nanos timeout);

/* For the scheduler: continues a thread that driver_yield has left. Returns as lua_resume. */
int driver_resume(struct runtime *runtime, struct lua_fiber *self);

/* For driver_fail. A failure that is no cancellation it raises itself. */
void driver_push_cancellation(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                              enum wait_status status);

/* Raises for a wait that has failed (wait_has_failed). */
static ALWAYS_INLINE _Noreturn void driver_fail(lua_State *L, struct runtime *runtime,
                                                const struct wait_kind *kind,
                                                enum wait_status status)
{
    driver_push_cancellation(L, runtime, kind, status);
    error_raise_top(L, runtime);
}

/* For a step whose operation has not happened: raises if the wait has failed, or the fiber is
 * cancelled in a way that `kind` yields to. */
static inline void driver_check(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                                enum wait_status status)
{
    unsigned causes = runtime_check_cancellation(runtime);
    if (unlikely(wait_has_failed(status)))
        driver_fail(L, runtime, kind, status);
    if (unlikely(causes & kind->ended_by))
        driver_fail(L, runtime, kind, WAIT_CANCELLED);
}

void driver_let_others_run(lua_State *L, struct runtime *runtime);

/* Begins a call that loops are made of, since a loop whose input is always ready would keep timers
 * and other fibers waiting. It may raise. Timeout 0 never switches. */
static inline void driver_share_thread(lua_State *L, struct runtime *runtime, nanos timeout)
{
    if (timeout != 0 && unlikely(scheduler_should_yield(&runtime->scheduler)))
        driver_let_others_run(L, runtime);
}

void driver_open(lua_State *L, struct runtime *runtime);
