-- fiber.ticker
local check = require('fiber.base.check')
local core = require('fiber.core')
local lowlevel = require('fiber.lowlevel')

local SHORTEST, LONGEST = 1e-6, 1e9

local WEAK = {__mode = 'v'}

---@param weak fiber.Channel[]
local function is_open(weak)
    local ticks = weak[1]
    return ticks ~= nil and not ticks:is_closed()
end

---The channel is a rendezvous, so while a tick waits to be taken no timer runs. One that did would
---pass for something that can wake the other fibers, and keep the script from ending.
---@param weak fiber.Channel[] Has the channel for as long as the user does.
local function tick(weak, start, period)
    local count = 1
    while is_open(weak) do
        local time = start + count * period
        -- Nobody else puts, so this get is a pause that `close` ends.
        core.wait_weakly(weak, nil, math.max(time - core.now(), 0))
        core.wait_weakly(weak, time)
        -- Rounding can put this one short of `count`; the end of a test, far short of it.
        local passed = math.floor((core.now() - start) / period)
        count = (passed == count - 1 and count or passed) + 1
    end
end

---@param weak fiber.Channel[]
local function close(weak)
    local ticks = weak[1]
    return ticks and ticks:close()
end

---A channel that gets the time of each tick, as fiber.now() counts. `close` stops it.
---@param seconds number
---@return fiber.Channel
return function(seconds)
    local period = check.to_number(seconds) or 0
    if period < SHORTEST or period > LONGEST then
        check.fail('fiber.ticker', 'seconds', 'a number from 1e-6 to 1e9', seconds)
    end
    local ticks = core.self_closing_channel()
    local weak = setmetatable({ticks}, WEAK)
    lowlevel.name_waits(ticks, 'ticker')
    local ticker = core.new(lowlevel.finally, close, weak, tick, weak, core.now(), period)
    ticker:set_daemon(true)
    ticker:name('ticker')
    return ticks
end
