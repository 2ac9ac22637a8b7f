-- What busted needs of luasystem, for a Lua that Debian has not built it for.
local socket = require('socket')

return {gettime = socket.gettime, monotime = socket.gettime, sleep = socket.sleep}
