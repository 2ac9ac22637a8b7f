---@meta fiber.curl
-- The C module under fiber.http. It is private. No call here waits.

---A pool of connections, which its first transfer opens. Its transfers run on the fibers' loop.
---@class fiber.curl.Driver
local Driver = {}

---Fails its transfers, later ones too, and closes its connections.
function Driver:close() end

---@class fiber.curl.Transfer
local Transfer = {}

---Closes it, and starts it on a new request. One that cannot start has ended, in failure.
---@param driver fiber.curl.Driver
---@param settings table<string, string|integer|false> libcurl's options, without 'CURLOPT_'.
---Its own are set after these, and must not change while it runs.
---@param header_lines string[]
---@param is_continued boolean Whether it keeps the cookies and `has_sent` of the last request.
---@param body_limit number
---@param window number How much of the body it holds before it stops reading.
---@param is_streamed? boolean
---@param decodes boolean Whether to undo the Content-Encoding.
---@param sends_once boolean
---@param verifies_host boolean If so, a certificate with only a common name is refused.
---@param is_verbose? boolean Whether to print the log that the setting VERBOSE turns on.
function Transfer:start(driver, settings, header_lines, is_continued, body_limit, window,
    is_streamed, decodes, sends_once, verifies_host, is_verbose) end

---Gives it its first turn now, and not at the next poll. Not for a finalizer.
---@return boolean has_ended
function Transfer:run() end

---@return integer stage 0 connecting, 1 sending, 2 receiving the body, 3 ended.
---@return integer buffered Bytes of the response's body.
---@return integer taken Bytes of it before those.
---@return integer unsent Bytes of the request's.
---@return boolean is_end_taken Whether libcurl has come to the end of an upload without a length.
---@return boolean has_sent Whether any of this request, or of one before a redirect, may have left.
function Transfer:progress() end

---Gives nothing until all the headers have come, and after `close`.
---@return integer? status
---@return string url
---@return integer major
---@return integer minor
---@return string reason
---@return table<string, string> fields The first value of each lower-case name.
---@return string[]? repeats The names and values of the rest, in turn.
function Transfer:head() end

---@return table<string, string>? fields
---@return string[]? repeats
function Transfer:trailers() end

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

---@param own_settings table For options that differ between requests. Its item 1 is a cond, which
---is broadcast at the end of each; if `is_streamed`, at all progress.
---@return fiber.curl.Transfer
function curl.new_transfer(own_settings) end

---@param base string
---@param reference? string Such as a Location.
---@return string? url Nil if either is malformed.
---@return string ... Its scheme, host, port and path, or nil for any it lacks.
function curl.resolve_url(base, reference) end

return curl
