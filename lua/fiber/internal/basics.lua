-- The part of require('fiber') that the rest of that module is written on: the same public calls,
-- for the files that it loads and that therefore cannot require it.
local core = require('fiber.core')

return {
    self = core.self,
    new = core.new,
    now = core.now,
    channel = core.channel,
    testcancel = core.testcancel,
    with_timeout = core.with_timeout,
    shield = core.shield,
    sleep = core.sleep,
    time_left = core.time_left,
    wait_fd = core.wait_fd,
    async = require('fiber.internal.future').async,
}
