---@meta fiber.curl
-- The C module under fiber.http. It is private. No call here waits.

---A pool of connections. Its transfers run on the fibers' loop.
---@class fiber.curl.Driver
local Driver = {}

---Fails its transfers and closes its connections.
function Driver:close() end

---@class fiber.curl.Plan
---@field settings table<string, string|integer|false> libcurl's options, without 'CURLOPT_'.
---@field header_lines string[]
---@field cond fiber.Cond Broadcast at the end; if `is_streamed`, at all progress.
---@field head_limit integer
---@field body_limit number
---@field window number How much of the body it holds before it stops reading.
---@field is_streamed? boolean
---@field decodes boolean Whether to undo the Content-Encoding.
---@field sends_once boolean
---@field verifies_host boolean If so, a certificate with only a common name is refused.
---@field is_verbose? boolean Whether to print the log that the setting VERBOSE turns on.
---@field previous? fiber.curl.Transfer One that has ended, whose cookies this takes over.

---@class fiber.curl.Transfer
local Transfer = {}

---@return integer stage 0 connecting, 1 sending, 2 receiving the body, 3 ended.
---@return integer buffered Bytes of the response's body.
---@return integer unsent Bytes of the request's.
---@return boolean has_sent Whether any of the request may have left.
---@return boolean is_end_taken Whether libcurl has come to the end of an upload without a length.
function Transfer:progress() end

---@return string? head The status lines and header lines, once they have all come.
---@return integer status
---@return string url
function Transfer:head() end

---@return string
function Transfer:trailers() end

---@return string? url Known only at the end.
function Transfer:redirect_url() end

---@return integer? code A CURLcode, if it has ended in failure.
---@return string message With 63, 'head' or 'line' if it is the headers or one of them.
---@return integer errno
function Transfer:failure() end

---Searches the buffered body between two offsets from 0.
---@param delimiter string
---@param from number
---@param to number
---@return integer? end The offset after it.
function Transfer:find(delimiter, from, to) end

---Removes up to that many bytes from the buffered body.
---@param count number
---@return string
function Transfer:take(count) end

---Also goes on reading if there is room again.
---@param window number
function Transfer:set_window(window) end

---@param data string? Nil ends the request's body.
function Transfer:send(data) end

---Fails it unless it has ended. What has arrived stays.
---@param is_abandoned? boolean Whether the cause is the end of its fiber.
function Transfer:stop(is_abandoned) end

---Stops it and frees what it holds. No other method may follow.
function Transfer:close() end

---@class fiber.curl
---@field version integer libcurl's, as 0xXXYYZZ.
---@field codings string Those that can be decoded, as an Accept-Encoding.
local curl = {}

---@param kept_connections integer
---@param connection_limit integer 0 for none.
---@param keeps_cookies? boolean
---@return fiber.curl.Driver?
---@return string message
---@return integer errno
function curl.new_driver(kept_connections, connection_limit, keeps_cookies) end

---Starts a transfer. One that cannot start has ended, in failure.
---@param driver fiber.curl.Driver
---@param plan fiber.curl.Plan It is kept alive, and must not change.
---@return fiber.curl.Transfer
function curl.new_transfer(driver, plan) end

return curl
