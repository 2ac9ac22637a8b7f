-- Loading this project's modules: each once for a Lua state, and the rarer ones on first use.

local modules = {
    ---From the metatable of values that may cross between threads to its module's name, and back.
    ---@type table<any, any>
    homes = {},
}

local package, globals, first_path, first_require = package, _G, package.path, require
local loaded, preload = package.loaded, package.preload

local IS_LOADED = {table = true, ['function'] = true, boolean = true}

---By name.
local kept = {
    -- It is loaded for what it does to the globals, which a test runner undoes.
    ['fiber.tarantool'] = true,
}

modules.kept = kept

local function keep(name, value)
    if not kept[name] then
        preload[name] = function() return value end
        kept[name] = value
    end
end

---Ends a public module. Test runners and reloaders clear `package.loaded` while fibers, classes
---and pools live on, so from now on `require` finds this module and its parts as they are.
---@generic T
---@param name string
---@param module T
---@return T
function modules.publish(name, module)
    for other, value in pairs(loaded) do
        -- LuaJIT has a mark there for a module that is still loading.
        if type(other) == 'string' and other:find('^fiber%.') and IS_LOADED[type(value)] then
            keep(other, value)
        end
    end
    keep(name, module)
    return module
end

---The script may have replaced the search path by now, or have taken `require` away.
local function require_as_at_first(name)
    local path, require = package.path, rawget(globals, 'require')
    package.path = first_path
    rawset(globals, 'require', first_require)
    local ok, result = pcall(first_require, name)
    package.path = path
    rawset(globals, 'require', require)
    -- After a failure, as for want of memory, LuaJIT would refuse the module for good.
    for other, value in next, loaded do
        if not (ok or IS_LOADED[type(value)]) and other:find('fiber.', 1, true) == 1 then
            loaded[other] = nil
        end
    end
    return ok and result or error(result, 0)
end

---@param name string
---@return any
function modules.load(name)
    return modules.publish(name, require_as_at_first(name))
end

---@param name string The module that makes this metatable, in each thread.
---@param metatable table
function modules.let_cross(name, metatable)
    modules.homes[metatable], modules.homes[name] = name, metatable
    return metatable
end

---@type fun()[]
local pending = {}

---Sets `target[key]` to a function of a module, which is loaded when that is first called.
---@param target table
---@param key string
---@param name string
---@param field? string None if the module is the function.
function modules.lazily(target, key, name, field)
    local fn, stand_in
    local function load()
        local module = modules.load(name)
        fn = field and module[field] or module
        if target[key] == stand_in then
            target[key] = fn
        end
        return fn
    end
    function stand_in(...)
        return (fn or load())(...)
    end
    target[key], pending[#pending + 1] = stand_in, load
end

function modules.load_all()
    for _, load in ipairs(pending) do
        load()
    end
end

return modules
