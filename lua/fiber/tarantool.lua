-- Makes Tarantool's names work, so that `lua -l fiber.tarantool app.lua` runs its scripts.
local fiber = require('fiber')
local settings = require('fiber.base.settings')

local MODULES = {
    clock = 'fiber.tarantool.clock',
    compat = 'fiber.tarantool.compat',
    errno = 'fiber.tarantool.errno',
    fio = 'fiber.fio',
    ['http.client'] = 'fiber.tarantool.http_client',
    json = 'fiber.tarantool.json',
    log = 'fiber.tarantool.log',
    socket = 'fiber.tarantool.socket',
    uri = 'fiber.tarantool.uri',
}

for name, module in pairs(MODULES) do
    package.preload[name] = function()
        return (require(module))
    end
end

-- Tarantool's modules are built in, so its scripts feel free to replace the search paths. Ours and
-- lua-cjson are then still found where they were.
local path, cpath, search = package.path, package.cpath, rawget(package, 'searchpath')
table.insert(rawget(package, 'searchers') or rawget(package, 'loaders'), function(name)
    if name ~= 'cjson' and not name:find('^fiber%.') then
        return nil
    end
    local script, library = search(name, path), search(name, cpath)
    if script then
        return assert(loadfile(script))
    end
    return library and assert(package.loadlib(library, 'luaopen_' .. name:gsub('%.', '_')))
end)

-- In Tarantool a fiber's error is logged, and the exit status stays 0.
if fiber.configure().on_error == settings.report_error then
    fiber.configure({on_error = settings.print_error})
end

---What the program has defined already stays.
local function extend(target, additions)
    for name, value in pairs(additions) do
        if rawget(target, name) == nil then
            rawset(target, name, value)
        end
    end
end

extend(string, require('fiber.tarantool.string'))
extend(table, require('fiber.tarantool.table'))
extend(_G, {
    box = {NULL = require('fiber.tarantool.cdata').NULL},
    tonumber64 = require('fiber.tarantool.cdata').tonumber64,
    -- Libraries choose their calls by it, so it is the version whose API this is.
    _TARANTOOL = '3.0.0-0-fiber',
})

return fiber
