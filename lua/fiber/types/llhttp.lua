---@meta fiber.llhttp
-- The C module under fiber.httpd and fiber.websocket. It is private. No call here waits.
--
-- The two parse_ calls take a string and how many of its bytes are taken, and return the new count
-- first. For a message that must be refused, `false`, a status and a text follow it.

---@class fiber.llhttp
---@field status_names table<integer, string> Such as 'NOT_FOUND'.
---@field new_parser fun(is_for_responses: boolean, max_head: number, max_body: number): userdata
---@field new_key fun(): string For Sec-WebSocket-Key.
---@field answer_key fun(key: string): string For Sec-WebSocket-Accept.
---@field new_mask fun(): string
---@field apply_mask fun(bytes: string, mask: string): string
---@field is_utf8 fun(bytes: string): boolean
local llhttp = {}

---Sets `headers` in `head`, `method` and `target` or else `status`, and those of `_has_more`,
---`_is_last` and `_is_http_1_0` that are true; and `path`, if the target is one with no escape.
---@return integer taken
---@return boolean? is_complete
---@return integer? status
---@return string? problem
function llhttp.parse_head(parser, input, taken, head) end

---@return integer taken
---@return string|false piece All that the input has of the body.
---@return any is_complete
---@return string? problem
function llhttp.parse_body(parser, input, taken) end

return llhttp
