-- The standard streams, files and child processes, with waits that suspend only the fiber.
local arguments = require('fiber.internal.io.arguments')
local check = require('fiber.internal.check')
local core = require('fiber.core')
local process = require('fiber.internal.io.process')
local run = require('fiber.internal.io.run')
local shared = require('fiber.internal.shared')
local with_descriptors = require('fiber.internal.with_descriptors')
-- It completes the streams, which a script may reach through this module alone.
require('fiber.internal.io.stream')

local MODES = {r = 'r', w = 'w', a = 'a', rb = 'r', wb = 'w', ab = 'a'}

-- A reload must not lose what stdin has buffered.
local standard = shared('standard_streams',
    {core.standard_stream(0), core.standard_stream(1), core.standard_stream(2)})

---@class fiber.io
local fiber_io = {
    stdin = standard[1],
    stdout = standard[2],
    stderr = standard[3],
    spawn = process.spawn,
    run = run,
}

---Opens a file, a named pipe or a device as a stream.
---@param path string
---@param mode? 'r'|'w'|'a'
---@return fiber.Stream? stream
---@return fiber.Error? err
function fiber_io.open(path, mode)
    local call = 'fiber.io.open'
    return with_descriptors(core.open_file, arguments.text(call, 'path', path),
        arguments.choice(call, 'mode', mode or 'r', MODES))
end

---A stream of the lines that are added to a file, through rotation and truncation, as `tail -F`.
---@param path string
---@param options? {from_start?: boolean}
---@return fiber.Stream? stream
---@return fiber.Error? err
function fiber_io.follow(path, options)
    local call = 'fiber.io.follow'
    local from_start = check.options(call, options, {from_start = true}).from_start or false
    check.type(call, 'from_start', from_start, 'boolean')
    -- The path must go on naming the same place after a change of directory.
    local directory = arguments.text(call, 'path', path):find('^[^/]') and core.get_directory()
    return with_descriptors(core.follow_file, directory and directory .. '/' .. path or path,
        from_start)
end

return fiber_io
