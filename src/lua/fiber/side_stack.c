/* A Lua function on a side stack. The rules are resumable.lua's business. */
#include "core/side_stack.h"

#include "lua/fiber/parts.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/wait/driver.h"
#include "lua/wait/hook_following.h"
#include "lua/wait/reentry.h"

/* The attached table holds the Lua thread. */
struct side_handle {
    const struct class_tag *tag;
    /* NULL once it has ended. */
    struct side_stack *side;
    /* Whoever switched last. Its stack has the handle, and then the values for the other side. */
    lua_State *sender;
};

struct lua_side_stack {
    struct side_stack core;
    lua_State *thread;
    /* As in a Lua fiber. They are the driver's while it is on the side stack. */
    int context;
    int traceback;
    const void *callback_thread;
};

static const struct class_tag side_tag = {sizeof(struct side_handle)};

/* Leaves nothing on the thread, or the error. */
static void run(struct side_stack *side)
{
    lua_pcall(container_of(side, struct lua_side_stack, core)->thread, 1, 0, 0);
}

/* new(fn) -> side stack. Its first entry calls fn(side stack). */
static int new_side_stack(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    luaL_checktype(L, 1, LUA_TFUNCTION);
    /* The first side_stack_enter follows, and would lose the stack if it raised. */
    driver_prepare(L, runtime);
    struct side_handle *handle = object_new(L, &side_tag);
    lua_createtable(L, 1, 0);
    lua_State *thread = vm_new_unhooked_thread(L);
    hook_following_pass_on(L, runtime, thread);
    lua_rawseti(L, -2, 1);
    vm_attach(L, -2);
    handle->side = side_stack_new(&runtime->scheduler, sizeof(struct lua_side_stack), run);
    if (handle->side == NULL) {
        error_raise(L, runtime, "OutOfMemory", "cannot allocate a stack for a resumable: %s",
                    runtime->scheduler.stacks.memory.failure);
    }
    struct lua_side_stack *side = container_of(handle->side, struct lua_side_stack, core);
    side->thread = thread;
    side->context = side->traceback = LUA_NOREF;
    lua_pushvalue(L, 1);
    lua_pushvalue(L, -2);
    lua_xmove(L, thread, 2);
    return 1;
}

static struct side_handle *check_live(lua_State *L)
{
    struct side_handle *handle = object_test(L, 1, &side_tag);
    luaL_argcheck(L, handle != NULL && handle->side != NULL, 1, "live side stack expected");
    return handle;
}

/* After a switch: replaces the caller's own values with the sender's, and returns their count. */
static int receive(lua_State *L, struct runtime *runtime, const struct side_handle *handle)
{
    int count = lua_gettop(handle->sender) - 1;
    lua_settop(L, 1);
    if (unlikely(count >= LUA_MINSTACK)) {
        vm_resync(L, runtime);
        luaL_checkstack(L, count + 1, "too many values for a resumable");
    }
    lua_xmove(handle->sender, L, count);
    return count;
}

/* Swaps what belongs to a call stack between the fiber and the side stack. */
static void exchange(struct lua_fiber *self, struct lua_side_stack *side)
{
    int context = side->context;
    int traceback = side->traceback;
    const void *callback_thread = side->callback_thread;
    side->context = self->context;
    side->traceback = self->traceback;
    side->callback_thread = self->callback_thread;
    self->context = context;
    self->traceback = traceback;
    self->callback_thread = callback_thread;
}

/* Returns whether it has suspended. If not, it has ended and is freed. */
static bool drive(lua_State *L, struct runtime *runtime, struct lua_fiber *self,
                  struct lua_side_stack *side)
{
    lua_State *base = self->base;
    const void *borrowed_below = self->callback_thread_below;
    if (self->callback_thread != NULL)
        self->callback_thread_below = self->callback_thread;
    self->base = side->thread;
    /* The hook that waits to deliver an interruption must follow the fiber onto that thread. */
    if (unlikely(runtime->scheduler.is_interrupted))
        hook_apply(runtime, side->thread);
    exchange(self, side);
    vm_before_switch(L);
    bool has_suspended = side_stack_enter(&side->core, &self->fiber);
    if (!has_suspended) {
        reentry_release(L, runtime, self);
        luaL_unref(L, LUA_REGISTRYINDEX, self->context);
        luaL_unref(L, LUA_REGISTRYINDEX, self->traceback);
    }
    exchange(self, side);
    self->base = base;
    self->callback_thread_below = borrowed_below;
    self->suspended_in = L;
    if (!has_suspended)
        call_stack_delete(&side->core.stack);
    return has_suspended;
}

/* enter(side stack, ...) -> true and the values of suspend; or, once it has
 * ended, false and the error if it raised */
static int enter_side_stack(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = driver_prepare(L, runtime);
    struct side_handle *handle = check_live(L);
    luaL_argcheck(L, handle->side->driver == NULL, 1, "the side stack is running");
    struct lua_side_stack *side = container_of(handle->side, struct lua_side_stack, core);
    lua_State *thread = side->thread;
    handle->sender = L;
    if (drive(L, runtime, lua_fiber_of(self), side)) {
        int count = receive(L, runtime, handle);
        lua_pushboolean(L, true);
        lua_replace(L, 1);
        return 1 + count;
    }
    lua_pushboolean(L, false);
    handle->side = NULL;
    int error_count = lua_gettop(thread);
    lua_xmove(thread, L, error_count);
    return 1 + error_count;
}

/* suspend(side stack, ...) -> the values of the next enter */
static int suspend_side_stack(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = driver_prepare(L, runtime);
    struct side_handle *handle = check_live(L);
    luaL_argcheck(L, self->stack == &handle->side->stack, 1, "not on this side stack");
    handle->sender = L;
    vm_before_switch(L);
    side_stack_suspend(handle->side);
    return receive(L, runtime, handle);
}

/* reset_thread() -> whether the caller's Lua thread is fit for another resumable */
static int reset_thread(lua_State *L)
{
    lua_pushboolean(L, vm_reset_thread(L, runtime_of(L)->kept[KEPT_GLOBALS]));
    return 1;
}

/* check_can_enter(side stack), for one that is suspended. */
static int check_can_enter(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct fiber *self = driver_prepare(L, runtime);
    if (side_stack_encloses(check_live(L)->side, self)) {
        error_raise(L, runtime, "FiberError",
                    "a resumable cannot be driven by a child of its own scope, which it would "
                    "have to wait for");
    }
    return 0;
}

void side_stack_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new", new_side_stack},
        {"enter", enter_side_stack},
        {"suspend", suspend_side_stack},
        {"reset_thread", reset_thread},
        {"check_can_enter", check_can_enter},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
