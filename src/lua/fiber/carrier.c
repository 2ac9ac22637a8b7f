#include "lua/fiber/carrier.h"

#include <stdio.h>

#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

/* What fits on a resting thread for sure. Growing its stack from outside could raise there. */
enum { MOST_UNPACKED = 8 };

/* Ends the running fiber. Never raises. */
static void finish(lua_State *L, struct runtime *runtime, struct carrier *self)
{
    struct handle *handle = self->handle;
    handle->state = handle->is_joinable ? HANDLE_UNJOINED : HANDLE_GONE;
    handle->carrier = NULL;
    self->handle = NULL;
    lua_pushboolean(L, false);
    lua_rawseti(L, LUA_REGISTRYINDEX, self->handle_anchor);
    fiber_finish(&self->fiber);
    script_end_relax(runtime);
}

/* Drops the storage, and moves the values above index 1 to the record if they are wanted. */
static void update_record(lua_State *L, struct carrier *self, bool has_succeeded)
{
    struct handle *handle = self->handle;
    int count = has_succeeded ? lua_gettop(L) - 1 : 1;
    luaL_checkstack(L, 3, "too many results");
    handle_push(L, self);
    vm_push_attached(L, -1);
    lua_getfield(L, -1, "storage");
    if (!lua_isnil(L, -1)) {
        lua_pushnil(L);
        lua_setfield(L, -3, "storage");
    }
    lua_pop(L, 1);
    if (!handle->is_joinable)
        return;
    /* Downwards, so that the first slot keeps its placeholder if this runs out of memory. */
    for (int i = count; i >= 1; i--) {
        lua_pushvalue(L, i + 1);
        lua_rawseti(L, -2, i);
    }
    handle->outcome_count = count;
    handle->has_failed = !has_succeeded;
}

/* The error is at index 2 and its traceback at 3. */
static OUT_OF_LINE void handle_failure(lua_State *L, struct runtime *runtime, struct carrier *self)
{
    if (interpreter_forward_interrupt(L, runtime, 2) || self->handle->is_joinable)
        return;
    if (fiber_cancellation(&self->fiber) != 0 && error_is_cancellation(L, runtime, 2))
        return;
    runtime_push_callback(L, runtime, "report_failure");
    lua_pushvalue(L, 2);
    handle_push(L, self);
    lua_pushvalue(L, 3);
    lua_call(L, 3, 0);
}

static OUT_OF_LINE void unpack_call(lua_State *L, int count)
{
    luaL_checkstack(L, count, "too many arguments");
    for (int i = 1; i <= count; i++)
        lua_rawgeti(L, 2, i);
    lua_remove(L, 2);
}

/* The bottom frame of a carrier's thread. Resting inside it keeps the thread from ever looking
 * like a coroutine that a stale coroutine.running() value could resume. */
static FLATTENED int serve(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct carrier *self = runtime_current(runtime);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 1);
    do {
        if (unlikely(self->packed_count > 0))
            unpack_call(L, self->packed_count);
        bool has_succeeded = protect_call(L, runtime);
        if (unlikely(!has_succeeded))
            handle_failure(L, runtime, self);
        if (self->handle->has_record)
            update_record(L, self, has_succeeded);
        lua_settop(L, 1);
        finish(L, runtime, self);
    } while (vm_reset_thread(L, runtime->kept[KEPT_GLOBALS]) && fiber_rest(&self->fiber));
    return 0;
}

