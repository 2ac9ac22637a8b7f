/* Makes chosen allocations fail. It is a Lua module, and is also preloaded, to stand between
 * fiber/core.so and the C library. */
#include <dlfcn.h>
#include <errno.h>
#include <lauxlib.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum source { NONE, LUA, MALLOC, MMAP, MPROTECT, GUARD_INSTALL = 102 };

static struct {
    enum source source;
    long successes_left;
    long failures_left;
    bool has_fired;
    bool is_old_kernel;
    lua_Alloc lua_allocator;
} plan;

static bool must_fail(void)
{
    if (plan.successes_left-- > 0 || plan.failures_left-- <= 0)
        return false;
    plan.has_fired = true;
    errno = ENOMEM;
    return true;
}

static bool must_fail_for(enum source source, const void *caller)
{
    Dl_info object;
    return plan.source == source && dladdr(caller, &object) &&
           strstr(object.dli_fname, "fiber/core.so") && must_fail();
}

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

void *malloc(size_t size)
{
    static void *(*next)(size_t);
    if (next == NULL)
        next = NEXT(malloc);
    return must_fail_for(MALLOC, __builtin_return_address(0)) ? NULL : next(size);
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    if (must_fail_for(MMAP, __builtin_return_address(0)))
        return MAP_FAILED;
    return NEXT(mmap)(address, size, protection, flags, fd, offset);
}

int mprotect(void *address, size_t size, int protection)
{
    if (must_fail_for(MPROTECT, __builtin_return_address(0)))
        return -1;
    return NEXT(mprotect)(address, size, protection);
}

int madvise(void *address, size_t size, int advice)
{
    if (!plan.is_old_kernel || advice != GUARD_INSTALL)
        return NEXT(madvise)(address, size, advice);
    errno = EINVAL;
    return -1;
}

static void *allocate(void *data, void *block, size_t old_size, size_t size)
{
    bool is_growing = size > (block == NULL ? 0 : old_size);
    return is_growing && plan.source == LUA && must_fail()
               ? NULL
               : plan.lua_allocator(data, block, old_size, size);
}

/* arm(source, successes, failures) */
static int arm(lua_State *L)
{
    static const char *const sources[] = {"none", "lua", "malloc", "mmap", "mprotect", NULL};
    plan.successes_left = (long)luaL_checkinteger(L, 2);
    plan.failures_left = (long)luaL_checkinteger(L, 3);
    plan.has_fired = false;
    plan.source = luaL_checkoption(L, 1, NULL, sources);
    return 0;
}

/* disarm() -> whether an allocation has failed */
static int disarm(lua_State *L)
{
    plan.source = NONE;
    lua_pushboolean(L, plan.has_fired);
    return 1;
}

/* As before Linux 6.13, which has no MADV_GUARD_INSTALL. */
static int act_old_kernel(lua_State *L)
{
    (void)L;
    plan.is_old_kernel = true;
    return 0;
}

int luaopen_faults(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"arm", arm},
        {"disarm", disarm},
        {"act_old_kernel", act_old_kernel},
        {NULL, NULL},
    };
    void *data;
    plan.lua_allocator = lua_getallocf(L, &data);
    lua_setallocf(L, allocate, data);
    luaL_newlib(L, functions);
    return 1;
}
