-- In a directory of its own, so that a bare `luarocks make` finds only the core's rockspec.
rockspec_format = '3.0'
package = 'fiber-ev-http'
version = 'scm-1'

-- `luarocks make` builds the checkout. To install or pack from a repository, put its URL here.
source = {url = 'git+file:///path/to/fiber'}

description = {
    summary = 'An HTTP client for fiber-ev, on libcurl',
    detailed = 'The module is called fiber.http.',
    license = 'MIT',
}

supported_platforms = {'linux'}

dependencies = {'fiber-ev == scm'}

-- LuaRocks does not find headers in the multiarch directory, so the Makefile looks for that.
external_dependencies = {
    CURL = {library = 'curl'},
    OPENSSL = {header = 'openssl/ssl.h', library = 'ssl'},
    ZLIB = {header = 'zlib.h', library = 'z'},
}

build = {
    type = 'make',
    build_target = 'check-vm',
    build_variables = {CFLAGS = '$(CFLAGS)', LUA_INCDIR = '$(LUA_INCDIR)'},
    install_target = 'install-module',
    install_variables = {
        MODULE = 'curl',
        CFLAGS = '$(CFLAGS) -g',
        CPPFLAGS = '-I$(CURL_INCDIR)',
        LDFLAGS = '-L$(CURL_LIBDIR)',
        LUA_INCDIR = '$(LUA_INCDIR)',
        LIBDIR = '$(LIBDIR)',
        LUADIR = '$(LUADIR)',
    },
    copy_directories = {},
}