/* For an error of `serve` itself, on top of the stack: it ran out of memory. */
static void finish_in_distress(lua_State *L, struct runtime *runtime, struct carrier *self)
{
    struct handle *handle = self->handle;
    if (handle->is_joinable) {
        handle_push(L, self);
        vm_push_attached(L, -1);
        lua_pushvalue(L, -3);
        lua_rawseti(L, -2, 1);
        handle->outcome_count = 1;
        handle->has_failed = true;
    } else {
        fprintf(stderr, "fiber %llu failed: %s\n", (unsigned long long)handle->id,
                lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error");
    }
    finish(L, runtime, self);
}

static void release_anchors(lua_State *L, int thread_anchor, int handle_anchor)
{
    luaL_unref(L, LUA_REGISTRYINDEX, handle_anchor);
    luaL_unref(L, LUA_REGISTRYINDEX, thread_anchor);
}

void carrier_carry(struct fiber *fiber)
{
    struct runtime *runtime = container_of(fiber->scheduler, struct runtime, scheduler);
    struct carrier *self = carrier_of(fiber);
    lua_State *L = self->thread;
    if (lua_pcall(L, lua_gettop(L) - 1, 0, 0) != 0 && self->handle != NULL)
        finish_in_distress(L, runtime, self);
    lua_settop(L, 0);
    release_anchors(L, self->thread_anchor, self->handle_anchor);
}

void carrier_forget(struct fiber *fiber)
{
    struct handle *handle = carrier_of(fiber)->handle;
    handle->state = HANDLE_GONE;
    handle->is_joinable = false;
    handle->carrier = NULL;
}

static OUT_OF_LINE struct carrier *carrier_new(lua_State *L, struct runtime *runtime)
{
    /* In this order a failure leaves at most a placeholder behind, never the thread. */
    lua_State *thread = vm_new_unhooked_thread(L);
    lua_pushboolean(L, false);
    int handle_anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    int thread_anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    struct fiber *fiber = fiber_new(&runtime->scheduler, sizeof(struct carrier));
    if (fiber == NULL) {
        release_anchors(L, thread_anchor, handle_anchor);
        error_raise(L, runtime, "OutOfMemory", "cannot allocate a stack for a fiber: %s",
                    runtime->scheduler.strands.stacks.failure);
    }
    struct carrier *carrier = carrier_of(fiber);
    carrier->thread = thread;
    carrier->thread_anchor = thread_anchor;
    carrier->handle_anchor = handle_anchor;
    runtime_push(thread, runtime, KEPT_SERVE);
    return carrier;
}

static OUT_OF_LINE void pack_call(lua_State *L, int count)
{
    lua_createtable(L, count, 0);
    lua_insert(L, 1);
    for (int i = count; i >= 1; i--)
        lua_rawseti(L, 1, i);
}

static OUT_OF_LINE _Noreturn void refuse_fiber(lua_State *L, struct runtime *runtime)
{
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "cannot start a fiber: the Lua state is closing");
    error_raise(L, runtime, "FiberError", "cannot start a fiber: max_fibers (%d) is reached",
                (int)runtime->max_fibers);
}

/* Begins a fiber for the function and arguments on the stack, and leaves its handle there. */
static ALWAYS_INLINE struct fiber *begin(lua_State *L, struct runtime *runtime, const char *usage)
{
    if (unlikely(!lua_isfunction(L, 1))) {
        error_raise_misuse(L, runtime, "%s: bad arguments: expected a function, got %s", usage,
                           argument_describe(L, 1));
    }
    if (unlikely(runtime->scheduler.fiber_count >= runtime->max_fibers || runtime->is_closed))
        refuse_fiber(L, runtime);
    script_end_expect(L, runtime);
    int count = lua_gettop(L);
    int packed_count = count > MOST_UNPACKED ? count : 0;
    if (unlikely(packed_count > 0)) {
        pack_call(L, count);
        count = 1;
    }
    struct handle *handle = handle_new(L, runtime);
    struct fiber *fiber = fiber_reuse(&runtime->scheduler);
    struct carrier *carrier = likely(fiber != NULL) ? carrier_of(fiber) : carrier_new(L, runtime);

    /* Nothing raises from here on. */
    fiber_begin(&carrier->fiber);
    handle_bind(L, handle, carrier);
    for (int i = 1; i <= count; i++)
        lua_pushvalue(L, i);
    lua_xmove(L, carrier->thread, count);
    carrier->packed_count = packed_count;
    carrier->suspended_in = carrier->thread;
    script_end_pass_on_hook(L, carrier->thread);
    return &carrier->fiber;
}

static FLATTENED int fiber_new_queued(lua_State *L)
{
    scheduler_enqueue(begin(L, runtime_of(L), "fiber.new(function, ...)"));
    return 1;
}

static int fiber_create(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = waiting_prepare(L, runtime);
    scheduler_call(self, begin(L, runtime, "fiber.create(function, ...)"));
    return 1;
}

void carrier_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new", fiber_new_queued},
        {"create", fiber_create},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    runtime_push_function(L, runtime, serve);
    runtime_keep(L, runtime, KEPT_SERVE);
}
