-- Child processes.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local signal = require('fiber.base.signal')
local stream = require('fiber.io.stream')
local system = require('fiber.io.system')
local vm = require('fiber.base.vm')

local OPTIONS = {
    cwd = true, env = true, add_env = true, group = true,
    stdin = true, stdout = true, stderr = true,
}
local STREAMS = {'stdin', 'stdout', 'stderr'}
local TARGETS = {pipe = 'pipe', inherit = 'inherit', null = 'null'}
local STDERR_TARGETS = {pipe = 'pipe', inherit = 'inherit', null = 'null', stdout = 'stdout'}

-- As a shell reports it.
local SIGNAL_EXIT_BASE = 128
local LAST_SIGNAL = 64
local SECONDS_TO_FINISH = 1
-- No event tells of the end of a process group.
local SECONDS_BETWEEN_LOOKS = 0.005

---@class fiber.SpawnOptions
---@field cwd? string
---@field env? table<string, string|number> The child's whole environment.
---@field add_env? table<string, string|number> Variables to add to the parent's.
---@field group? boolean Start a process group, all of which `kill` and `close` reach.
---@field stdin? 'pipe'|'inherit'|'null'|fiber.Stream
---@field stdout? 'pipe'|'inherit'|'null'|fiber.Stream
---@field stderr? 'pipe'|'inherit'|'null'|'stdout'|fiber.Stream

---@class fiber.Process
---@field pid integer
---@field stdin fiber.Stream Nil unless it is a pipe, like the other two.
---@field stdout fiber.Stream
---@field stderr fiber.Stream
---@field package _child fiber.core.Child
---@field package _input fiber.Stream The child's object looks at it.
local Process = {}

local metatable = {__index = Process, __name = 'fiber.process'}

local function name_of_signal(number)
    for name, known in pairs(native.signal_numbers) do
        if known == number then
            return name
        end
    end
    return 'SIG' .. number
end

---Waits for it to end. Any number of fibers may, any number of times.
---@param timeout? number
---@return integer? code 128 plus the signal's number, if one killed it.
---@return string|fiber.Error|nil signal_or_error
function Process:wait(timeout)
    check.self('process:wait', self, metatable, 'process')
    local how, result = self._child:wait(timeout)
    if how == 'exit' then
        return result --[[@as integer]]
    elseif how == 'signal' then
        return SIGNAL_EXIT_BASE + result, name_of_signal(result)
    end
    return nil, result --[[@as fiber.Error]]
end

---@param name? string|integer 'SIGTERM' by default.
---@return true? ok Nil if it has ended, and so has its group.
---@return fiber.Error? err
function Process:kill(name)
    local call = 'process:kill'
    check.self(call, self, metatable, 'process')
    return self._child:signal(type(name) == 'number'
        and check.count(call, 'signal', name, 0, LAST_SIGNAL)
        or (signal.look_up(call, name or 'SIGTERM')))
end

---Sends SIGTERM to what is left of the child and its group, and SIGKILL a second later.
---@param self fiber.Process
local function terminate(self)
    local deadline = fiber.now() + SECONDS_TO_FINISH
    if self:kill('SIGTERM') and self:wait(SECONDS_TO_FINISH) then
        while self:kill(0) and fiber.now() < deadline do
            lowlevel.pause(SECONDS_BETWEEN_LOOKS)
        end
    end
    if self:kill('SIGKILL') then
        self:wait(SECONDS_TO_FINISH)
    end
end

---@param self fiber.Process
local function close_pipes(self)
    for _, name in ipairs(STREAMS) do
        if self[name] then
            self[name]:close()
        end
    end
end

---@param self fiber.Process
local function close(self)
    local has_finished = select(2, fiber.with_timeout(SECONDS_TO_FINISH, function()
        local _ = self.stdin and self.stdin:close()
        return self:wait() and true
    end)) == true
    terminate(self)
    close_pipes(self)
    return has_finished
end

---Closes its input, and gives it a second to finish. Then ends it, and its group, by signals.
---@return boolean has_finished By itself.
---@return fiber.Error? err
function Process:close()
    check.self('process:close', self, metatable, 'process')
    local has_finished
    if lowlevel.can_wait() then
        has_finished = fiber.shield(close, self)
    else
        has_finished = self:wait(0) ~= nil
        pcall(fiber.new, fiber.shield, close, self)
    end
    if has_finished then
        return true
    end
    return false,
        errors.new('TimedOut', 'process:close: it did not finish, and is ended by a signal')
