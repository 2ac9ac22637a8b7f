/* A waitable is a kind of operation that may have to wait, such as a channel's get. It says how to
 * try now, how to enqueue a waiter, and how to finish. Select and the single waits are written on
 * that alone. */
#pragma once

#include "lua/fiber/waiting.h"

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
    /* If set, select calls it before it tries any case. It may raise, may let others run if the
     * select `may_wait`, and may replace the offer, which is 0 unless it `sends`. */
    void (*prepare)(lua_State *L, void *object, int offer, bool may_wait);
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
};

/* Makes fiber.select know the waitable, which must outlive the state. */
void select_add_waitable(lua_State *L, struct runtime *runtime, const struct waitable *waitable);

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

/* If a last attempt succeeds, the fiber has not been told of its dismissal after all. Its next wait
 * must then not pass for that of a fiber which ignores it. */
static inline enum attempt waitable_note_retry(struct fiber *self, enum attempt attempt)
{
    self->knows_dismissal &= attempt >= ATTEMPT_CLOSED;
    return attempt;
}

/* A call that waits for one waitable, whose object is its first argument and whose offer the
 * second. Define it with SINGLE_WAIT. */
struct single_wait {
    struct waiting_call call;
    const struct waitable *waitable;
    /* Makes the call's results. ATTEMPT_MUST_WAIT stands for a timeout. */
    int (*push_results)(lua_State *L, void *object, enum attempt attempt);
};

/* Their further arguments are those of the `struct wait_kind`. */
#define SINGLE_WAIT(...) DEFINE_SINGLE_WAIT(false, __VA_ARGS__)
#define BRISK_SINGLE_WAIT(...) DEFINE_SINGLE_WAIT(true, __VA_ARGS__)
#define DEFINE_SINGLE_WAIT(is_brisk, name, waitable, push_results, ...) \
    static const struct single_wait name; \
    static FLATTENED int finish_##name(lua_State *L, struct runtime *runtime, \
                                       enum wait_status status) \
    { \
        return single_wait_finish(L, runtime, &(name), status); \
    } \
    static const struct single_wait name = { \
        {{__VA_ARGS__}, finish_##name, is_brisk}, waitable, push_results}

static ALWAYS_INLINE int single_wait_finish(lua_State *L, struct runtime *runtime,
                                            const struct single_wait *wait, enum wait_status status)
{
    const struct waitable *waitable = wait->waitable;
    struct lua_fiber *self = runtime_current(runtime);
    void *object = self->subject;
    if (waitable->sends && status != WAIT_DONE)
        message_drop(L, self);
    enum attempt attempt = ATTEMPT_MUST_WAIT;
    if (likely(status == WAIT_DONE || status == WAIT_CLOSED))
        attempt = waitable->finish(L, runtime, object, 1, status);
    else if (wait_may_retry(status))
        attempt = waitable_note_retry(&self->fiber, waitable->try_now(L, object, 1, 2));
    if (unlikely(attempt >= ATTEMPT_CLOSED))
        waiting_check(L, runtime, &wait->call.kind, status);
    return wait->push_results(L, object, attempt);
}

/* Waits without having tried. `reason` is as in `struct fiber_wait`. */
static ALWAYS_INLINE int single_wait_suspend(lua_State *L, struct runtime *runtime,
                                             const struct single_wait *wait, void *object,
                                             nanos timeout, const char *reason)
{
    struct fiber *self = waiting_prepare_for(L, runtime, &wait->call);
    lua_fiber_of(self)->subject = object;
    self->wait.reason = reason;
    if (wait->waitable->sends) {
        lua_pushvalue(L, 2);
        self->wait.own_waiter.offer = 0;
    }
    wait->waitable->enqueue(object, self, &self->wait.own_waiter);
    if (wait->waitable->sends)
        message_store(L, lua_fiber_of(self));
    return waiting_suspend(L, runtime, &wait->call, timeout);
}

/* The whole first half: tries, and waits unless that settles it or the timeout is 0. */
static ALWAYS_INLINE int single_wait_run(lua_State *L, struct runtime *runtime,
                                         const struct single_wait *wait, void *object,
                                         nanos timeout, const char *reason)
{
    enum attempt attempt = wait->waitable->try_now(L, object, 1, 2);
    if (attempt == ATTEMPT_MUST_WAIT && timeout > 0)
        return single_wait_suspend(L, runtime, wait, object, timeout, reason);
    if (unlikely(attempt >= ATTEMPT_CLOSED))
        waiting_check(L, runtime, &wait->call.kind, WAIT_TIMED_OUT);
    return wait->push_results(L, object, attempt);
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
