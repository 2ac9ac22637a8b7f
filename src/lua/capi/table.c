/* The table of include/fiber.h, and how a state hands it out. */
#include <dlfcn.h>

#include "lua/capi/capi.h"
#include "lua/capi/parts.h"

static const struct fiber_api table = {
    .version = FIBER_API_VERSION,
    .running = capi_running,
    .is_cancelled = capi_is_cancelled,
    .sleep = capi_sleep,
    .wait_fd = capi_wait_fd,
    .spawn = capi_spawn,
    .channel_new = capi_channel_new,
    .channel_put = capi_channel_put,
    .channel_get = capi_channel_get,
    .cond_new = capi_cond_new,
    .cond_wait = capi_cond_wait,
    .to_cond = capi_to_cond,
    .cond_signal = capi_cond_signal,
    .cond_broadcast = capi_cond_broadcast,
    .blocking_call = capi_blocking_call,
    .completion_new = capi_completion_new,
    .completion_finish = capi_completion_finish,
    .completion_wait = capi_completion_wait,
    .loop = capi_loop,
    .watch_new = capi_watch_new,
    .watch_set = capi_watch_set,
    .watch_free = capi_watch_free,
    .timer_new = capi_timer_new,
    .timer_set = capi_timer_set,
    .timer_free = capi_timer_free,
    .set_worker_states = capi_set_worker_states,
    .shield = capi_shield,
    .time_left = capi_time_left,
    .fd_closing = capi_fd_closing,
    .mailbox_new = capi_mailbox_new,
    .post = capi_post,
    .mailbox_free = capi_mailbox_free,
};

/* For include/tarantool/module.h, whose calls have no `L` to find the table by. */
__attribute__((visibility("default"))) const struct fiber_api *fiber_api_for_tarantool(void)
{
    return &table;
}

/* Lua keeps a module's symbols to itself, and the drivers that it loads later need that one. */
static void publish_symbols(void)
{
    Dl_info library;
    void *handle = dladdr(&table, &library) != 0
                       ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL)
                       : NULL;
    if (handle != NULL)
        dlclose(handle);
}

void capi_open(lua_State *L, struct runtime *runtime)
{
    capi_completions_open(L, runtime);
    capi_state_open(L, runtime, &table);
    publish_symbols();
}
