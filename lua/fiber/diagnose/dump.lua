-- fiber.dump
local activity = require('fiber.executor.activity')
local check = require('fiber.base.check')
local core = require('fiber.core')
local modules = require('fiber.base.modules')
local report = require('fiber.base.report')
local waits = require('fiber.diagnose.waits')

local dump = {}

-- A signal's dump is grouped above this many fibers.
local MANY_FIBERS = 50
local MOST_IDS_SHOWN = 5

---What a frame of this project's own is working on, by its function's first two arguments.
---@param frame fiber.core.Frame
---@return string?
local function describe_work(frame)
    local fan_out, exchange = modules.kept['fiber.compose.fan_out'], frame.first
    if fan_out and frame.func == fan_out.run_task then
        return 'as ' .. fan_out.describe_task(frame.first, frame.second)
    elseif type(exchange) == 'table' and rawget(exchange, 'transfer')
        and frame.func == exchange.await then
        -- A password or a query may be a secret, and dumps end up in logs.
        local url = exchange.request.url:gsub('[?#].*', ''):gsub('^([^/]*/?/?)[^/]*@',
            function(start) return start:match('^.*//') or '' end)
        return ('for %s %s'):format(exchange.request.method, url)
    end
    return nil
end

---@class fiber.DumpEntry
---@field f fiber.Fiber
---@field role string
---@field state string
---@field waited? number
---@field details string
---@field timeout? number
---@field blockers? fiber.Holders
---@field traceback string

local function describe_address(address)
    if address.family == 'AF_UNIX' then
        return address.port ~= '' and address.port or 'a Unix socket'
    end
    return (address.host:find(':') and '[%s]:%d' or '%s:%d'):format(address.host, address.port)
end

---@param descriptor fiber.core.Awaited
local function describe_descriptor(descriptor)
    local address = descriptor.peer or descriptor.own
    return ('on fd %d%s'):format(descriptor.fd, not address and ''
        or (descriptor.peer and ' (peer %s)' or ' (at %s)'):format(describe_address(address)))
end

local function label(id)
    local f = core.find(id)
    return f and report.label(f) or ('fiber %d'):format(id)
end

