/* Noticing that a stand-alone interpreter's script has ended, so that its fibers can run on.
 * A __gc sentinel is too late for that: files are closed by then, and the collector is off. */
#pragma once

#include "lua/vm/vm.h"

struct runtime;

struct script_end {
    /* There is a script, and it has not ended. */
    bool is_ahead;
    bool is_watched;
    /* Calls of fiber.run in progress. They do the job themselves. */
    int run_depth;
    /* Things besides fibers that the callback `wrap_up` has to see to. */
    int loose_ends;
    int finish_function;
#ifdef VM_LUAJIT
    bool has_failed;
    void *profilers_buffer;
    /* The allocator that the watch stands in front of. */
    lua_Alloc allocate;
    void *allocator_data;
#else
    lua_Hook users_hook;
    int users_mask;
#endif
};

/* Called before a fiber is made. May raise. */
void script_end_expect(lua_State *L, struct runtime *runtime);

/* Called when a fiber has finished. */
void script_end_relax(struct runtime *runtime);

void script_end_enter_run(struct runtime *runtime);
void script_end_leave_run(lua_State *L, struct runtime *runtime);

/* Watches again if something has displaced the watch. */
void script_end_repair(struct runtime *runtime);

/* Ends the watch as the state closes. Returns whether that is by the script's own doing: an error,
 * or os.exit. */
bool script_end_close(lua_State *L, struct runtime *runtime);

/* Gives a fiber's thread the user's debug hook of `creator`, as a coroutine would get it. */
void script_end_pass_on_hook(lua_State *creator, lua_State *thread);
