/* The setting fail_fast, for a script: its main fiber is cancelled too, and however that ends, the
 * other fibers clean up and the status is 1. */
#include <stdlib.h>

#include "lua/fiber/run.h"
#include "lua/standalone/standalone.h"

/* A main fiber that has met this many errors since is catching its cancellation in a loop. */
enum { MOST_RAISES = 1000 };

int fail_fast_begin(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (runtime->has_failed_fast || runtime->is_closed)
        return 0;
    runtime->has_failed_fast = true;
    /* The end of the script is watched only while there is something to see to. */
    runtime->shutdown_holds++;
    runtime->watch->on_more_work(L, runtime);
    cancel_node_cancel(&runtime->main.fiber.root, CANCEL_SCOPE);
    return 0;
}

static int shut_down(lua_State *L)
{
    run_shutdown(L, runtime_of(L), SHUTDOWN_NOW);
    return 0;
}

void fail_fast_exit(lua_State *L, struct standalone *standalone)
{
    struct cancel_node shield;
    standalone->raises_since_failure = INT32_MIN;
    standalone->is_end_ahead = false;
    cancel_enter(&standalone->runtime->main.fiber, &shield, CANCEL_NODE_SHIELD);
    runtime_push_function(L, standalone->runtime, shut_down);
    lua_pcall(L, 0, 0, 0);
    exit(EXIT_FAILURE);
}

void fail_fast_before_raise(lua_State *L, struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    if (runtime_is_in_main(runtime) && fiber_cancellation(&runtime->main.fiber) != 0 &&
        ++standalone->raises_since_failure > MOST_RAISES)
        fail_fast_exit(L, standalone);
}
