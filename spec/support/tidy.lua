-- Makes a test that also fails if it leaves a fiber behind, or if an error reaches on_error.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')

return function(test)
    return function()
        local reports = helpers.reported_by(function()
            local before = fiber.info({backtrace = false})
            test()
            for id in pairs(fiber.info({backtrace = false})) do
                assert(before[id], 'a fiber is left behind:\n' .. fiber.dump())
            end
        end)
        if reports[1] then
            error(('on_error got: %s\n%s'):format(reports[1].error, reports[1].traceback), 0)
        end
    end
end
