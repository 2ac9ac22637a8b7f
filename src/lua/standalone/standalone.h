/* Living under the stand-alone interpreters, lua and luajit: running fibers on after the script's
 * end, ending it early, and the report of an error that the script does not catch. The rest of the
 * module sees all this only as a `struct program_watch`, and under any other host there is none. */
#pragma once

#include <signal.h>

#include "lua/standalone/ending.h"
#include "lua/vm/runtime.h"

struct standalone {
    struct program_watch watch;
    struct runtime *runtime;

    /* interpreter.c. `entry` is the C function at the bottom of the main thread, if in sight. */
    bool runs_script;
    lua_CFunction entry;
    int message_handler;
    /* The main thread; on LuaJIT, where hooks are global, possibly another. */
    lua_State *hooked_thread;

    /* interrupt.c. What the interpreter does on SIGINT while a chunk runs. */
    struct sigaction interpreters_action;
    nanos next_claim_at;
    struct observer observer;
    nanos interrupted_at;
    bool has_raised_ctrl_c;
    /* The error is unwinding the main fiber, which may wait for children that it has cancelled. */
    bool traps_cancelled_only;
    /* The first poll after the fibers were cancelled, or 0. */
    uint64_t trap_ends_at_poll;

    /* How many errors have been raised in the main fiber since it was cancelled for good. */
    int32_t raise_count;

    /* Of fiber.main. */
    struct channel *stop;
    struct loop_source stop_source;
    volatile sig_atomic_t is_asked_to_stop;

    /* script_end.c. There is a script, and it has not ended. */
    bool is_end_ahead;
    bool is_watching;
    int finish_function;
#ifdef VM_LUAJIT
    bool has_failed;
    lua_CFunction exit_function;
    void *profilers_buffer;
    /* Milliseconds between the samples of the user's own profile, or 0 if there is none. */
    int sample_interval;
    /* The allocator that the watch stands in front of. */
    lua_Alloc allocate;
    void *allocator_data;
#else
    /* For script_end_hide_report: a copy of stderr's descriptor while that is muted, else -1. */
    int real_stderr;
    bool hides_report;
#endif
};

static inline struct standalone *standalone_of(const struct runtime *runtime)
{
    return container_of(runtime->watch, struct standalone, watch);
}

/* Fills in `entry` and `runs_script`, and returns whether this is a stand-alone interpreter. */
bool interpreter_recognise(lua_State *L, struct standalone *standalone);

/* Whether it is running a chunk, apart from the C function that asks, on the thread `caller`. */
bool interpreter_is_in_chunk(const lua_State *caller, const struct runtime *runtime);

/* Has an error that the running chunk does not catch printed with the traceback of where it began,
 * be it an error object or one that was raised again. Never raises. */
void interpreter_expect_error(struct standalone *standalone);

bool interpreter_handles_sigint(struct sigaction *action);

void interrupt_open(struct standalone *standalone);
void interrupt_close(struct standalone *standalone);

/* Takes SIGINT and the report of errors over from the interpreter, which takes both back for each
 * chunk. */
void interrupt_claim(struct standalone *standalone);

/* The same, for when the interpreter has reset SIGINT as the script has ended. */
void interrupt_claim_after_end(struct standalone *standalone);

/* Has the main fiber raise, at its wait or in the user's code. A signal handler may call it. */
void interrupt_begin(struct standalone *standalone);

void interrupt_before_poll(struct standalone *standalone);
void interrupt_raise(lua_State *L, struct runtime *runtime);
bool interrupt_is_error(lua_State *L, struct runtime *runtime, int index);

/* Has the fibers that are ready stopped by force, if they compute and meet no cancellation point.
 */
void interrupt_ready_fibers(struct standalone *standalone);

/* A __gc sentinel is too late for the script's end: files are closed by then, and the collector is
 * off. So each VM has its own way to watch for it, and its own file with these. */
void script_end_prepare(lua_State *L, struct standalone *standalone);
void script_end_start_watch(lua_State *L, struct standalone *standalone);
void script_end_stop_watch(lua_State *L, struct standalone *standalone);
void script_end_relax(struct runtime *runtime);
/* Watches again if something has displaced the watch. */
void script_end_repair(struct standalone *standalone);
/* For a message handler: leaves the value on top of the stack that the interpreter will not print.
 */
void script_end_hide_report(lua_State *L, struct standalone *standalone);
/* As the state closes: whether os.exit is doing that. */
bool script_end_has_exited(struct standalone *standalone);

static inline bool script_end_has_work(const struct runtime *runtime)
{
    return runtime->scheduler.fiber_count > 0 || runtime->shutdown_duties > 0;
}
