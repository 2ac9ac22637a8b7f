-- What busted needs of lua-term, for a Lua that Debian has not built it for. run-specs sends the
-- output to a file.
return {isatty = function() return false end}