---@param holders fiber.Holders
local function describe_holders(holders)
    local labels = {}
    for position = 1, math.min(#holders, MOST_IDS_SHOWN) do
        local f = core.find(holders[position])
        labels[position] = label(holders[position])
            .. (f and core.inspection.facts(f) and '' or ' (ended)')
    end
    return 'held by ' .. table.concat(labels, ' and ')
        .. (#holders > #labels and (' and %d more'):format(#holders - #labels) or '')
end

---@param f fiber.Fiber
---@param awaited fiber.core.Awaited
---@param find_holders function
---@param is_polling boolean
---@return fiber.DumpEntry
local function read_entry(f, awaited, find_holders, is_polling)
    local facts = core.inspection.facts(f)
    if not facts then
        return {f = f, role = '', state = 'finished, not joined', details = '', traceback = ''}
    end
    local frames, wait = report.list_frames(f, is_polling), facts.waits_for or ''
    local details, lines, holders = {''}, {}, find_holders(wait, frames)
    holders = holders and holders[1] and holders
    details[2] = awaited.fd and describe_descriptor(awaited)
        or awaited.fiber and ('on fiber %d'):format(awaited.fiber)
        or holders and describe_holders(holders)
    for _, frame in ipairs(frames) do
        details[#details + 1] = describe_work(frame)
        lines[#lines + 1] = report.is_users(frame) and '\n\t' .. report.describe_frame(frame) or nil
    end
    details[#details + 1] = facts.starter_id and 'started by ' .. label(facts.starter_id)
    details[#details + 1] = waits.describe_fullness(wait, frames[1] and frames[1].first)
    return {
        f = f,
        role = (facts.is_daemon and ' (daemon)' or '')
            .. (facts.deadline and (' (deadline in %.3f s)'):format(facts.deadline) or ''),
        state = facts.waits_for and 'waiting in ' .. facts.waits_for
            or f == core.self() and not is_polling and 'running' or 'ready',
        waited = facts.waited,
        details = report.on_one_line(table.concat(details, ', ')),
        timeout = facts.timeout,
        blockers = awaited.fiber and {awaited.fiber} or holders and holders.is_whole and holders
            or nil,
        traceback = table.concat(lines),
    }
end

---@param entry fiber.DumpEntry
local function describe_one(entry)
    return ('%s%s: %s%s%s%s%s'):format(report.label(entry.f), entry.role, entry.state,
        entry.waited and (' for %.3f s'):format(entry.waited) or '', entry.details,
        entry.timeout and (', for at most %.3f s more'):format(entry.timeout) or '',
            entry.traceback)
end

---What all entries have for `read(entry)`, or else ''.
local function common(group, read)
    for _, entry in ipairs(group) do
        if read(entry) ~= read(group[1]) then
            return ''
        end
    end
    return read(group[1])
end

---@param group fiber.DumpEntry[]
local function describe_group(group)
    local first, ids, shortest, longest = group[1], {}, math.huge, 0
    for position, entry in ipairs(group) do
        ids[#ids + 1] = position <= MOST_IDS_SHOWN and ('%d'):format(entry.f:id()) or nil
        shortest = math.min(shortest, entry.waited or 0)
        longest = math.max(longest, entry.waited or 0)
    end
    return ('%d fibers%s (%s%s)%s: %s%s%s%s'):format(#group,
        common(group,
            function(entry) return (" '%s'"):format(report.on_one_line(entry.f:name())) end),
        table.concat(ids, ', '), #group > #ids and ', ...' or '',
        common(group, function(entry) return entry.role end), first.state,
        first.waited and (' for %.3f to %.3f s'):format(shortest, longest) or '',
        common(group, function(entry) return entry.details end), first.traceback)
end

---@param cycle integer[]
local function describe_cycle(cycle)
    local labels = {}
    for position = 1, #cycle do
        labels[position] = label(cycle[position % #cycle + 1])
    end
    return ('deadlock cycle: %s waits for %s'):format(label(cycle[1]),
        table.concat(labels, ', which waits for '))
end

local function describe_all(is_grouped, is_polling)
    local awaited, find_holders = core.diagnose.awaited(), waits.holder_finder()
    local groups, by_key, lines, ids, blockers = {}, {}, {}, {}, {}
    for _, f in ipairs(core.inspection.fibers()) do
        local entry = read_entry(f, awaited[f:id()] or {}, find_holders, is_polling)
        ids[#ids + 1], blockers[f:id()] = f:id(), entry.blockers
        local key = is_grouped and entry.state .. entry.traceback or entry
        if not by_key[key] then
            by_key[key] = {}
            groups[#groups + 1] = by_key[key]
        end
        table.insert(by_key[key], entry)
    end
    for position, group in ipairs(groups) do
        lines[position] = group[2] and describe_group(group) or describe_one(group[1])
    end
    for _, task in ipairs(activity.list_running()) do
        lines[#lines + 1] = ('thread %d of %s: running %s for %.3f s')
            :format(task.thread, task.pool, report.on_one_line(task.name), task.seconds)
    end
    for _, cycle in ipairs(waits.find_cycles(ids, blockers)) do
        lines[#lines + 1] = describe_cycle(cycle)
    end
    return table.concat(lines, '\n')
end

---What each fiber waits for, for how long and where; and what the thread pools are running.
---@param options? {group: boolean?} With `group`, fibers with one traceback are listed once.
---@return string
function dump.describe(options)
    -- It is often a callback, and is then given whatever the caller has.
    local is_options = type(options) == 'table' and getmetatable(options) == nil
    local group = is_options and check.options('fiber.dump', options, {group = true}).group or nil
    if group ~= nil then
        check.type('fiber.dump', 'group', group, 'boolean')
    end
    return describe_all(group, false)
end

---For `dump_signal`.
---@param is_polling boolean If so, no fiber is running.
function dump.print(is_polling)
    core.write_error(describe_all(core.shutdown.count_fibers() > MANY_FIBERS, is_polling) .. '\n')
end

return dump
