/* How a wait gives its C stack back on Lua 5.4: it yields, with a continuation. */
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

#ifndef VM_LUAJIT

static int continue_wait(lua_State *L, int status, lua_KContext top)
{
    (void)status;
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    /* Another fiber has called coroutine.resume, which must not end the wait. */
    if (unlikely(self->thread != L)) {
        lua_settop(L, (int)top);
        return lua_yieldk(L, 0, top, continue_wait);
    }
    int result = self->call->finish(L, runtime, wait_conclude(&self->fiber));
    return likely(result != WAITING) ? result : waiting_drive(L, runtime, result);
}

int waiting_yield(lua_State *L, struct lua_fiber *self)
{
    self->is_yielding = true;
    return lua_yieldk(L, 0, lua_gettop(L), continue_wait);
}

int waiting_resume(struct runtime *runtime, struct lua_fiber *self)
{
    (void)runtime;
    return vm_resume(self->thread, 0);
}

static void raise_for_yield(lua_State *L, lua_Debug *event)
{
    (void)event;
    vm_set_hook(L, runtime_find(L)->before_refusal);
    lua_pushliteral(L, "attempt to yield across a C-call boundary");
    lua_error(L);
}

/* The first event is the return from coroutine.yield, so the error comes from inside that call. */
int waiting_refuse_yield(struct runtime *runtime, struct lua_fiber *self)
{
    runtime->before_refusal = vm_get_hook(self->thread);
    lua_sethook(self->thread, raise_for_yield, LUA_MASKRET | LUA_MASKCOUNT, 1);
    return vm_resume(self->thread, 0);
}

void waiting_wrap(lua_State *L, struct runtime *runtime)
{
    (void)L, (void)runtime;
}

void waiting_push_brisk(lua_State *L, struct runtime *runtime, lua_CFunction function,
                        struct brisk_shape shape)
{
    (void)shape;
    runtime_push_function(L, runtime, function);
}

void yield_open(lua_State *L, struct runtime *runtime)
{
    (void)L, (void)runtime;
}

#endif
