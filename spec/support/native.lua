-- Compiles the C files that specs need, for the VM under test. Such specs are tagged #native.
local process = require('spec.support.process')

local native = {}

-- For a Lua other than Debian's, the variables name a compiler that finds its headers, and its
-- library.
native.include = '-I/usr/include/' .. (process.is_luajit and 'luajit-2.1' or 'lua5.4')
native.link_vm = os.getenv('SPEC_LINK_VM') or process.is_luajit and '-lluajit-5.1' or '-llua5.4'
local COMPILER = os.getenv('SPEC_CC') or 'cc ' .. native.include

local directory, built = ('%s/%s/spec'):format(process.build, process.vm), {}

-- Returns the path of the output.
function native.compile(source, output, flags)
    local path = directory .. '/' .. output
    if not built[path] then
        -- Another run of the specs may be using the file, so it is replaced in one step.
        local result = process.shell(('mkdir -p %s && unset LD_PRELOAD && out=%s && '
            .. '%s %s -D_GNU_SOURCE -g -o "$out.$$" %s %s && mv "$out.$$" "$out"')
            :format(process.quote(directory), process.quote(path), COMPILER,
                source:find('%.cpp$') and '' or '-std=c11', source, flags))
        assert(result.status == 0, result.stderr)
        built[path] = true
    end
    return path
end

-- Builds spec/support/NAME.c as a shared object.
function native.library(name)
    return native.compile('spec/support/' .. name .. '.c', name .. '.so',
        '-shared -fPIC -pthread -Isrc')
end

-- A line of Lua that opens that library as the local NAME.
function native.require(name)
    return ('local %s = assert(package.loadlib(%q, "luaopen_%s"))() ')
        :format(name, native.library(name), name)
end

-- Shell words that preload it into a command.
function native.preload(name)
    return ('LD_PRELOAD=%s:"$LD_PRELOAD"'):format(process.quote(native.library(name)))
end

return native
