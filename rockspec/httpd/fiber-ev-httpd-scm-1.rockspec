-- In a directory of its own, so that a bare `luarocks make` finds only the core's rockspec.
rockspec_format = '3.0'
package = 'fiber-ev-httpd'
version = 'scm-1'

-- `luarocks make` builds the checkout. To install or pack from a repository, put its URL here.
source = {url = 'git+file:///path/to/fiber'}

description = {
    summary = 'An HTTP server and WebSocket for fiber-ev, on llhttp',
    detailed = 'The modules are called fiber.httpd and fiber.websocket.',
    license = 'MIT',
}

supported_platforms = {'linux'}

dependencies = {'fiber-ev == scm'}

-- Some systems have only llhttp's source, so the Makefile looks for that.
external_dependencies = {OPENSSL = {header = 'openssl/rand.h', library = 'crypto'}}

build = {
    type = 'make',
    build_target = 'check-vm',
    build_variables = {CFLAGS = '$(CFLAGS)', LUA_INCDIR = '$(LUA_INCDIR)'},
    install_target = 'install-module',
    install_variables = {
        MODULE = 'llhttp',
        CFLAGS = '$(CFLAGS) -g',
        CPPFLAGS = '-I$(OPENSSL_INCDIR)',
        LDFLAGS = '-L$(OPENSSL_LIBDIR)',
        LUA_INCDIR = '$(LUA_INCDIR)',
        LIBDIR = '$(LIBDIR)',
        LUADIR = '$(LUADIR)',
    },
    copy_directories = {},
}
