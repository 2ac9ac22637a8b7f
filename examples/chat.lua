-- A chat server. A client's first line is its name, and the others go to everyone else.
-- usage: lua5.4 chat.lua [PORT]    then, in other terminals: nc 127.0.0.1 PORT
local fiber = require('fiber')

local DEFAULT_PORT = 7000
local LONGEST_LINE = 4096
-- A client that has this many messages waiting, and takes none for that long, is dropped.
local BACKLOG, PATIENCE_SECONDS = 256, 1

-- Each member's outbox, with its connection.
local members = {}

local function broadcast(sender, message)
    -- Members can join while `put` waits, which `pairs` does not allow.
    local receivers = {}
    for outbox in pairs(members) do
        receivers[#receivers + 1] = outbox ~= sender and outbox or nil
    end
    for _, outbox in ipairs(receivers) do
        if not outbox:put(message .. '\n', PATIENCE_SECONDS) and members[outbox] then
            outbox:close()
            members[outbox]:close()
        end
    end
end

-- Each client has a writer of its own, so nobody waits for a slow one until its outbox is full.
local function deliver(outbox, connection)
    -- Ends early if the client has gone, or has been dropped.
    pcall(function()
        for _, message in outbox:each() do
            assert(connection:write(message))
        end
    end)
    outbox:close()
end

local function serve(connection)
    connection:set_limit(LONGEST_LINE)
    connection:write('What is your name?\n')
    local outbox, name = fiber.channel(BACKLOG), nil
    local writer = fiber.async(deliver, outbox, connection)
    -- A reset or an overlong line is raised, and ends the visit as a goodbye would.
    pcall(function()
        for received in connection:lines() do
            -- Control characters could take over the others' terminals.
            local line = received:gsub('%c', ' ')
            if name then
                broadcast(outbox, name .. ': ' .. line)
            elseif line:find('%S') then
                name, members[outbox] = line, connection
                outbox:put('Welcome, ' .. name .. '.\n')
                broadcast(outbox, '* ' .. name .. ' has joined')
            end
        end
    end)
    members[outbox] = nil
    outbox:close()
    if name then
        broadcast(outbox, '* ' .. name .. ' has left')
    end
    -- The connection closes on return, and the client may still be listening.
    writer:await(PATIENCE_SECONDS)
end

local function main()
    local signals = assert(fiber.signal('SIGINT', 'SIGTERM'))
    local server, err = fiber.socket.tcp_server('127.0.0.1', arg[1] or DEFAULT_PORT, serve)
    if not server then
        io.stderr:write('chat: ', tostring(err), '\n')
        os.exit(1)
    end
    fiber.io.stdout:write('listening on ' .. tostring(server:name()) .. '\n')
    signals:get()
    server:close()
    for _, connection in pairs(members) do
        pcall(connection.write, connection, '* the server is stopping\n', 0)
    end
    os.exit(0)
end

fiber.run(main)
