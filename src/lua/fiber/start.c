/* Starting fibers. */
#include <stdlib.h>

#include "lua/fiber/handle.h"
#include "lua/fiber/life.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"
#include "lua/wait/driver.h"
#include "lua/wait/hook_following.h"
#include "lua/wait/reentry.h"

/* What fits on a thread at rest for sure. */
enum { FEW_VALUES = 8 };

static int new_anchor(lua_State *L)
{
    lua_pushboolean(L, false);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static struct lua_fiber *first_spare(struct runtime *runtime)
{
    return container_of(runtime->spare_fibers.items.next, struct lua_fiber, fiber.in_line);
}

/* A spare is made a part at a time, so that a failure loses none. Any allocation of Lua's may run
 * a finalizer that takes it. */
static OUT_OF_LINE void complete_spare(lua_State *L, struct runtime *runtime)
{
    lua_State *thread = vm_new_unhooked_thread(L);
    if (runtime->spare_fibers.count == 0) {
        struct lua_fiber *fresh = malloc(sizeof(*fresh));
        if (fresh == NULL)
            error_raise(L, runtime, "OutOfMemory", "not enough memory for a fiber");
        *fresh = (struct lua_fiber){.context = LUA_NOREF, .traceback = LUA_NOREF};
        fresh->message_anchor = fresh->handle_anchor = fresh->thread_anchor = LUA_NOREF;
        fiber_create(&fresh->fiber, &runtime->scheduler);
        spares_put(&runtime->spare_fibers, &fresh->fiber.in_line);
    }
    struct lua_fiber *spare = first_spare(runtime);
    int *anchors[] = {&spare->message_anchor, &spare->handle_anchor, &spare->thread_anchor};
    for (size_t i = 0; i < length_of(anchors); i++) {
        if (*anchors[i] == LUA_NOREF)
            *anchors[i] = new_anchor(L);
    }
    lua_rawseti(L, LUA_REGISTRYINDEX, spare->thread_anchor);
    spare->thread = thread;
    spare->has_used_thread = false;
}

/* A binding may have stored the thread, and be running a callback on it. */
static bool is_usable(const struct runtime *runtime, const struct lua_fiber *spare, int count)
{
    return spare->thread != NULL && (likely(count <= FEW_VALUES) || !spare->has_used_thread) &&
           (likely(runtime->unseen_callback_count == 0) || reentry_top_frame(spare->thread) == 0);
}

static int grow_stack(lua_State *L)
{
    lua_pushboolean(L, lua_checkstack(L, (int)lua_tointeger(L, 1)));
    return 1;
}

/* On LuaJIT growing a stack may raise, which only that thread's own protected call can catch. */
static OUT_OF_LINE void make_room(lua_State *L, struct runtime *runtime, lua_State *thread,
                                  int count)
{
    runtime_push(thread, runtime, KEPT_GROW_STACK);
    lua_pushinteger(thread, count + FEW_VALUES);
    bool has_room = lua_pcall(thread, 1, 1, 0) == 0 && lua_toboolean(thread, 1);
    lua_settop(thread, 0);
    vm_resync(L, runtime);
    if (!has_room || !lua_checkstack(thread, count + FEW_VALUES))
        error_raise(L, runtime, "OutOfMemory", "not enough memory for a fiber's arguments");
}

static OUT_OF_LINE _Noreturn void refuse_fiber(lua_State *L, struct runtime *runtime)
{
    if (runtime->is_closed)
        error_raise(L, runtime, "FiberError", "cannot start a fiber: the Lua state is closing");
    error_raise(L, runtime, "FiberError", "cannot start a fiber: max_fibers (%d) is reached",
                (int)runtime->max_fibers);
}

static OUT_OF_LINE void inherit_context(lua_State *L, const struct lua_fiber *parent,
                                        struct lua_fiber *child)
{
    if (child->context == LUA_NOREF)
        child->context = new_anchor(L);
    if (parent->context == LUA_NOREF)
        lua_pushboolean(L, false);
    else
        lua_rawgeti(L, LUA_REGISTRYINDEX, parent->context);
    lua_rawseti(L, LUA_REGISTRYINDEX, child->context);
}

static ALWAYS_INLINE void push_body(lua_State *thread, struct runtime *runtime, int count)
{
    runtime_push(thread, runtime, KEPT_BODY);
#ifdef VM_LUAJIT
    protect_push_caller(thread, runtime, count - 1);
#else
    (void)count;
#endif
    runtime_push(thread, runtime, KEPT_TRACEBACK_HANDLER);
}

/* Pushes the function alone, or else a closure whose upvalues are it and its arguments. That is
 * never called, so any C function will do. */
static ALWAYS_INLINE void push_packed_call(lua_State *L, int count)
{
    for (int i = 1; i <= count; i++)
        lua_pushvalue(L, i);
    if (count > 1)
        lua_pushcclosure(L, grow_stack, count);
}

/* Somebody may still hold a thread that has run, and resume it. While it is empty it passes for a
 * dead coroutine, so its call waits, packed, in the message anchor. Pops that packed call. */
static ALWAYS_INLINE void hand_over_call(lua_State *L, struct runtime *runtime,
                                         struct lua_fiber *child, int count)
{
    child->start_count = count;
    if (child->has_used_thread) {
        lua_rawseti(L, LUA_REGISTRYINDEX, child->message_anchor);
        return;
    }
    push_body(child->thread, runtime, count);
    for (int i = 1; i <= count; i++) {
        lua_pushvalue(L, i);
        lua_xmove(L, child->thread, 1);
    }
}

int life_lay_out_call(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *thread = self->thread;
    int count = self->start_count;
    if (self->has_used_thread) {
        push_body(thread, runtime, count);
        lua_rawgeti(thread, LUA_REGISTRYINDEX, self->message_anchor);
        if (count > 1) {
            for (int i = 1; i <= count; i++)
                lua_getupvalue(thread, -i, i);
            lua_remove(thread, -count - 1);
        }
        lua_pushboolean(thread, false);
        lua_rawseti(thread, LUA_REGISTRYINDEX, self->message_anchor);
    }
    self->has_used_thread = true;
    self->start_count = 0;
    return count + (VM_HAS_COMPILER ? 2 : 1);
}

struct fiber *life_begin(lua_State *L, struct runtime *runtime, const char *usage)
{
    struct scheduler *scheduler = &runtime->scheduler;
    if (unlikely(!lua_isfunction(L, 1))) {
        error_raise_misuse(L, runtime, "%s: bad arguments: expected a function, got %s", usage,
                           argument_describe(L, 1));
    }
    if (unlikely(runtime->is_closed))
        refuse_fiber(L, runtime);
    int count = lua_gettop(L);
    struct handle *handle = handle_new(L, runtime);
    if (runtime->watch != NULL)
        runtime->watch->on_more_work(L, runtime);
    struct lua_fiber *child;
    for (;;) {
        if (unlikely(runtime->spare_fibers.count == 0 ||
                     !is_usable(runtime, first_spare(runtime), count)))
            complete_spare(L, runtime);
        child = first_spare(runtime);
        bool is_packed = child->has_used_thread;
        if (likely(is_packed))
            push_packed_call(L, count);
        else if (unlikely(count > FEW_VALUES))
            make_room(L, runtime, child->thread, count);
        /* A finalizer may have taken that spare meanwhile, or have renewed its thread. */
        if (likely(child == first_spare(runtime) && child->has_used_thread == is_packed))
            break;
        lua_settop(L, count + 1);
    }

    /* No finalizer runs from here on. */
    if (unlikely(scheduler->fiber_count >= runtime->max_fibers))
        refuse_fiber(L, runtime);
    if (unlikely(!scheduler_reserve_for_fiber(scheduler, runtime->stacks_on_demand))) {
        error_raise(L, runtime, "OutOfMemory", "cannot allocate a stack for a fiber: %s",
                    scheduler->stacks.memory.failure);
    }
    const struct lua_fiber *parent = runtime_current(runtime);
    if (unlikely(parent->context != LUA_NOREF || child->context != LUA_NOREF))
        inherit_context(L, parent, child);
    hook_following_pass_on(L, runtime, child->thread);

    /* Nothing raises from here on. */
    spares_take(&runtime->spare_fibers);
    fiber_begin(&child->fiber, runtime->stacks_on_demand);
    /* A worker may start its successor when it is cancelled, and would keep the script alive. */
    if (unlikely(runtime->is_stopping) && (fiber_cancellation(&parent->fiber) & CANCEL_DISMISSAL)) {
        fiber_dismiss(&child->fiber);
        child->fiber.knows_dismissal = parent->fiber.knows_dismissal;
    }
    hand_over_call(L, runtime, child, count);
    handle_bind(L, handle, child);
    child->may_yield = runtime->stacks_on_demand;
    child->short_waits = 0;
    child->hook_version = parent == &runtime->main ? 0 : parent->hook_version;
    child->suspended_in = child->base = child->thread;
    return &child->fiber;
}

static FLATTENED int fiber_new(lua_State *L)
{
    scheduler_enqueue(life_begin(L, runtime_of(L), "fiber.new(function, ...)"));
    return 1;
}

/* The child's handle is on top of the stack. */
static int return_handle(lua_State *L, struct runtime *runtime, void *state,
                         enum wait_status status)
{
    (void)L, (void)runtime, (void)state, (void)status;
    return 1;
}

/* The child never runs on top of its creator's C frames, which it would trap if it kept its stack.
 */
static FLATTENED int fiber_create_running(lua_State *L)
{
    /* Only a long chain of fibers that create each other is worth the cost of a yield. */
    enum { MANY_STACKS = 512 };
    static const struct waiting_call call = {.kind = {.name = "fiber.create"},
                                             .step = return_handle};
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = driver_prepare(L, runtime);
    bool can_yield = lua_fiber_of(self)->can_yield;
    struct fiber *child = life_begin(L, runtime, "fiber.create(function, ...)");
    if (likely(!can_yield || call_stacks_in_use(&runtime->scheduler.stacks) < MANY_STACKS ||
               runtime->scheduler.policy != NULL)) {
        vm_before_switch(L);
        scheduler_call(self, child);
        return 1;
    }
    scheduler_enqueue_first(self);
    scheduler_enqueue_first(child);
    lua_replace(L, 1);
    lua_settop(L, 1);
    return driver_yield(L, runtime, &call, NULL);
}

void start_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, fiber_new);
    lua_setfield(L, -2, "new");
    static const struct waiting_function waits[] = {
        {"create", fiber_create_running, .parameters = ANY_COUNT, .results = 1}, {0}};
    driver_set_functions(L, runtime, waits);
    lua_pushcfunction(L, grow_stack);
    runtime_keep(L, runtime, KEPT_GROW_STACK);
    runtime->main.message_anchor = new_anchor(L);
}
