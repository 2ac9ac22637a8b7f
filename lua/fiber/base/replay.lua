-- Our wrappers catch an error, clean up, and raise it again; by then its frames are gone, and the
-- handler of an xpcall would not see them. So the error is raised from under stand-ins: small
-- functions with the file, line and name of each frame in the traceback that was kept.
local core = require('fiber.core')
local errors = require('fiber.base.errors')

-- A stand-in is compiled from as many lines as its own number.
local LAST_LINE = 1000000

-- The VM names a function after the way in which it is called.
local CALLS = {
    field = '(...).NAME(pick_(2, ...))',
    ['local'] = 'local NAME = (...).NAME NAME(pick_(2, ...))',
    unnamed = '(pick_(1, (...).NAME))(pick_(2, ...))',
}

local compiled = setmetatable({}, {__mode = 'v'})

---@class fiber.StandIn
---@field file string
---@field line integer
---@field first_line integer
---@field name? string
---@field is_field boolean

local function split_lines(traceback)
    local lines = {}
    for line in traceback:gmatch('\n\t([^\n]*)') do
        lines[#lines + 1] = line
    end
    return lines
end

---A long path is cut at its beginning, so its end has to tell.
local function is_ours(file)
    local library, folder = errors.library, file:match('^%.%.%.(.*fiber/)')
    return file == '[fiber]' or library and (('@' .. file):find(library, 1, true) == 1
        or folder and library:sub(-#folder) == folder)
end

---The user's frames of `traceback` that are no longer on the stack, innermost first.
---@param traceback string
---@param current string
---@return fiber.StandIn[]
local function read_lost_frames(traceback, current)
    local lines, present, frames = split_lines(traceback), split_lines(current), {}
    while #lines > 0 and lines[#lines] == present[#present] do
        lines[#lines], present[#present] = nil, nil
    end
    for _, text in ipairs(lines) do
        local file, digits, rest = text:match('^(.-):(%d+): in (.*)$')
        local line = tonumber(digits or '')
        if line and line <= LAST_LINE and not is_ours(file) then
            frames[#frames + 1] = {
                file = file, line = line, name = rest:match("([%a_][%w_]*)'$"),
                first_line = math.min(tonumber(rest:match(':(%d+)>$') or '') or line, line),
                is_field = rest:find('^field') or rest:find('^method'),
            }
        end
    end
    return frames
end

---A function that stands at `frame`, and calls the field `name` of its first argument.
---@param frame fiber.StandIn
---@param callee fiber.StandIn|{name: string}
---@return function
local function compile(frame, callee)
    local call = CALLS[not callee.name and 'unnamed' or callee.is_field and 'field' or 'local']
        :gsub('NAME', callee.name or 'inner')
    local key = ('%s:%d:%d:%s'):format(frame.file, frame.first_line, frame.line, call)
    local stand_in = compiled[key]
    if not stand_in then
        -- Coverage tools pass over a source that does not begin with '@'.
        stand_in = assert(load(('local pick_ = ... %sreturn function(...) %s%s end'):format(
            ('\n'):rep(frame.first_line - 1), ('\n'):rep(frame.line - frame.first_line), call),
            '=' .. frame.file))(select)
        compiled[key] = stand_in
    end
    return stand_in
end

---Returns a function and its arguments, which raise `err`; or nothing if no frame is lost.
---@param err any
---@param traceback string
---@param current string The traceback of the place where it is raised again.
---@return any ...
return function(err, traceback, current)
    local frames = read_lost_frames(traceback, current)
    local function wrap(position, callee, inner, ...)
        local frame = frames[position]
        if not frame then
            return inner, ...
        end
        return wrap(position + 1, frame, compile(frame, callee), {[callee.name or 'inner'] = inner},
            ...)
    end
    if frames[1] then
        return wrap(1, {name = 'error'}, core.raise, err)
    end
end
