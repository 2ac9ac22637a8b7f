/* Interrupting the main fiber. Ctrl-C raises an error there that the script may catch; any other
 * ending cancels it for good. The interpreter's own handler sets a hook that raises wherever the VM
 * is. We end the main fiber's wait instead, and set a trap: a hook that acts in the user's code
 * only, outside shields. There it raises in the main fiber, and cancels any other that holds on to
 * the thread. */
#include <string.h>

#include "loop/signal.h"
#include "lua/standalone/standalone.h"
#include "lua/vm/errors.h"

#define INTERRUPTED "interrupted!"

/* A fiber that lets go of the thread within this time is left alone. One that is cancelled gets as
 * much again for its clean-up, and is then stopped at each instruction. */
#define GRACE (100 * MILLISECOND)
#define CLAIM_INTERVAL (50 * MILLISECOND)

enum { DEEPEST_SEARCH = 200 };

/* What the interpreter's own handler asks lua_sethook for. */
enum {
    INTERPRETERS_MASK =
        LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT | (VM_HAS_GLOBAL_HOOK ? 0 : LUA_MASKLINE)
};

/* A signal handler has no argument, and a process has one stand-alone interpreter. */
static struct standalone *listener;

static hook_handler trap;

static void set_traps(struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    standalone->traps_cancelled_only = false;
    hook_add(runtime, runtime->main.thread, HOOK_INTERRUPT, HOOK_SOON, trap);
    hook_apply(runtime, runtime_current(runtime)->thread);
    hook_apply(runtime, runtime_current(runtime)->base);
    runtime->scheduler.switches_to_poll = 1;
    standalone->observer.is_active = true;
    runtime->scheduler.is_observed = true;
}

static void clear_traps(struct standalone *standalone)
{
    scheduler_set_observing(&standalone->runtime->scheduler, &standalone->observer, false);
    hook_remove(standalone->runtime, HOOK_INTERRUPT);
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    struct standalone *standalone = container_of(observer, struct standalone, observer);
    (void)from;
    if (standalone->traps_cancelled_only && to == to->scheduler->main)
        clear_traps(standalone);
    else
        hook_add(standalone->runtime, lua_fiber_of(to)->base, HOOK_INTERRUPT, HOOK_SOON, trap);
}

void interrupt_begin(struct standalone *standalone)
{
    standalone->interrupted_at = clock_coarse();
    standalone->runtime->scheduler.is_interrupted = true;
    set_traps(standalone);
}

static void on_signal(void)
{
    interrupt_begin(listener);
    loop_cut_sleep_short(&listener->runtime->loop);
}

static void stop_if_computing(lua_State *L, struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    struct fiber *self = runtime->scheduler.current;
    nanos held = nanos_min(clock_coarse() - runtime->scheduler.turn_started_at,
                           clock_coarse() - standalone->interrupted_at);
    bool is_cancelled = self->root.causes & CANCEL_SCOPE;
    if (held < (is_cancelled ? 2 * GRACE : GRACE) || self->knows_dismissal ||
        (standalone->traps_cancelled_only && fiber_cancellation(self) == 0))
        return;
    cancel_node_cancel(&self->root, CANCEL_SCOPE);
    error_raise_cancelled(L, runtime);
}

static void trap(lua_State *L, struct runtime *runtime, lua_Debug *event)
{
    struct standalone *standalone = standalone_of(runtime);
#ifdef VM_LUAJIT
    if (event->event == LUA_HOOKCALL) {
        luaJIT_setmode(L, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH);
        hook_add(runtime, L, HOOK_INTERRUPT, LUA_MASKCOUNT, trap);
    }
#endif
    if (event->event != LUA_HOOKCOUNT || !lua_getinfo(L, "S", event) ||
        runtime_owns_frame(runtime, event) || runtime->scheduler.current->innermost->is_shielded)
        return;
    if (!runtime_is_in_main(runtime))
        stop_if_computing(L, standalone);
    else if (runtime->scheduler.is_interrupted)
        interrupt_raise(L, runtime);
}

static bool is_global(lua_State *L, const struct runtime *runtime, const char *name)
{
    runtime_push(L, runtime, KEPT_GLOBALS);
    lua_pushstring(L, name);
    lua_rawget(L, -2);
    bool is_it = lua_rawequal(L, -1, -3);
    lua_pop(L, 2);
    return is_it;
}

