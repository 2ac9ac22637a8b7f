/* A host that shows the signs of the interpreter, and runs its argument in a coroutine. */
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>

static void on_interrupt(int number)
{
    (void)number;
}

int main(int count, char **words)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    lua_newtable(L);
    lua_setglobal(L, "arg");
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    lua_State *thread = lua_newthread(L);
    int has_failed = count != 2 || luaL_dostring(thread, words[1]);
    lua_close(L);
    return has_failed;
}
