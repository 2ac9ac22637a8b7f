-- What a task calls: a function or the name of one, and its way to another Lua state.
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local thread = require('fiber.executor.native')

---@alias fiber.Task function|string A function, or 'module.function'.

local code = {}

local NAME = '^([^%s%c]+)%.([^%s%c.]+)$'
local BYTECODE_MARK = 27
local MOST_LOADED = 256

---@param call string
---@param name string Of the argument.
---@param task any
---@return fiber.Task task
function code.check(call, name, task)
    if type(task) ~= 'function' and not (type(task) == 'string' and task:find(NAME)) then
        check.fail(call, name, "a function or a name such as 'module.function'", task)
    end
    return task
end

---Loads the module if `task` is a name.
---@param task fiber.Task
---@return function
function code.resolve(task)
    if type(task) == 'function' then
        return task
    end
    local module_name, name = task:match(NAME)
    local module = require(module_name)
    local fn = type(module) == 'table' and module[name] or nil
    if type(fn) ~= 'function' then
        errors.misuse("executor: module '%s' has no function '%s'", module_name, name)
    end
    return fn --[[@as function]]
end

local function look_up(environment, name)
    return environment[name]
end

---A thread gives a function its own globals. That is no change only for an environment that passes
---all that the function may name on to the globals, as those of test runners and strict modules do.
local function is_transparent(environment, globals, bytecode)
    if type(environment) ~= 'table' or getmetatable(environment) == nil then
        return false
    end
    for _, names in ipairs({environment, globals}) do
        for name in next, names do
            if type(name) == 'string' and bytecode:find(name, 1, true) then
                local own = rawget(environment, name)
                local is_found, value = pcall(look_up, environment, name)
                if not is_found or value == nil or own ~= nil and own ~= rawget(globals, name) then
                    return false
                end
            end
        end
    end
    return true
end

local dumps = setmetatable({}, {__mode = 'k'})

---A string from which code.load makes the function again in any Lua state.
---@param call string
---@param name string Of the argument.
---@param task any
---@return string
function code.dump(call, name, task)
    local dump = dumps[task]
    if dump then
        return dump
    end
    code.check(call, name, task)
    if type(task) == 'string' then
        return task
    end
    local bytecode, upvalue, environment, globals = thread.dump(task)
    if upvalue then
        errors.misuse("%s: %s uses the upvalue '%s', which another thread cannot see; "
            .. 'pass it as an argument, or require it inside the function', call, name, upvalue)
    elseif not bytecode then
        errors.misuse("%s: %s is a C function, which cannot be copied to another thread; "
            .. "give its name instead, as in 'os.time'", call, name)
    elseif environment ~= globals and not is_transparent(environment, globals, bytecode) then
        errors.misuse('%s: %s has an environment of its own, which another thread cannot see',
            call, name)
    end
    dumps[task] = bytecode
    return dumps[task]
end

-- Not a weak table: with each function, LuaJIT would lose the machine code that it has made.
local loaded, loaded_count = {}, 0

---@param dump string
---@return function
function code.load(dump)
    local fn = loaded[dump]
    if fn then
        return fn
    elseif dump:byte() ~= BYTECODE_MARK then
        return code.resolve(dump)
    elseif loaded_count == MOST_LOADED then
        loaded, loaded_count = {}, 0
    end
    fn = thread.load(dump)
    loaded[dump], loaded_count = fn, loaded_count + 1
    return fn
end

---@param dump string
---@return string
function code.name_of(dump)
    return dump:byte() == BYTECODE_MARK and select(2, thread.load(dump)) or dump
end

return code
