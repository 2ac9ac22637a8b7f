-- In a directory of its own, so that a bare `luarocks make` finds only the core's rockspec.
rockspec_format = '3.0'
package = 'fiber-ev-tls'
version = 'scm-1'

-- `luarocks make` builds the checkout. To install or pack from a repository, put its URL here.
source = {url = 'git+file:///path/to/fiber'}

description = {
    summary = 'TLS streams for fiber-ev, on OpenSSL 3',
    detailed = 'The module is called fiber.tls.',
    license = 'MIT',
}

supported_platforms = {'linux'}

dependencies = {'fiber-ev == scm'}

external_dependencies = {OPENSSL = {header = 'openssl/core.h', library = 'ssl'}}

build = {
    type = 'make',
    build_target = 'check-vm',
    build_variables = {CFLAGS = '$(CFLAGS)', LUA_INCDIR = '$(LUA_INCDIR)'},
    install_target = 'install-module',
    install_variables = {
        MODULE = 'openssl',
        CFLAGS = '$(CFLAGS) -g',
        CPPFLAGS = '-I$(OPENSSL_INCDIR)',
        LDFLAGS = '-L$(OPENSSL_LIBDIR)',
        LUA_INCDIR = '$(LUA_INCDIR)',
        LIBDIR = '$(LIBDIR)',
        LUADIR = '$(LUADIR)',
    },
    copy_directories = {},
}
