/* The runtimes of the process, which gdb/fibers.py has no other way to find. */
#include <pthread.h>
#include <stdlib.h>

#include "lua/diagnose/parts.h"
#include "lua/vm/errors.h"

/* Not a part of the runtime, whose memory a host may drop without closing the state. */
struct runtime_listing {
    struct list in_process;
    struct runtime *runtime;
};

__attribute__((used)) static struct list fiber_listings = {&fiber_listings, &fiber_listings};
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int unlist(lua_State *L)
{
    struct runtime_listing **listing = lua_touserdata(L, 1);
    if (*listing == NULL)
        return 0;
    pthread_mutex_lock(&mutex);
    list_remove(&(*listing)->in_process);
    pthread_mutex_unlock(&mutex);
    free(*listing);
    *listing = NULL;
    return 0;
}

void debugger_open(lua_State *L, struct runtime *runtime)
{
    struct runtime_listing **listing = vm_new_userdata(L, sizeof(struct runtime_listing *));
    *listing = NULL;
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, unlist);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    luaL_ref(L, LUA_REGISTRYINDEX);
    *listing = malloc(sizeof(**listing));
    if (*listing == NULL)
        error_raise_text(L, runtime, "not enough memory");
    (*listing)->runtime = runtime;
    pthread_mutex_lock(&mutex);
    list_append(&fiber_listings, &(*listing)->in_process);
    pthread_mutex_unlock(&mutex);
}
