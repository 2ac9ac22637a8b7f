/* A Lua function on a branch. The rules are resumable.lua's business. */
#include "core/branch.h"

#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"

/* The attached table holds the Lua thread. */
struct branch_handle {
    const struct class_tag *tag;
    /* NULL once it has ended. */
    struct branch *branch;
    /* Whoever switched last. Its stack has the handle, and then the values for the other side. */
    lua_State *sender;
};

struct lua_branch {
    struct branch core;
    lua_State *thread;
};

static const struct class_tag branch_tag = {sizeof(struct branch_handle)};

/* Leaves nothing on the thread, or the error. */
static void run(struct branch *branch)
{
    lua_pcall(container_of(branch, struct lua_branch, core)->thread, 1, 0, 0);
}

/* new_branch(fn) -> branch. Its first entry calls fn(branch). */
static int new_branch(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    luaL_checktype(L, 1, LUA_TFUNCTION);
    /* The first branch_enter follows, and would strand the stack if it raised. */
    waiting_prepare(L, runtime);
    struct branch_handle *handle = object_new(L, &branch_tag);
    lua_createtable(L, 1, 0);
    lua_State *thread = vm_new_unhooked_thread(L);
    script_end_pass_on_hook(L, thread);
    lua_rawseti(L, -2, 1);
    vm_attach(L, -2);
    handle->branch = branch_new(&runtime->scheduler, sizeof(struct lua_branch), run);
    if (handle->branch == NULL) {
        error_raise(L, runtime, "OutOfMemory", "cannot allocate a stack for a resumable: %s",
                    runtime->scheduler.strands.stacks.failure);
    }
    container_of(handle->branch, struct lua_branch, core)->thread = thread;
    lua_pushvalue(L, 1);
    lua_pushvalue(L, -2);
    lua_xmove(L, thread, 2);
    return 1;
}

static struct branch_handle *check_live(lua_State *L)
{
    struct branch_handle *handle = object_test(L, 1, &branch_tag);
    luaL_argcheck(L, handle != NULL && handle->branch != NULL, 1, "live branch expected");
    return handle;
}

/* After a switch: replaces the caller's own values with the sender's, and returns their count. */
static int receive(lua_State *L, struct runtime *runtime, const struct branch_handle *handle)
{
    int count = lua_gettop(handle->sender) - 1;
    lua_settop(L, 1);
    if (unlikely(count >= LUA_MINSTACK)) {
        waiting_resync(L, runtime);
        luaL_checkstack(L, count + 1, "too many values for a resumable");
    }
    lua_xmove(handle->sender, L, count);
    return count;
}

/* enter_branch(branch, ...) -> true and the values of suspend_branch; or, once it has ended, false
 * and the error if it raised */
static int enter_branch(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = waiting_prepare(L, runtime);
    struct branch_handle *handle = check_live(L);
    luaL_argcheck(L, handle->branch->driver == NULL, 1, "the branch is running");
    lua_State *thread = container_of(handle->branch, struct lua_branch, core)->thread;
    handle->sender = L;
    if (branch_enter(handle->branch, self)) {
        int count = receive(L, runtime, handle);
        lua_pushboolean(L, true);
        lua_replace(L, 1);
        return 1 + count;
    }
    lua_pushboolean(L, false);
    handle->branch = NULL;
    int error_count = lua_gettop(thread);
    lua_xmove(thread, L, error_count);
    return 1 + error_count;
}

/* suspend_branch(branch, ...) -> the values of the next enter_branch */
static int suspend_branch(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct fiber *self = waiting_prepare(L, runtime);
    struct branch_handle *handle = check_live(L);
    luaL_argcheck(L, self->strand == &handle->branch->strand, 1, "not on this branch");
    handle->sender = L;
    branch_suspend(handle->branch);
    return receive(L, runtime, handle);
}

/* reset_thread() -> whether the caller's Lua thread is fit for another resumable */
static int reset_thread(lua_State *L)
{
    lua_pushboolean(L, vm_reset_thread(L, runtime_of(L)->kept[KEPT_GLOBALS]));
    return 1;
}

/* check_can_enter(branch), for one that is suspended. */
static int check_can_enter(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct fiber *self = waiting_prepare(L, runtime);
    if (branch_encloses(check_live(L)->branch, self)) {
        error_raise(L, runtime, "FiberError",
                    "a resumable cannot be driven by a child of its own scope, which it would "
                    "have to wait for");
    }
    return 0;
}

static int check_can_switch(lua_State *L)
{
    waiting_prepare(L, runtime_of(L));
    return 0;
}

void branch_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"new_branch", new_branch},
        {"enter_branch", enter_branch},
        {"suspend_branch", suspend_branch},
        {"reset_thread", reset_thread},
        {"check_can_enter", check_can_enter},
        {"check_can_switch", check_can_switch},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
