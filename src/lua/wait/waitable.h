/* A waitable is a kind of operation that may have to wait, such as a channel's get. It says how to
 * try now, how to enqueue a waiter, and how to finish. Select and the single waits are written on
 * that alone. */
#pragma once

#include "lua/wait/driver.h"

enum attempt {
    ATTEMPT_DONE,
    /* It has happened, with an error for its value. */
    ATTEMPT_FAILED,
    ATTEMPT_CLOSED,
    ATTEMPT_MUST_WAIT,
};

/* `index` is where the Lua value of `object` is on the stack, and `offer` where the value to send
 * is; both absolute. An attempt that is done or failed leaves its value, if it `receives`, on top
 * of the stack, and may leave others below that. */
struct waitable {
    /* For select: the key of a case, and what its value must be. Several may share a key. */
    const char *key;
    const char *noun;
    bool sends;
    bool receives;
    /* The object, or NULL for any other value. May raise. */
    void *(*test)(lua_State *L, int index);
    /* If set, select calls it before it tries any case. It may raise, and may replace the offer,
     * which is 0 unless it `sends`. It must not switch. */
    void (*prepare)(lua_State *L, void *object, int offer);
    /* Whether try_now would get somewhere. Changes nothing. */
    bool (*is_ready)(const void *object);
    enum attempt (*try_now)(lua_State *L, void *object, int index, int offer);
    /* Never raises. The value to send is on top of the stack. In the wait, the fiber's message is
     * the value to send, or a list with it at `waiter->offer`.
     */
    void (*enqueue)(void *object, struct fiber *self, struct waiter *waiter);
    /* Its waiter has decided the wait, with WAIT_DONE or WAIT_CLOSED. */
    enum attempt (*finish)(lua_State *L, struct runtime *runtime, void *object, int index,
                           enum wait_status status);
    /* If set: a select has waited for it, and ends without it. */
    void (*pass_over)(void *object);
};

void select_open(lua_State *L, struct runtime *runtime);

/* Makes fiber.select know the waitable, which must outlive the state. */
void select_add_waitable(lua_State *L, struct runtime *runtime, const struct waitable *waitable);

/* A select whose cases the caller has read. Its arguments are the priority, the timeout, and up to
 * five objects of a waitable that neither sends nor prepares. */
int select_among(lua_State *L, const struct waitable *waitable);

/* A fiber's message lies in the registry, so that it is in reach whatever becomes of the thread. */

/* Pops the message. Never raises. */
static ALWAYS_INLINE void message_store(lua_State *L, struct lua_fiber *fiber)
{
    fiber->has_nil_message = lua_isnil(L, -1);
    if (unlikely(fiber->has_nil_message)) {
        lua_pop(L, 1);
        lua_pushboolean(L, false);
    }
    lua_rawseti(L, LUA_REGISTRYINDEX, fiber->message_anchor);
}

static ALWAYS_INLINE void message_drop(lua_State *L, const struct lua_fiber *fiber)
{
    lua_pushboolean(L, false);
    lua_rawseti(L, LUA_REGISTRYINDEX, fiber->message_anchor);
}

/* Pushes the message, and lets go of it. */
static ALWAYS_INLINE void message_take(lua_State *L, const struct lua_fiber *fiber)
{
    if (unlikely(fiber->has_nil_message))
        lua_pushnil(L);
    else if (vm_rawgeti_collectable(L, LUA_REGISTRYINDEX, fiber->message_anchor))
        message_drop(L, fiber);
}

/* Pushes what a waiting fiber offers by that waiter. */
static ALWAYS_INLINE void message_take_offer(lua_State *L, const struct waiter *writer)
{
    message_take(L, lua_fiber_of(writer->fiber));
    if (unlikely(writer->offer != 0)) {
        lua_rawgeti(L, -1, writer->offer);
        lua_remove(L, -2);
    }
}

/* After a cancellation there is one last attempt. If that succeeds, the fiber has not been told of
 * its dismissal after all, and its next wait must not pass for that of a fiber which ignores it. */
static inline void waitable_note_attempt(struct fiber *self, enum wait_status status,
                                         enum attempt attempt)
{
    if (unlikely(status == WAIT_CANCELLED) && attempt < ATTEMPT_CLOSED)
        self->knows_dismissal = false;
}

/* A select of one: a call whose object is its first argument, and whose offer the second. */
struct single_wait {
    struct waiting_call call;
    const struct waitable *waitable;
    /* Makes the call's results. ATTEMPT_MUST_WAIT stands for a timeout. */
    int (*push_results)(lua_State *L, void *object, enum attempt attempt);
};

/* Defines one, with a step in which all is inlined. The further arguments are its wait_kind's. */
#define SINGLE_WAIT(name, is_simple, waitable, push_results, ...) \
    static const struct single_wait name; \
    static FLATTENED int name##_step(lua_State *L, struct runtime *runtime, void *object, \
                                     enum wait_status status) \
    { \
        return single_wait_step(L, runtime, &(name), object, status, true); \
    } \
    static const struct single_wait name = { \
        {{__VA_ARGS__}, name##_step, is_simple}, waitable, push_results}

static ALWAYS_INLINE int single_wait_step(lua_State *L, struct runtime *runtime,
                                          const struct single_wait *wait, void *object,
                                          enum wait_status status, bool may_wait)
{
    const struct waitable *waitable = wait->waitable;
    enum attempt attempt = ATTEMPT_MUST_WAIT;
    if (status == WAIT_DONE || status == WAIT_CLOSED)
        attempt = waitable->finish(L, runtime, object, 1, status);
    else if (wait_may_attempt(status))
        attempt = waitable->try_now(L, object, 1, 2);
    struct lua_fiber *self = runtime_current(runtime);
    if (status == WAIT_NOT_BEGUN && attempt == ATTEMPT_MUST_WAIT && may_wait) {
        driver_prepare(L, runtime);
        if (waitable->sends) {
            lua_pushvalue(L, 2);
            self->fiber.wait.own_waiter.offer = 0;
        }
        waitable->enqueue(object, &self->fiber, &self->fiber.wait.own_waiter);
        if (waitable->sends)
            message_store(L, self);
        return WAIT;
    }
    if (waitable->sends && status != WAIT_DONE && status != WAIT_NOT_BEGUN)
        message_drop(L, self);
    waitable_note_attempt(&self->fiber, status, attempt);
    if (unlikely(attempt >= ATTEMPT_CLOSED))
        driver_check(L, runtime, &wait->call.kind, status);
    return wait->push_results(L, object, attempt);
}

/* With timeout 0 it makes one attempt, and never suspends. */
static ALWAYS_INLINE int single_wait_run(lua_State *L, struct runtime *runtime,
                                         const struct single_wait *wait, void *object,
                                         nanos timeout)
{
    if (timeout == 0)
        return driver_return(L, &wait->call,
                             single_wait_step(L, runtime, wait, object, WAIT_NOT_BEGUN, false));
    return driver_run(L, runtime, &wait->call, object, timeout);
}

/* A `push_results`: whether it is done. */
static inline int single_wait_push_flag(lua_State *L, void *object, enum attempt attempt)
{
    (void)object;
    lua_pushboolean(L, attempt == ATTEMPT_DONE);
    return 1;
}

/* A `finish` for a waitable whose waker has left nothing to do. */
static inline enum attempt waitable_finish_plainly(lua_State *L, struct runtime *runtime,
                                                   void *object, int index, enum wait_status status)
{
    (void)L, (void)runtime, (void)object, (void)index;
    return status == WAIT_DONE ? ATTEMPT_DONE : ATTEMPT_CLOSED;
}
