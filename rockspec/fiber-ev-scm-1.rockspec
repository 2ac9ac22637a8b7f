rockspec_format = '3.0'
package = 'fiber-ev'
version = 'scm-1'

-- `luarocks make` builds the checkout. To install or pack from a repository, put its URL here.
source = {url = 'git+file:///path/to/fiber'}

description = {
    summary = "Tarantool's fibers and channels for stock Lua 5.4, Lua 5.5 and LuaJIT",
    detailed = [[
        Fibers that can wait anywhere, with channels, conditions, cancellation, select, deadlines,
        scopes, sockets and thread pools. The module is called fiber.
    ]],
    license = 'MIT',
}

supported_platforms = {'linux'}

-- 5.1 stands for LuaJIT.
dependencies = {'lua >= 5.1, < 5.6, ~= 5.2, ~= 5.3'}

external_dependencies = {LIBEV = {header = 'ev.h', library = 'ev'}}

build = {
    type = 'make',
    build_target = 'check-vm',
    build_variables = {CFLAGS = '$(CFLAGS)', LUA_INCDIR = '$(LUA_INCDIR)'},
    install_target = 'install-module',
    install_variables = {
        MODULE = 'core',
        CFLAGS = '$(CFLAGS) -g',
        CPPFLAGS = '-I$(LIBEV_INCDIR)',
        LDFLAGS = '-L$(LIBEV_LIBDIR)',
        LUA_INCDIR = '$(LUA_INCDIR)',
        LIBDIR = '$(LIBDIR)',
        LUADIR = '$(LUADIR)',
    },
    copy_directories = {'docs', 'examples', 'gdb', 'include'},
}
