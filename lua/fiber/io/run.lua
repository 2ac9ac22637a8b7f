-- fiber.io.run
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local lowlevel = require('fiber.lowlevel')
local process = require('fiber.io.process')

local CALL = 'fiber.io.run'
local DEFAULT_MAX_OUTPUT = 2 ^ 30
local OUTPUTS = {'stdout', 'stderr'}

local OPTIONS = {input = true, timeout = true, max_output = true}
for name in pairs(process.OPTIONS) do
    OPTIONS[name] = true
end

---@class fiber.RunOptions: fiber.SpawnOptions
---@field input? string
---@field timeout? number
---@field max_output? integer The most bytes that stdout may give, and stderr too.

---@class fiber.RunResult
---@field code integer 128 plus the signal's number, if one killed it.
---@field signal? string
---@field stdout? string Nil unless it was a pipe, like stderr.
---@field stderr? string

local function feed(stdin, input)
    -- A child need not read all of it.
    stdin:write(input)
    stdin:close()
end

local function collect(job, name, group)
    -- As a float, or the largest integer would wrap around.
    local text, err = job.child[name]:read(job.max_output + 1.0)
    if text and #text > job.max_output then
        err = errors.new('OutputTooLong', '%s: %s is longer than max_output, %d bytes',
            CALL, name, job.max_output)
    end
    job.result[name], job.failure = text, job.failure or err
    if err then
        group:cancel()
    end
end

local function collect_all(scope, job)
    for _, name in ipairs(OUTPUTS) do
        if job.child[name] then
            scope:spawn(collect, job, name, scope)
        end
    end
    local code, detail = job.child:wait()
    job.result.code, job.result.signal = code, code and detail
    job.failure = job.failure or not code and detail or nil
end

local function communicate(scope, job)
    local writer = job.child.stdin and scope:spawn(feed, job.child.stdin, job.input)
    -- One of the child's own children may have stdin. While that has an output open too, it may be
    -- reading; after that, it may never read.
    fiber.scope(collect_all, job)
    if writer then
        writer:cancel()
    end
end

---What has come, without waiting for more.
local function take_rest(stream, most)
    local pieces, size = {}, 0
    while size < most do
        local piece = stream:sysread(math.min(most - size, 2 ^ 20))
        if not piece or piece == '' then
            break
        end
        pieces[#pieces + 1], size = piece, size + #piece
    end
    return table.concat(pieces)
end

---Ends the child, and notes its output in the error, as that often tells why it hung.
local function give_up(job, err)
    process.terminate(job.child)
    for _, name in ipairs(OUTPUTS) do
        if job.child[name] and errors.is_error(err) then
            err[name] = job.result[name] or take_rest(job.child[name], job.max_output)
        end
    end
end

local function read_spawn_options(options)
    local copy = {group = true, stdin = options.input and 'pipe' or 'null', stderr = 'pipe'}
    for name, value in pairs(options) do
        copy[name] = value
    end
    if options.input ~= nil then
        check.type(CALL, 'input', options.input, 'string')
        if tostring(copy.stdin):lower() ~= 'pipe' then
            errors.misuse('%s: give input or stdin, not both', CALL)
        end
    end
    return copy
end

---Runs a program to its end, and returns all that it printed. If the call fails or is cancelled, it
---first ends the child's process group.
---@param argv (string|number)[]
---@param options? fiber.RunOptions
---@return fiber.RunResult? result Whatever the exit code.
---@return fiber.Error? err
return function(argv, options)
    options = check.options(CALL, options, OPTIONS)
    local timeout = check.timeout(CALL, 'timeout', options.timeout)
    local job = {
        input = options.input or '',
        max_output = check.count(CALL, 'max_output', options.max_output or DEFAULT_MAX_OUTPUT, 0),
        result = {},
    }
    local spawn_options = read_spawn_options(options)
    fiber.testcancel()
    local child, err = process.start(CALL, argv, spawn_options)
    if not child then
        return nil, err
    end
    job.child = child
    local ok, is_in_time, detail =
        lowlevel.try(fiber.with_timeout, timeout, fiber.scope, communicate, job)
    err = not ok and is_in_time or job.failure or not is_in_time and detail
    if err then
        fiber.shield(give_up, job, err)
    end
    -- Not child:close(), which would end what the child has left running on purpose.
    process.close_pipes(child)
    if not ok then
        lowlevel.rethrow(err, detail)
    elseif err then
        return nil, err
    end
    return job.result
end
