/* Waiting on behalf of Lua code. A call that waits has two halves, and between them the fiber may
 * give its C stack back:
 *   1. waiting_prepare, which may raise; then waitq_add for each thing that it waits for, with no
 *      raise in between; then `return waiting_suspend(...)`.
 *   2. Its `finish`, which calls waiting_check unless the operation has happened after all.
 * Only the values on the Lua stack, the fiber's `subject` and its waiting_state last from one half
 * to the other: C locals and upvalues do not. Such a function is registered with
 * waiting_set_functions or waiting_push_function.
 *
 * C code that must keep its frame calls waiting_prepare, waitq_add and wait_park instead. */
#pragma once

#include "io/call.h"
#include "lua/vm/errors.h"

/* Constant: one for each call that waits. */
struct waiting_call {
    struct wait_kind kind;
    /* Returns as a C function does, or what waiting_begin does in order to wait again. It may
     * raise. It must call waiting_resync before any other use of the Lua API that may raise. */
    int (*finish)(lua_State *L, struct runtime *runtime, enum wait_status status);
    /* Whether its function is pushed by waiting_push_brisk. */
    bool is_brisk;
};

struct fiber *waiting_prepare_thread(lua_State *L, struct runtime *runtime);

/* Raises if `L` must not switch; else returns the running fiber. */
static ALWAYS_INLINE struct fiber *waiting_prepare(lua_State *L, struct runtime *runtime)
{
    vm_check_can_switch(L, runtime);
    return waiting_prepare_thread(L, runtime);
}

/* A yield costs more than a switch, so fibers keep their stacks while few do. */
#ifndef FIBER_KEPT_STACKS
#define FIBER_KEPT_STACKS 256
#endif

static inline bool waiting_has_few_stacks(const struct runtime *runtime)
{
    return call_stacks_in_use(&runtime->scheduler.stacks) <= FIBER_KEPT_STACKS;
}

/* waiting_prepare for a call that ends in waiting_suspend. A thread that can yield is in no
 * finalizer or hook, which spares the checks; unless a wrapper needs room for the call's values. */
static ALWAYS_INLINE struct fiber *waiting_prepare_for(lua_State *L, struct runtime *runtime,
                                                       const struct waiting_call *call)
{
    struct lua_fiber *self = runtime_current(runtime);
    if ((VM_HAS_COMPILER && !call->is_brisk) || !self->may_yield || L != self->thread ||
        self->is_yielding || self->borrowed != NULL || !lua_isyieldable(L))
        return waiting_prepare(L, runtime);
    /* A switch, unlike a yield, must end the recording of a trace. */
    if (VM_HAS_COMPILER && waiting_has_few_stacks(runtime))
        vm_check_can_switch(L, runtime);
    self->suspended_in = L;
    self->can_yield = true;
    return &self->fiber;
}

/* Whether waiting_prepare would succeed. */
bool waiting_is_possible(lua_State *L, struct runtime *runtime);

void waiting_yield_in_place(lua_State *L, struct runtime *runtime);

/* Begins a call that loops are made of, since a loop whose input is always ready would keep timers
 * and other fibers waiting. It may raise. Timeout 0 never switches. */
static inline void waiting_share_thread(lua_State *L, struct runtime *runtime, nanos timeout)
{
    if (timeout != 0 && unlikely(io_call_is_turn_long(runtime->scheduler.current)))
        waiting_yield_in_place(L, runtime);
}

/* Memory for the coming wait, such as its waiters. Call it after waiting_prepare, and before any
 * waitq_add: it may raise. It is the fiber's `state`, and stays until the fiber's next call. */
void *waiting_state(lua_State *L, struct runtime *runtime, size_t size);

enum { WAITING = -2 };

/* For a call that is a loop of steps: a step returns its results' count, or what this does. */
static inline int waiting_begin(struct runtime *runtime, const struct waiting_call *call,
                                nanos timeout)
{
    runtime_current(runtime)->call = call;
    runtime->coming_timeout = timeout;
    return WAITING;
}

/* The last call of a first half. Waits and finishes for as long as `result` is WAITING. */
int waiting_drive(lua_State *L, struct runtime *runtime, int result);

/* Gives the C stack back, for a fiber whose wait has begun or that is queued. Each VM has its own.
 */
int waiting_yield(lua_State *L, struct lua_fiber *self);

/* On LuaJIT a hook could raise in the wrapper, between the halves of the call. */
static inline bool waiting_gives_stack_back(struct runtime *runtime, const struct lua_fiber *self)
{
    return self->can_yield &&
           (!waiting_has_few_stacks(runtime) || !scheduler_can_keep_stack(&runtime->scheduler)) &&
           !(VM_HAS_COMPILER && lua_gethookmask(self->thread) != 0);
}

