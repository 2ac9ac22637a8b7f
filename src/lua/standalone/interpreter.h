/* Living under the stand-alone interpreters, lua and luajit: recognising them, Ctrl-C, and the
 * report of an error that the script does not catch. Under any other host all of this is idle. */
#pragma once

#include <signal.h>

#include "lua/vm/vm.h"

struct runtime;

struct interpreter {
    bool is_present;
    /* It runs a script, not a REPL. */
    bool runs_script;
    /* The C function at the bottom of the main thread, if that thread was in sight. */
    lua_CFunction entry;
    /* What it does on SIGINT while a chunk runs. */
    struct sigaction on_interrupt;
    /* The thread that it then sets a hook on; on LuaJIT any thread. */
    lua_State *hooked_thread;
    int message_handler;
};

/* Whether it is running a chunk, apart from the C function that asks, on the thread `caller`. */
bool interpreter_is_in_chunk(const lua_State *caller, const struct runtime *runtime);

/* Whether Ctrl-C was pressed and the main fiber has yet to hear of it. */
bool interpreter_is_interrupted(struct runtime *runtime);

_Noreturn void interpreter_raise_interrupt(lua_State *L, struct runtime *runtime);

/* On LuaJIT Ctrl-C raises in whichever fiber runs. If the error at `index` that ended the running
 * fiber is that one, passes it on to the main fiber and returns true. */
bool interpreter_forward_interrupt(lua_State *L, struct runtime *runtime, int index);

/* Called before the module raises. If the script does not catch the error, it is then printed
 * with the traceback of where it began, be it an error object or one that was raised again. */
void interpreter_expect_error(lua_State *L, struct runtime *runtime);
