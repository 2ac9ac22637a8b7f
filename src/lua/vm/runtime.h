/* Everything that the module keeps for one Lua state. */
#pragma once

#include "loop/loop.h"
#include "lua/vm/hook.h"

struct handle;
struct runtime;
struct select_memory;
struct waiting_call;

/* A fiber with its Lua thread. Both are used again for later fibers. */
struct lua_fiber {
    struct fiber fiber;
    /* Its own thread. NULL for the main fiber if the VM cannot tell. */
    lua_State *thread;
    /* The thread at the bottom of the call stack that it is on: its own, or a resumable's. */
    lua_State *base;
    /* Where it last suspended: `base`, or a coroutine above that. */
    lua_State *suspended_in;
    /* While it has yielded: the call that waits, and its step's state. */
    const struct waiting_call *call;
    void *state;
    /* Registry references. The message is the one that a waiting fiber offers or was handed. */
    int message_anchor;
    int thread_anchor;
    int handle_anchor;
    /* These two are LUA_NOREF if there is none. */
    int context;
    int traceback;
    /* Until it starts: the count of its function and arguments. Then 0. */
    int start_count;
    /* Whether a fiber has run on `thread`. */
    bool has_used_thread;
    /* An anchor never holds nil: luaL_ref would take it for free. */
    bool has_nil_message;
    /* Whether it may give its stack back: until its thread is exposed, and in the coming wait. */
    bool may_yield;
    bool can_yield;
    /* Tells the driver's yield from a stray one. */
    bool is_yielding;
    /* How many of its last waits were short. */
    uint8_t short_waits;
    /* On LuaJIT: the table in which a step's values wait, its size, and their count. */
    uint16_t value_room;
    uint16_t value_count;
    int values_anchor;
    unsigned hook_version;
    /* See driver_memory. */
    uint32_t memory_size;
    void *memory;
    struct handle *handle;
    /* See reentry.h. */
    const void *callback_thread;
    const void *callback_thread_below;
};

/* What a program around the module may want to know. In a host there is none. Each may be called
 * inside a finalizer. */
struct program_watch {
    /* A fiber, or something else that a shutdown must see to, is about to be added. May raise. */
    void (*on_more_work)(lua_State *L, struct runtime *runtime);
    /* One has gone, or `run_depth` has grown. */
    void (*on_less_work)(struct runtime *runtime);
    void (*before_poll)(struct runtime *runtime);
    /* An error object has been made. */
    void (*on_error)(struct runtime *runtime);
    void (*before_raise)(lua_State *L, struct runtime *runtime);
    /* Raises for the scheduler's `is_interrupted`, in the main fiber. */
    void (*raise_interrupt)(lua_State *L, struct runtime *runtime);
    /* Whether the value at `index` is the error that it raised. */
    bool (*is_interrupt)(lua_State *L, struct runtime *runtime, int index);
    /* Returns whether the state is closing by the script's own doing. */
    bool (*on_close)(lua_State *L, struct runtime *runtime);
};

/* Lua values that C code needs at hand. */
enum kept {
    KEPT_MODULE,
    /* Name -> Lua function: the parts of the runtime that are written in Lua. */
    KEPT_CALLBACKS,
    KEPT_EMPTY_FUNCTION,
    KEPT_TRIMMER,
    KEPT_GLOBALS,
    KEPT_ERROR_METATABLE,
    KEPT_TRACEBACK_HANDLER,
    KEPT_RETHROW,
    KEPT_FIRST_CALLER,
    KEPT_LAST_CALLER = KEPT_FIRST_CALLER + 5,
    KEPT_STRAY_YIELD,
    KEPT_GROW_STACK,
    KEPT_REPORT_ABANDONED,
    KEPT_BODY,
    KEPT_CONCLUDE,
    KEPT_CALLBACK_THREADS,
    KEPT_HANDLE_METATABLE,
    KEPT_HANDLES_BY_ID,
    KEPT_CHANNEL_METATABLE,
    KEPT_BUFFERED_CHANNEL_METATABLE,
    KEPT_SELF_CLOSING_METATABLE,
    KEPT_NEXT_MESSAGE,
    KEPT_CLOSED,
    KEPT_TIMEOUT,
    KEPT_RINGS,
    KEPT_REASONS,
    KEPT_PUSH_MESSAGE,
    KEPT_COUNT,
};

/* The main thread's hook, which fibers follow. */
struct followed_hook {
    struct observer observer;
    struct hook hook;
    const void *lua_function;
    unsigned version;
};

/* Lua 5.4 finalizes nothing that a finalizer makes during lua_close. An object that the system or
 * another thread refers to has one of these, which is called after the loop's end if it is still
 * in the runtime's `unfinalized`. The call takes it out. */
struct finalizer {
    struct list link;
    void (*release)(struct finalizer *);
};

struct runtime {
    struct scheduler scheduler;
    struct lua_fiber main;
    int kept[KEPT_COUNT];
    struct loop loop;
    /* luaopen_fiber_core, for the states of worker threads. */
    lua_CFunction open;
    /* A thread of its own, for work on the registry where no other is at hand. */
    lua_State *scratch;
    /* From a step that returns WAIT to the driver. */
    nanos coming_timeout;
    /* See driver_keeps_stack. */
    struct {
        unsigned after_short_waits;
        size_t most_stacks;
    } keeping;
    const struct program_watch *watch;
    /* In a pool's thread: applies the cancellations that other threads have asked for. */
    struct remote_cancellation {
        void (*apply)(struct remote_cancellation *, struct runtime *);
    } * remote_cancellation;
    /* Finished Lua fibers, by their `in_line`. */
    struct spares spare_fibers;
    /* In KiB, since memory was last given back. */
    int largest_heap;
    /* The deadlines, shields and cancel scopes that have been entered. */
    struct list regions;
    struct list unfinalized;
    struct select_memory *select;
    /* How the `source` of this project's Lua functions begins, or NULL. */
    const char *library;