end

metatable.__close = Process.close

local function read_word(call, name, value)
    return arguments.text(call, name, vm.is_number(value) and vm.number_to_text(value) or value)
end

local function read_argv(call, argv)
    if type(argv) ~= 'table' then
        check.fail(call, 'argv', "a list such as {'ls', '-l'} (there is no shell)", argv)
    end
    -- A nil in the middle must not cut the command short.
    local words, count = {}, 1
    for key in pairs(argv) do
        count = math.max(count, check.count(call, 'a key of argv', key, 1))
    end
    for position = 1, count do
        words[position] = read_word(call, ('argv[%d]'):format(position), argv[position])
    end
    return words
end

---@return string[]? entries Nil for the parent's.
local function read_environment(call, options)
    if options.env == nil and options.add_env == nil then
        return nil
    end
    local variables, entries = {}, {}
    for entry in (options.env and '' or assert(system.now('environment'))):gmatch('%Z+') do
        variables[entry:match('^[^=]*')] = entry
    end
    for _, option in ipairs({'env', 'add_env'}) do
        check.optional(call, option, options[option], 'table')
        for name, value in pairs(options[option] or {}) do
            if not arguments.text(call, 'a name in ' .. option, name):find('^[^=]+$') then
                check.fail(call, 'a name in ' .. option, "text without '='", name)
            end
            variables[name] = name .. '=' .. read_word(call, option .. '.' .. name, value)
        end
    end
    for _, entry in pairs(variables) do
        entries[#entries + 1] = entry
    end
    table.sort(entries)
    return entries
end

local function read_target(call, name, target)
    if rawequal(getmetatable(target), native.stream_metatable) then
        return target
    end
    return arguments.choice(call, name, target or (name == 'stderr' and 'inherit' or 'pipe'),
        name == 'stderr' and STDERR_TARGETS or TARGETS, 'a stream or ')
end

local function start(call, argv, options)
    local targets = {}
    for position, name in ipairs(STREAMS) do
        targets[position] = read_target(call, name, options[name])
    end
    local is_flushed, failure = stream.flush_for_child(targets)
    if not is_flushed then
        return nil, failure
    end
    check.optional(call, 'group', options.group, 'boolean')
    -- Whoever keeps one pipe keeps all: collecting stderr would kill a child that writes to it.
    -- The table has its keys already, so that nothing can fail once the child runs.
    ---@type table
    local self = setmetatable({
        _child = false, _input = false, pid = false, stdin = false, stdout = false, stderr = false,
    }, metatable)
    local child, pid, stdin, stdout, stderr = native.spawn(self, argv,
        read_environment(call, options),
        options.cwd ~= nil and arguments.text(call, 'cwd', options.cwd) or nil,
        options.group, targets[1], targets[2], targets[3])
    if not child then
        local err = pid --[[@as fiber.Error]]
        err.message = 'cannot run ' .. err.message
            .. (options.cwd and ' (in ' .. options.cwd .. ')' or '')
        return nil, err
    end
    self._child, self._input, self.pid = child, stdin, pid
    for position, name in ipairs(STREAMS) do
        self[name] = targets[position] == 'pipe' and select(position, stdin, stdout, stderr) or nil
    end
    return self
end

local process = {OPTIONS = OPTIONS, terminate = terminate, close_pipes = close_pipes}

---@param call string For messages.
---@param argv any
---@param options table Keys that are not in OPTIONS are passed over.
---@return fiber.Process? process
---@return fiber.Error? err
function process.start(call, argv, options)
    return system.with_descriptors(start, call, read_argv(call, argv), options)
end

---Starts a program, found on PATH, without a shell.
---@param argv (string|number)[]
---@param options? fiber.SpawnOptions
---@return fiber.Process? process
---@return fiber.Error? err
function process.spawn(argv, options)
    local call = 'fiber.io.spawn'
    return process.start(call, argv, check.options(call, options, OPTIONS))
end

return process
