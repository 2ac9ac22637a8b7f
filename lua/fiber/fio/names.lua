-- The calls of fiber.fio that work on the text of a path, and do not look at the disk.
local arguments = require('fiber.fio.arguments')
local system = require('fiber.io.system')

local names = {}

---Joins the parts that are not empty with single slashes.
---@param ... any
---@return string
function names.pathjoin(...)
    local parts = {}
    for position = 1, select('#', ...) do
        local part = select(position, ...)
        if part == nil then
            error('fio.pathjoin(): undefined path part ' .. position, 0)
        end
        parts[#parts + 1] = part ~= '' and tostring(part) or nil
    end
    return #parts == 0 and '.' or (table.concat(parts, '/'):gsub('/+', '/'):gsub('(.)/$', '%1'))
end

---What follows the last slash. If that ends in `suffix`, without it.
---@param path string
---@param suffix? string
---@return string
function names.basename(path, suffix)
    arguments.path('fio.basename(path[, suffix])', path)
    local name = path:match('^.*/(.*)') or path
    suffix = suffix == nil and '' or tostring(suffix)
    return name:sub(-#suffix) == suffix and name:sub(1, -#suffix - 1) or name
end

---@param path string
---@return string
function names.dirname(path)
    local without_slashes = arguments.path('fio.dirname(path)', path):match('^.*[^/]') or path
    local directory = without_slashes:match('^.*/') or '.'
    return directory:match('^.*[^/]') or directory == '//' and directory or '/'
end

---The path from the root, with no '.' or '..'. Symbolic links are not resolved.
---@param path string
---@return string? path
---@return fiber.Error? err If the working directory is gone.
function names.abspath(path)
    path = arguments.loose_path('fio.abspath(path)', path)
    local whole = system.anchor(path == '' and '.' or path)
    if whole:sub(1, 1) ~= '/' then
        return system.now('cwd')
    end
    local parts = {}
    for part in whole:gmatch('[^/]+') do
        if part == '..' then
            parts[#parts] = nil
        elseif part ~= '.' then
            parts[#parts + 1] = part
        end
    end
    return '/' .. table.concat(parts, '/')
end

return names
