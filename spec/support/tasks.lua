-- Tasks for the executors' specs, which name them as 'spec.support.tasks.NAME'.
-- Threads share no Lua values, so the specs order them by gates: files that exist while shut.
local fiber = require('fiber')

local tasks = {}

local MOMENT = 0.002

local function exists(path)
    local file = io.open(path)
    return file ~= nil and file:close()
end

local function append(path, text)
    local file = assert(io.open(path, 'a'))
    file:write(text)
    file:close()
end

function tasks.wait_until(is_true)
    local deadline = fiber.now() + 50
    while not is_true() do
        assert(fiber.now() < deadline, 'the event did not come')
        fiber.sleep(MOMENT)
    end
end

-- A gate's file has a byte for each arrival.
local Gate = {}

function Gate:arrivals()
    local file = assert(io.open(self.path .. '.log'))
    local count = file:seek('end')
    file:close()
    return count
end

function Gate:await_arrivals(count)
    tasks.wait_until(function() return self:arrivals() >= count end)
end

function Gate:open()
    os.remove(self.path)
end

function Gate:remove()
    self:open()
    os.remove(self.path .. '.log')
end

-- It crosses to a thread as one of the library's own values would.
local gate_metatable =
    require('fiber.base.modules').let_cross('spec.support.tasks', {__index = Gate})

function tasks.new_gate()
    local gate = setmetatable({path = os.tmpname()}, gate_metatable)
    append(gate.path .. '.log', '')
    return gate
end

function tasks.arrive(gate)
    append(gate.path .. '.log', '.')
end

-- Waits at the gate as a fiber does.
function tasks.wait_at(gate, result)
    tasks.arrive(gate)
    tasks.wait_until(function() return not exists(gate.path) end)
    return result
end

-- Holds its whole thread at the gate, and cannot be cancelled there.
function tasks.block_at(gate, result)
    tasks.arrive(gate)
    while exists(gate.path) do
        require('socket').sleep(MOMENT)
    end
    return result
end

-- Arrives, calls fiber[how] until it is cancelled, and arrives again.
function tasks.until_cancelled(gate, how, ...)
    tasks.arrive(gate)
    local _, err = pcall(function(...)
        while true do
            fiber[how](...)
        end
    end, ...)
    assert(err.type == 'FiberIsCancelled', err)
    tasks.arrive(gate)
    error(err)
end

-- Queues its successors, and only then waits at the gate.
function tasks.crawl(gate, count)
    if count > 1 then
        fiber.executor.current():submit('spec.support.tasks.crawl', gate, count - 1)
    end
    tasks.wait_at(gate)
end

function tasks.echo(...)
    return ...
end

function tasks.fibonacci(n)
    if n < 2 then
        return n
    end
    local pool = fiber.executor.current()
    local left = pool:submit('spec.support.tasks.fibonacci', n - 1)
    local right = pool:submit('spec.support.tasks.fibonacci', n - 2)
    return select(2, assert(left:await())) + select(2, assert(right:await()))
end

-- The ids of this process's threads, as a set.
function tasks.list_threads()
    local ids = {}
    for name in require('lfs').dir('/proc/self/task') do
        ids[name] = tonumber(name) and true
    end
    return ids
end

function tasks.thread_id()
    local file = assert(io.open('/proc/thread-self/stat'))
    local id = file:read('*a'):match('^%d+')
    file:close()
    return id
end

-- The system lists a thread for a moment after it was joined.
function tasks.await_thread_end(id)
    tasks.wait_until(function() return not tasks.list_threads()[id] end)
end

return tasks
