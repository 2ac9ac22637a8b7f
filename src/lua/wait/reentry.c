#include "lua/wait/reentry.h"

#include "lua/vm/errors.h"

/* A use of a thread that cannot be named: a C function has entered it, and a coroutine runs above
 * it. Its address stands for that thread. */
static const char UNKNOWN;

struct use {
    /* NULL if the fiber has only coroutines of its own. */
    const void *thread;
    /* Whether C code took it from a place where we cannot look. It may then be any unknown one. */
    bool is_unseen;
};

/* Pops a value of `holder`, and returns it if it is a thread in the midst of a call. */
static lua_State *pop_active_thread(lua_State *holder)
{
    lua_State *thread = lua_tothread(holder, -1);
    lua_pop(holder, 1);
    /* On LuaJIT the status is LUA_ERRERR while a message handler runs. */
    bool is_active = thread != NULL &&
                     (lua_status(thread) == 0 || lua_status(thread) == LUA_ERRERR) &&
                     reentry_top_frame(thread) != 0;
    return is_active && thread != holder ? thread : NULL;
}

lua_State *reentry_find_entered(lua_State *thread, lua_State *likeliest)
{
    lua_Debug frame;
    lua_State *found = NULL;
    if (!lua_getstack(thread, 0, &frame) || !lua_checkstack(thread, 2))
        return NULL;
    lua_getinfo(thread, "f", &frame);
    for (int number = 1; found != likeliest && lua_getupvalue(thread, -1, number); number++) {
        lua_State *candidate = pop_active_thread(thread);
        found = found == NULL || candidate == likeliest ? candidate : found;
    }
    lua_pop(thread, 1);
    for (int number = 1; found != likeliest && lua_getlocal(thread, &frame, number); number++) {
        lua_State *candidate = pop_active_thread(thread);
        found = found == NULL || candidate == likeliest ? candidate : found;
    }
    return found;
}

/* Follows the threads from the bottom of the fiber's call stack up to `L`. One that can yield was
 * resumed, and so is nobody else's meanwhile. */
static struct use find_use(lua_State *L, struct runtime *runtime, const struct lua_fiber *self)
{
    struct use use = {0};
    lua_State *thread = self->base;
    for (int length = 0; thread != L; length++) {
        thread = thread != NULL && length < LONGEST_CHAIN ? reentry_find_entered(thread, L) : NULL;
        if (thread == NULL) {
            /* A host may enter the main fiber on any thread. */
            bool is_known = !lua_isyieldable(L) || self == &runtime->main;
            return (struct use){is_known ? (const void *)L : &UNKNOWN, self != &runtime->main};
        }
        if (!lua_isyieldable(thread))
            use.thread = thread;
    }
    return use;
}

/* Pushes the table of uses, and then the entry of `thread`: nil, or whether it is unseen. */
static void push_entry(lua_State *L, struct runtime *runtime, const void *thread)
{
    runtime_push(L, runtime, KEPT_CALLBACK_THREADS);
    lua_pushlightuserdata(L, (void *)thread);
    lua_rawget(L, -2);
}

static bool is_taken(lua_State *L, struct runtime *runtime, const void *thread)
{
    push_entry(L, runtime, thread);
    bool has_entry = !lua_isnil(L, -1);
    lua_pop(L, 2);
    return has_entry;
}

static bool is_unsafe(lua_State *L, struct runtime *runtime, const struct lua_fiber *self,
                      struct use use)
{
    if (self != &runtime->main &&
        (vm_is_main_thread(L) || reentry_top_frame(runtime->main.base) != runtime->main_frame))
        return true;
    if (use.thread == NULL || use.thread == self->callback_thread ||
        use.thread == self->callback_thread_below)
        return false;
    if (use.thread == &UNKNOWN)
        return runtime->unseen_callback_count > 0;
    return is_taken(L, runtime, use.thread) || (use.is_unseen && is_taken(L, runtime, &UNKNOWN)) ||
           runtime_is_fibers_thread(runtime, (lua_State *)use.thread);
}

bool reentry_is_unsafe(lua_State *L, struct runtime *runtime)
{
    const struct lua_fiber *self = runtime_current(runtime);
    return is_unsafe(L, runtime, self, find_use(L, runtime, self));
}

void reentry_release(lua_State *L, struct runtime *runtime, struct lua_fiber *self)
{
    if (self->callback_thread == NULL)
        return;
    push_entry(L, runtime, self->callback_thread);
    runtime->unseen_callback_count -= (size_t)lua_toboolean(L, -1);
    lua_pushlightuserdata(L, (void *)self->callback_thread);
    lua_pushnil(L);
    lua_rawset(L, -4);
    lua_pop(L, 2);
    self->callback_thread = NULL;
}

OUT_OF_LINE void reentry_check(lua_State *L, struct runtime *runtime, struct lua_fiber *self)
{
    luaL_checkstack(L, 4, NULL);
    reentry_release(L, runtime, self);
    if (self->base == NULL && vm_is_main_thread(L))
        self->base = L;
    struct use use = find_use(L, runtime, self);
    if (is_unsafe(L, runtime, self, use)) {
        error_raise(L, runtime, "FiberError",
                    "a fiber cannot wait on a Lua thread that another fiber is using, as in a "
                    "callback that C code runs on one stored thread (or a __close after os.exit); "
                    "let the callback start a fiber with fiber.new");
    }
    if (use.thread == NULL || use.thread == self->callback_thread_below)
        return;
    runtime_push(L, runtime, KEPT_CALLBACK_THREADS);
    lua_pushlightuserdata(L, (void *)use.thread);
    lua_pushboolean(L, use.is_unseen);
    lua_rawset(L, -3);
    lua_pop(L, 1);
    runtime->unseen_callback_count += use.is_unseen;
    self->callback_thread = use.thread;
}

void reentry_open(lua_State *L, struct runtime *runtime)
{
    lua_newtable(L);
    runtime_keep(L, runtime, KEPT_CALLBACK_THREADS);
}
