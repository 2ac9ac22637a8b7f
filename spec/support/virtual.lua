-- Makes a test that runs on the virtual clock. It fails for all that `tidy` does.
local test = require('fiber.test')

return function(fn)
    return function() test.run(fn) end
end
