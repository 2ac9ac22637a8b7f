// C++ functions that call back into Lua, where a fiber may wait. It is a Lua module, or with
// -DAS_HOST a host that runs its argument.
#include <exception>
#include <lua.hpp>
#include <string>

namespace
{

int live_count;

struct Error {
    explicit Error(const char *name) : name(name)
    {
        live_count++;
    }
    Error(const Error &) = delete;
    ~Error()
    {
        live_count--;
    }
    std::string name;
};

// in_catch(name, fn) -> the name of what `throw;` raises after fn
int in_catch(lua_State *L)
{
    try {
        throw Error(lua_tostring(L, 1));
    } catch (Error &) {
        lua_call(L, 0, 0);
        try {
            throw;
        } catch (Error &again) {
            lua_pushstring(L, again.name.c_str());
        }
    }
    return 1;
}

// in_unwinding(fn) -> the number of uncaught exceptions after fn
int in_unwinding(lua_State *L)
{
    struct Guard {
        ~Guard()
        {
            lua_call(L, 0, 0);
            lua_pushinteger(L, std::uncaught_exceptions());
        }
        lua_State *L;
    };
    try {
        Guard guard{L};
        throw Error("unwinding");
    } catch (Error &) {
    }
    return 1;
}

// holding(fn): calls it with an object on the C stack
int holding(lua_State *L)
{
    Error held("held");
    lua_call(L, 0, 0);
    return 0;
}

// state() -> live objects, uncaught exceptions, whether one is being handled
int state(lua_State *L)
{
    lua_pushinteger(L, live_count);
    lua_pushinteger(L, std::uncaught_exceptions());
    lua_pushboolean(L, std::current_exception() != nullptr);
    return 3;
}

int escape(lua_State *)
{
    throw Error("escaped");
}

} // namespace

extern "C" int luaopen_exceptions(lua_State *L)
{
    const luaL_Reg functions[] = {
        {"in_catch", in_catch}, {"in_unwinding", in_unwinding},
        {"holding", holding},   {"state", state},
        {"escape", escape},     {nullptr, nullptr},
    };
    luaL_newlib(L, functions);
    return 1;
}

#ifdef AS_HOST
int main(int, char **argv)
{
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaopen_exceptions(L);
    lua_setglobal(L, "exceptions");
    int has_failed = luaL_dostring(L, argv[1]);
    if (has_failed)
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return has_failed;
}
#endif
