---@param character string
local function encode(character)
    return ('%%%02X'):format(character:byte())
end

---@param text string
---@param unsafe string A pattern for one byte.
---@return string
return function(text, unsafe)
    return (text:gsub(unsafe, encode))
end
