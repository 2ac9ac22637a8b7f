-- The standard streams, files and child processes, with waits that suspend only the fiber.
local arguments = require('fiber.io.arguments')
local check = require('fiber.base.check')
local native = require('fiber.core').io
local position = require('fiber.io.position')
local process = require('fiber.io.process')
local run = require('fiber.io.run')
local system = require('fiber.io.system')

local MODES = {r = 'r', w = 'w', a = 'a', rb = 'r', wb = 'w', ab = 'a'}

local standard = require('fiber.io.stream').standard

---@class fiber.io
local fiber_io = {
    stdin = standard[1],
    stdout = standard[2],
    stderr = standard[3],
    spawn = process.spawn,
    run = run,
}

---Returns why a new stream cannot go on from there, if it cannot.
---@param places fiber.io.SavedPlace[]
local function go_to(stream, path, places)
    local saved = places[#places] or {offset = 0}
    local inode, offset, head, tail = native.place_in_file(stream, position.SAMPLE, saved.offset)
    for index = 1, #places - 1 do
        if not places[index].is_done then
            return position.gap(path, 'it has been rotated, which only follow can go on through')
        end
    end
    local place = {offset = offset, head = head, tail = tail}
    if not inode or inode + 0.0 ~= saved.inode then
        return position.gap(path, 'it is not the file that was read up to byte %d', saved.offset)
    elseif position.fingerprint(place) ~= saved.fingerprint then
        return position.gap(path, 'it has been truncated or rewritten before byte %d', offset)
    end
end

---Opens a file, a named pipe or a device as a stream.
---@param path string
---@param mode? 'r'|'w'|'a'
---@param options? {position?: string}
---@return fiber.Stream? stream
---@return fiber.Error? err
function fiber_io.open(path, mode, options)
    local call = 'fiber.io.open'
    arguments.text(call, 'path', path)
    mode = arguments.choice(call, 'mode', mode or 'r', MODES)
    local saved = check.options(call, options, {position = true}).position
    if saved ~= nil and mode ~= 'r' then
        check.fail(call, 'mode', "'r' with a position", mode)
    end
    local places = saved ~= nil and select(2, position.decode(call, saved))
    local stream, err = system.with_descriptors(native.open_file, path, mode)
    local gap = stream and places and go_to(stream, path, places)
    if stream and gap then
        stream:close()
        return nil, gap
    end
    return stream, err
end

---A stream of the lines that are added to a file, through rotation and truncation, as `tail -F`.
---@param path string
---@param options? {from_start?: boolean, position?: string}
---@return fiber.Stream? stream
---@return fiber.Error? err
function fiber_io.follow(path, options)
    local call = 'fiber.io.follow'
    options = check.options(call, options, {from_start = true, position = true})
    check.optional(call, 'from_start', options.from_start, 'boolean')
    path = system.anchor(arguments.text(call, 'path', path))
    local since, places
    if options.position ~= nil then
        since, places = position.decode(call, options.position)
    end
    return system.with_descriptors(require('fiber.io.follow'), path, options.from_start, since,
        places)
end

return require('fiber.base.modules').publish('fiber.io', fiber_io)
