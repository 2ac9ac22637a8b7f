#include "lua/capi/capi.h"
#include "lua/thread/worker_state.h"

static int set_source(lua_State *L, struct capi_request *request)
{
    worker_state_set_source(L, *(const struct state_source *)request->detail);
    return 0;
}

int capi_set_worker_states(lua_State *L, fiber_state_opener *open, fiber_state_closer *close,
                           void *data)
{
    struct state_source source = {open, close, data};
    return capi_run(L, &(struct capi_request){.body = set_source, .detail = &source});
}
