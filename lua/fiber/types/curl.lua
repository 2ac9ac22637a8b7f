---@meta fiber.curl
-- The C module under fiber.http. It is private. No call here waits.

---A pool of connections, and the transfers that run on them.
---@class fiber.curl.Driver
local Driver = {}

---A descriptor that is readable when `advance` has work to do.
---@return integer
function Driver:getfd() end

---@param transfer fiber.curl.Transfer
---@param id integer What `take_ended` will call it.
---@return true? ok
---@return string message
---@return integer code
function Driver:start(transfer, id) end

---@return true? ok
---@return string message
---@return integer code
function Driver:advance() end

---@return integer? id Of a transfer that has ended, each once.
function Driver:take_ended() end

---Stops its transfers and closes its connections.
function Driver:close() end

---@class fiber.curl.Outcome
---@field code integer A CURLcode. With 0 the next five fields are set, otherwise the last three.
---@field status integer
---@field url string
---@field redirect_url? string
---@field head string The status lines and header lines, as they came.
---@field body string
---@field message string
---@field errno integer
---@field too_large? 'head'|'body'

---@class fiber.curl.Transfer
local Transfer = {}

---@return fiber.curl.Outcome
function Transfer:outcome() end

---Stops it if it is running.
function Transfer:close() end

local curl = {}

---@param kept_connections integer
---@param connection_limit integer 0 for none.
---@return fiber.curl.Driver?
---@return string message
---@return integer errno
function curl.new_driver(kept_connections, connection_limit) end

---@param settings table<string, string|integer|false> libcurl's options, without 'CURLOPT_'.
---@param header_lines string[]
---@param body string?
---@param head_limit integer
---@param body_limit integer
---@return fiber.curl.Transfer?
---@return string message
---@return integer code
function curl.new_transfer(settings, header_lines, body, head_limit, body_limit) end

return curl
