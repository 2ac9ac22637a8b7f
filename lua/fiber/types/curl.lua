---@meta fiber.curl
-- The C module under fiber.http. It is private. No call here waits.

---A pool of connections, which its first transfer opens. Its transfers run on the fibers' loop.
---@class fiber.curl.Driver
local Driver = {}

---Fails its transfers, later ones too, and closes its connections.
function Driver:close() end

---@class fiber.curl.Transfer
local Transfer = {}

---@return integer stage 0 connecting, 1 sending, 2 receiving the body, 3 ended.
---@return integer buffered Bytes of the response's body.
---@return integer taken Bytes of it before those.
---@return integer unsent Bytes of the request's.
---@return boolean is_end_taken Whether libcurl has come to the end of an upload without a length.
---@return boolean has_sent Whether any of this request, or of one before a redirect, may have left.
function Transfer:progress() end

---@return string? head The status line and header lines, once all have come, until `close`.
---@return string url
---@return integer status
---@return string trailers
function Transfer:head() end

---@return integer? code A CURLcode, if it has ended in failure.
---@return string message
---@return integer errno
function Transfer:failure() end

---Searches the buffered body for the first delimiter that ends after one offset and by another.
---@param from number
---@param to number
---@param ... string
---@return integer? end The offset after it.
function Transfer:find(from, to, ...) end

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
---@param message string
function Transfer:stop(message) end

---Stops it and frees what it holds. It fails if any of its body is lost.
function Transfer:close() end

---@class fiber.curl
---@field version integer libcurl's, as 0xXXYYZZ.
---@field codings string Those that can be decoded, as an Accept-Encoding.
local curl = {}

---@param kept_connections integer
---@param connection_limit integer 0 for none.
---@param keeps_cookies? boolean
---@return fiber.curl.Driver
function curl.new_driver(kept_connections, connection_limit, keeps_cookies) end

---Starts a transfer. One that cannot start has ended, in failure.
---@param driver fiber.curl.Driver
---@param settings table<string, string|integer|false> libcurl's options, without 'CURLOPT_'.
---@param header_lines string[]
---@param cond fiber.Cond Broadcast at the end; if `is_streamed`, at all progress.
---@param previous? fiber.curl.Transfer It is closed, and its cookies are taken over.
---@param body_limit number
---@param window number How much of the body it holds before it stops reading.
---@param is_streamed? boolean
---@param decodes boolean Whether to undo the Content-Encoding.
---@param sends_once boolean
---@param verifies_host boolean If so, a certificate with only a common name is refused.
---@param is_verbose? boolean Whether to print the log that the setting VERBOSE turns on.
---@return fiber.curl.Transfer
function curl.new_transfer(driver, settings, header_lines, cond, previous, body_limit, window,
    is_streamed, decodes, sends_once, verifies_host, is_verbose) end

---@param base string
---@param reference? string Such as a Location.
---@return string? url Nil if either is malformed.
---@return string ... Its scheme, host, port and path, or nil for any it lacks.
function curl.resolve_url(base, reference) end

return curl
