-- Follows a log, across its rotations, and loads each line into SQLite exactly once. Kill it in any
-- way, and start it again: the position in the log is committed together with the rows before it.
-- Build sqlite.c first, as its first lines say.
--
--     lua load_log.lua LOG DATABASE
local fiber = require('fiber')
local sqlite = require('sqlite')

local unpack = table.unpack or unpack -- luacheck: ignore

if #arg ~= 2 then
    io.stderr:write('usage: load_log.lua LOG DATABASE\n')
    os.exit(2)
end
local path, db = fiber.fio.abspath(arg[1]), assert(sqlite.open(arg[2]))

local function query(...)
    return assert(db:query(...))
end

local function store(entries)
    local lines = {}
    for i, entry in ipairs(entries) do
        lines[i] = entry.line
    end
    query('begin immediate')
    query('insert into lines values (?)' .. (', (?)'):rep(#lines - 1), unpack(lines))
    query('replace into progress values (?, ?)', path, entries[#entries].position)
    query('commit')
end

fiber.main(function(scope, stop)
    query('pragma busy_timeout = 10000')
    query('create table if not exists lines (line text)')
    query('create table if not exists progress (log text primary key, position text)')
    local saved = query('select position from progress where log = ?', path)[1] or {}

    local log = assert(fiber.io.follow(path, {from_start = true, position = saved.position}))
    local next_line = log:lines()
    local entries = scope:source(function()
        local line = next_line()
        return {line = line, position = log:position()}
    end, {stop = stop})

    for _, batch in entries:batches(500, 0.1) do
        store(batch)
    end
end)