/* Whether a protected call of the user's, or a coroutine, lies between here and the interpreter. */
static bool may_be_caught(lua_State *L, const struct runtime *runtime)
{
    lua_Debug frame;
    bool is_callee_protected = false;
    for (int level = 0; lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sf", &frame);
        bool is_catching = is_callee_protected && !runtime_owns_frame(runtime, &frame);
        is_callee_protected = is_global(L, runtime, "pcall") || is_global(L, runtime, "xpcall");
        lua_pop(L, 1);
        if (is_catching || level > DEEPEST_SEARCH)
            return true;
    }
    return !vm_is_main_thread(L);
}

void interrupt_raise(lua_State *L, struct runtime *runtime)
{
    struct standalone *standalone = standalone_of(runtime);
    runtime->scheduler.is_interrupted = false;
    clear_traps(standalone);
    if (scheduler_has_work(&runtime->scheduler)) {
        standalone->traps_cancelled_only = true;
        standalone->trap_ends_at_poll = runtime->scheduler.next_poll + 2;
        scheduler_set_observing(&runtime->scheduler, &standalone->observer, true);
    }
    if (!ending_can_be_caught()) {
        /* The end of the script is watched only while there is something to see to. */
        runtime->shutdown_duties++;
        runtime->watch->on_more_work(L, runtime);
        runtime->is_main_cancelled = true;
        cancel_node_cancel(&runtime->main.fiber.root, CANCEL_SCOPE);
        error_raise_cancelled(L, runtime);
    }
    standalone->has_raised_ctrl_c = true;
    if (!standalone->runs_script || may_be_caught(L, runtime))
        ending_call_off();
    lua_pushliteral(L, INTERRUPTED);
    error_raise_top(L, runtime);
}

/* The error is a plain string, as the interpreter's is. Only a press makes that text mean Ctrl-C,
 * and only in the main fiber. `error` and `assert` may have put a place before it. */
bool interrupt_is_error(lua_State *L, struct runtime *runtime, int index)
{
    if (!standalone_of(runtime)->has_raised_ctrl_c || !runtime_is_in_main(runtime) ||
        lua_type(L, index) != LUA_TSTRING)
        return false;
    const char *text = strrchr(lua_tostring(L, index), ' ');
    return strcmp(text != NULL ? text + 1 : lua_tostring(L, index), INTERRUPTED) == 0;
}

void interrupt_ready_fibers(struct standalone *standalone)
{
    struct scheduler *scheduler = &standalone->runtime->scheduler;
    if (scheduler_has_work(scheduler)) {
        standalone->interrupted_at = clock_coarse();
        standalone->trap_ends_at_poll = scheduler->next_poll + 2;
        set_traps(standalone);
    }
}

void interrupt_claim(struct standalone *standalone)
{
    struct sigaction action;
    standalone->next_claim_at = clock_coarse() + CLAIM_INTERVAL;
    interpreter_expect_error(standalone);
    if (interpreter_handles_sigint(&action) &&
        action.sa_handler == standalone->interpreters_action.sa_handler)
        ending_claim_sigint();
}

void interrupt_claim_after_end(struct standalone *standalone)
{
    if (!signal_reinstall(&standalone->runtime->loop, SIGINT) &&
        standalone->interpreters_action.sa_handler != SIG_IGN)
        ending_claim_sigint();
}

void interrupt_before_poll(struct standalone *standalone)
{
    struct scheduler *scheduler = &standalone->runtime->scheduler;
    lua_State *thread = standalone->hooked_thread;
    struct sigaction action;
    if (unlikely(scheduler->turn_started_at >= standalone->next_claim_at))
        interrupt_claim(standalone);
    /* A press early in a new chunk has met the interpreter's handler, which sets this hook. */
    if (unlikely(lua_gethookmask(thread) == INTERPRETERS_MASK) && lua_gethookcount(thread) == 1 &&
        !interpreter_handles_sigint(&action)) {
        hook_set_for_user(standalone->runtime, thread, (struct hook){0});
        ending_begin(SIGINT);
        interrupt_begin(standalone);
    }
    if (unlikely(standalone->trap_ends_at_poll == scheduler->next_poll))
        clear_traps(standalone);
}

void interrupt_open(struct standalone *standalone)
{
    standalone->observer.on_switch = on_switch;
    scheduler_add_observer(&standalone->runtime->scheduler, &standalone->observer);
    listener = standalone;
    ending_open(on_signal, standalone->runs_script);
    interrupt_claim(standalone);
    /* This chunk may be only a -l option, so look again at the first chance. */
    standalone->next_claim_at = 0;
}

void interrupt_close(struct standalone *standalone)
{
    clear_traps(standalone);
}
