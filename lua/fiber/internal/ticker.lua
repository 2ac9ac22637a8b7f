-- fiber.ticker
local check = require('fiber.internal.check')
local fiber = require('fiber.internal.basics')
local lowlevel = require('fiber.lowlevel')

local SHORTEST, LONGEST = 1e-6, 1e9

-- The channel is a rendezvous, so while a tick waits to be taken no timer runs. One that did would
-- pass for something that can wake the other fibers, and keep the script from ending.
local function tick(ticks, start, period)
    local count = 1
    while not ticks:is_closed() do
        local time = start + count * period
        -- Nobody else puts, so this is a pause that `close` ends.
        if not ticks:recv(math.max(time - fiber.now(), 0)) then
            ticks:put(time)
            -- Rounding can put this one short of `count`; the end of a test, far short of it.
            local passed = math.floor((fiber.now() - start) / period)
            count = (passed == count - 1 and count or passed) + 1
        end
    end
end

local function run(ticks, ...)
    local ok, err, traceback = lowlevel.try(tick, ticks, ...)
    ticks:close()
    if not ok then
        lowlevel.rethrow(err, traceback)
    end
end

---A channel that gets the time of each tick, as fiber.now() counts. `close` stops it.
---@param seconds number
---@return fiber.Channel
return function(seconds)
    local period = check.to_number(seconds) or 0
    if period < SHORTEST or period > LONGEST then
        check.fail('fiber.ticker', 'seconds', 'a number from 1e-6 to 1e9', seconds)
    end
    local ticks = fiber.channel()
    lowlevel.name_waits(ticks, 'ticker')
    local ticker = fiber.new(run, ticks, fiber.now(), period)
    ticker:set_daemon(true)
    ticker:name('ticker')
    return ticks
end