/* waiting_drive of waiting_begin. Inline, so that the `finish` of a hot call is too. */
static ALWAYS_INLINE int waiting_suspend(lua_State *L, struct runtime *runtime,
                                         const struct waiting_call *call, nanos timeout)
{
    struct lua_fiber *self = runtime_current(runtime);
    enum wait_status status;
    self->call = call;
    if (!waiting_gives_stack_back(runtime, self))
        status = wait_park(&self->fiber, &call->kind, timeout);
    else if (likely(wait_begin(&self->fiber, &call->kind, timeout)))
        return waiting_yield(L, self);
    else
        status = wait_conclude(&self->fiber);
    int result = call->finish(L, runtime, status);
    return likely(result != WAITING) ? result : waiting_drive(L, runtime, result);
}

/* For waiting_fail. A failure that is no cancellation it raises itself. */
void waiting_push_cancellation(lua_State *L, struct runtime *runtime, const struct wait_kind *kind,
                               enum wait_status status);

/* Raises for a wait that has failed (wait_has_failed). */
static ALWAYS_INLINE _Noreturn void waiting_fail(lua_State *L, struct runtime *runtime,
                                                 const struct wait_kind *kind,
                                                 enum wait_status status)
{
    waiting_push_cancellation(L, runtime, kind, status);
    error_raise_top(L, runtime);
}

/* Raises if the wait has failed, or the fiber is cancelled in a way that `kind` yields to.
 * For a call that gives up without having waited, `status` is WAIT_TIMED_OUT. */
static inline void waiting_check(lua_State *L, struct runtime *runtime,
                                 const struct wait_kind *kind, enum wait_status status)
{
    struct fiber *self = runtime->scheduler.current;
    /* A loop of calls that never wait lets no timer fire. */
    if (unlikely(self->innermost->due_from != FOREVER))
        cancel_check_deadlines(self);
    if (unlikely(wait_has_failed(status)))
        waiting_fail(L, runtime, kind, status);
    if (unlikely(fiber_cancellation(self) & kind->ended_by))
        waiting_fail(L, runtime, kind, WAIT_CANCELLED);
}

/* After a wait, and before any use of the Lua API that may raise: see vm_resync. The functions
 * of errors.h do it themselves. */
static inline void waiting_resync(lua_State *L, const struct runtime *runtime)
{
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
}

/* Replaces the C closure on top of the stack with the function that Lua code must call. Its first
 * upvalue is the runtime. Each VM has its own. */
void waiting_wrap(lua_State *L, struct runtime *runtime);

/* The hottest calls get wrappers of their own, which LuaJIT can compile. Such a call needs only its
 * arguments in `finish`, never waits twice, and there neither allocates nor raises unless the wait
 * has timed out or a cancellation is near. Its function ends in `return waiting_confirm(...)`. */
struct brisk_shape {
    /* Lua text: the lists of its parameters and of its results, each followed by a comma. */
    const char *parameters;
    const char *results;
    /* If not NULL, a test of `count`, the number of arguments, by which the call is sure to raise.
     */
    const char *is_miscounted;
};

/* Pushes the function that Lua code must call. Each VM has its own. */
void waiting_push_brisk(lua_State *L, struct runtime *runtime, lua_CFunction function,
                        struct brisk_shape shape);

/* Any number will do that no user would pass to coroutine.resume. */
#define BRISK_DONE 1.0e-307

static ALWAYS_INLINE int waiting_confirm(lua_State *L, int result)
{
    if (!VM_HAS_COMPILER || result < 0)
        return result;
    lua_pushnumber(L, BRISK_DONE);
    return result + 1;
}

/* As runtime_push_function and runtime_set_functions. */
void waiting_push_function(lua_State *L, struct runtime *runtime, lua_CFunction function);
void waiting_set_functions(lua_State *L, struct runtime *runtime, const luaL_Reg *functions);

/* The same, for the class whose metatable is on top of the stack. */
void waiting_add_methods(lua_State *L, struct runtime *runtime, const luaL_Reg *methods);

/* Continues a thread that waiting_yield has left. Returns as lua_resume. Each VM has its own. */
int waiting_resume(struct runtime *runtime, struct lua_fiber *self);

/* Makes a fiber's own coroutine.yield raise, as it does outside a coroutine. Returns as lua_resume.
 * Each VM has its own. */
int waiting_refuse_yield(struct runtime *runtime, struct lua_fiber *self);

/* For a fiber that is still `is_yielding`, as an error came between its wait and the yield. */
void waiting_recover(struct lua_fiber *self);
