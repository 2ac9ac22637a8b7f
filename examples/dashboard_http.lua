-- Asks three HTTP services at once, under one deadline, and renders whatever came in time.
-- The services run in this process. The one for billing is down: it accepts and never answers.
--
--     lua dashboard_http.lua [SECONDS]
local fiber = require('fiber')
local http = require('fiber.http')
local socket = require('fiber.socket')

local deadline = tonumber(arg[1] or 1) or error('usage: dashboard_http.lua [SECONDS]', 0)

local function answer_with(text)
    return function(connection)
        connection:read('\r\n\r\n')
        fiber.sleep(0.05)
        connection:write(('HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s'):format(#text, text))
    end
end

local function never_answer(connection)
    repeat
        local data = connection:read(4096)
    until not data or data == ''
end

local PANELS = {
    {name = 'orders', handler = answer_with('17 open')},
    {name = 'billing', handler = never_answer},
    {name = 'stock', handler = answer_with('4,210 items')},
}

local function fetch(client, url)
    local response, err = client:get(url)
    if not response then
        error(err)
    elseif response.status ~= 200 then
        error('status ' .. response.status, 0)
    end
    return response.body
end

fiber.run(fiber.scope, function(scope)
    local client = http.new({no_proxy = '127.0.0.1'})
    scope:defer(function() client:close() end)

    local tasks = {}
    for _, panel in ipairs(PANELS) do
        local server = assert(socket.tcp_server('127.0.0.1', 0, panel.handler))
        scope:defer(function() server:close() end)
        local url = ('http://127.0.0.1:%d/summary'):format(server:name().port)
        tasks[panel.name] = function() return fetch(client, url) end
    end

    local results, errors = fiber.gather(tasks, {timeout = deadline})

    for _, panel in ipairs(PANELS) do
        local text = results[panel.name] or 'unavailable (' .. errors[panel.name] .. ')'
        print(('%-8s %s'):format(panel.name, text))
    end
end)