    size_t max_fibers;
    bool stacks_on_demand;
    bool has_wrapped_coroutines;
    bool close_discards_buffer;
    /* Set once lua_close has dropped the fibers; later finalizers can still call the module. */
    bool is_closed;
    /* The script is ending early: first the main fiber is cancelled, unless an error ends it, and
     * then all others. */
    bool is_main_cancelled;
    bool is_stopping;
    /* Things besides fibers that shutdown has to see to, and the calls of fiber.run in progress. */
    int shutdown_duties;
    int run_depth;
    /* Fibers up to this id are in KEPT_HANDLES_BY_ID. */
    uint64_t last_indexed_id;

    /* See vm_check_can_switch for LuaJIT. */
    uintptr_t places_outside_hooks[31];

    /* See reentry.h. */
    uintptr_t main_frame;
    size_t unseen_callback_count;

    /* Active once a host has asked for fiber.pollfd. */
    struct observer host_alerter;
    struct followed_hook followed;
    struct hooks hooks;
    size_t abandoned_count;
};

/* Pushes a new runtime, which lives until lua_close calls `close` with it. */
struct runtime *runtime_new(lua_State *L, const struct scheduler_host *host, lua_CFunction close);

/* Marks the runtime on top of the stack as the state's, once it is complete. */
void runtime_publish(lua_State *L);

/* The state's runtime, or NULL. Slower than runtime_of, but works anywhere. */
struct runtime *runtime_find(lua_State *L);

/* For functions that runtime_set_functions or runtime_push_function made. */
static inline struct runtime *runtime_of(lua_State *L)
{
    return lua_touserdata(L, lua_upvalueindex(1));
}

void runtime_push_function(lua_State *L, struct runtime *runtime, lua_CFunction function);

/* Adds functions to the table on top of the stack. */
void runtime_set_functions(lua_State *L, struct runtime *runtime, const luaL_Reg *functions);

/* Pushes a metatable with `metamethods`, whose __index is a table of `methods`. */
void runtime_push_class(lua_State *L, struct runtime *runtime, const char *name,
                        const luaL_Reg *methods, const luaL_Reg *metamethods);

/* Replaces a function of a standard library, if it is there, with a closure over the runtime and
 * that function. */
void runtime_wrap(lua_State *L, struct runtime *runtime, const char *library, const char *name,
                  lua_CFunction wrapper);

/* Keeps the userdata on top of the stack until lua_close calls `close`, whose upvalue it is. */
void runtime_keep_for_good(lua_State *L, lua_CFunction close);

/* Pops a value and keeps it. */
void runtime_keep(lua_State *L, struct runtime *runtime, enum kept name);

static inline void runtime_push(lua_State *L, const struct runtime *runtime, enum kept name)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, runtime->kept[name]);
}

void runtime_push_callback(lua_State *L, const struct runtime *runtime, const char *name);

/* Whether a frame, with its "S" filled in, runs this project's own Lua code. */
bool runtime_owns_frame(const struct runtime *runtime, const lua_Debug *frame);

bool runtime_is_fibers_thread(struct runtime *runtime, lua_State *thread);

/* Pushes an empty table with the given __mode. */
void push_weak_table(lua_State *L, const char *mode);

static inline struct lua_fiber *lua_fiber_of(struct fiber *fiber)
{
    return container_of(fiber, struct lua_fiber, fiber);
}

static inline struct runtime *runtime_of_fiber(const struct fiber *fiber)
{
    return container_of(fiber->scheduler, struct runtime, scheduler);
}

static inline struct lua_fiber *runtime_current(const struct runtime *runtime)
{
    return lua_fiber_of(runtime->scheduler.current);
}

/* The causes of cancellation that reach the running fiber, for a cancellation point. A loop of
 * calls that never wait brings no poll, which would tell of deadlines and of other threads. */
static inline unsigned runtime_check_cancellation(struct runtime *runtime)
{
    struct fiber *self = runtime->scheduler.current;
    if (unlikely(self->innermost->due_from != FOREVER))
        cancel_check_deadlines(self);
    if (unlikely(runtime->remote_cancellation != NULL))
        runtime->remote_cancellation->apply(runtime->remote_cancellation, runtime);
    return fiber_cancellation(self);
}

static inline bool runtime_is_in_main(const struct runtime *runtime)
{
    return runtime->scheduler.current == &runtime->main.fiber;
}

/* Around a protected call in the main fiber. The script cannot end meanwhile, so its end need not
 * be watched. The second may raise. */
static inline void runtime_enter_run(struct runtime *runtime)
{
    runtime->run_depth++;
    if (runtime->watch != NULL)
        runtime->watch->on_less_work(runtime);
}

static inline void runtime_leave_run(lua_State *L, struct runtime *runtime)
{
    runtime->run_depth--;
    if (runtime->watch != NULL &&
        (runtime->scheduler.fiber_count > 0 || runtime->shutdown_duties > 0))
        runtime->watch->on_more_work(L, runtime);
}
