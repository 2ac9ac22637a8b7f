-- The script for libuv_host.c. Type a line such as `1.5 tea`, and it comes back after that many
-- seconds.
local fiber = require('fiber')

local lines, unfinished = fiber.channel(1000), ''

local function remind(seconds, text)
    fiber.sleep(seconds)
    print('reminder: ' .. text)
end

fiber.create(function()
    for _, line in lines:each() do
        local seconds, text = line:match('^%s*(%S+)%s+(.-)%s*$')
        if tonumber(seconds or '') then
            fiber.create(remind, tonumber(seconds), text)
        elseif line:find('%S') then
            print('expected SECONDS TEXT, got: ' .. line)
        end
    end
end)

-- The host calls this with each piece of its input, and with nil at the end.
return function(piece)
    unfinished = (unfinished .. (piece or '\n')):gsub('([^\n]*)\n', function(line)
        lines:put(line)
        return ''
    end)
    if not piece then
        lines:close()
    end
end
