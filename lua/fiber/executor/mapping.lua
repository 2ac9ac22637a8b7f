-- `map` and `imap`: one function over many items.
local Batch = require('fiber.executor.batch')
local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local fiber = require('fiber')
local jobs = require('fiber.executor.job')
local lowlevel = require('fiber.lowlevel')
local vm = require('fiber.base.vm')

local mapping = {}

-- How far `map` runs ahead of the workers. This bounds its memory, however long the list is.
local MAP_LEAD = 1024

-- The default window of `imap` on an executor with no `size`.
local UNSIZED_WINDOW, WIDEST_WINDOW = 64, 1000000000

local IS_CHANNEL = {['fiber.channel'] = true, ['fiber.shared_channel'] = true}

---@param call string
---@param executor fiber.Executor
---@return any[]
function mapping.map(call, executor, list, fn)
    check.list(call, 'list', list)
    local batch, window = Batch.new(call, executor, fn), executor._size + MAP_LEAD

    local function wait_until_at_most(most)
        batch:until_true(function() return batch.unsettled_count <= most end):await()
    end

    batch:guard(function()
        for position = 1, #list do
            jobs.hasten(batch:add(list[position]))
            if batch.unsettled_count >= window then
                wait_until_at_most(window - MAP_LEAD / 2)
            end
            batch:raise_failure()
        end
        wait_until_at_most(0)
    end)
    batch:raise_failure()
    return batch.results
end

---Items are taken by the caller's own fiber, so none is taken once the loop is left.
---@param call string
---@param executor fiber.Executor
---@return fun(): integer?, any
---@return nil, nil
---@return table closer For the `for` of Lua 5.4.
function mapping.imap(call, executor, source, fn, options)
    local class = type(source) == 'userdata' and getmetatable(source)
    local channel = type(class) == 'table' and IS_CHANNEL[class.__name] and source
    if not channel and type(source) ~= 'function' then
        check.fail(call, 'source', 'a channel or an iterator function', source)
    end
    local batch = Batch.new(call, executor, fn)
    local window = check.options(call, options, {window = true}).window
    window = window ~= nil and check.count(call, 'window', window, 1, WIDEST_WINDOW)
        or executor._size < math.huge and 2 * executor._size or UNSIZED_WINDOW
    local given, has_more = 0, true
    batch.feeding = not channel and lowlevel.cancel_scope() or nil

    local function has_room()
        return has_more and batch.added - given < window and not batch.failure
    end

    local function has_result()
        return batch.added > given and not batch.unsettled[given + 1]
    end

    local function take(has_item, item)
        has_more = has_item
        return has_item and batch:add(item)
    end

    local function take_ready_items()
        while has_room() do
            if not channel then
                local has_returned, item = batch.feeding:run(source)
                take(has_returned and item ~= nil and not batch.failure, item)
            else
                local has_item, item = channel:recv(0)
                if not has_item and item == 'timeout' then
                    return
                end
                take(has_item, item)
            end
        end
    end

    local function advance()
        take_ready_items()
        while not has_result() and (batch.added > given or has_room()) do
            if batch.added > given then
                jobs.hasten(batch.unsettled[given + 1])
            end
            local index, has_item, item = fiber.select(
                {{await = batch:until_true(has_result)}, has_room() and {get = channel} or nil})
            if index == 2 then
                take(has_item, item)
            end
            take_ready_items()
        end
    end

    local function cancel_tasks()
        jobs.cancel_all(batch.unsettled)
    end

    -- LuaJIT's `for` closes nothing. Only the iterator holds this, so they are collected together.
    local loop = {vm.on_collect(cancel_tasks)}

    local function next_result()
        if loop.is_advancing and not batch.failure then
            errors.misuse('%s: the iterator is already waiting for its next result', call)
        end
        loop.is_advancing = true
        batch:guard(advance)
        loop.is_advancing = false
        if not has_result() or given + 1 >= batch.first_missing then
            return batch:raise_failure()
        end
        given = given + 1
        local result = batch.results[given]
        batch.results[given] = nil
        return given, result
    end

    return next_result, nil, nil, setmetatable({}, {__close = cancel_tasks})
end

return mapping
