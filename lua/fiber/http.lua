-- An HTTP client on libcurl.
local is_installed, why_not = pcall(require, 'fiber.curl')
if not is_installed then
    error('fiber.http needs the rock fiber-ev-http, which builds on libcurl (on Debian, '
        .. 'libcurl4-openssl-dev): ' .. tostring(why_not), 0)
end

local check = require('fiber.internal.check')
local errors = require('fiber.internal.errors')
local exchange = require('fiber.internal.http.exchange')
local new_pool = require('fiber.internal.http.pool')
local new_request = require('fiber.internal.http.request')
local open_stream = require('fiber.internal.http.stream')
local options = require('fiber.internal.http.options')
local percent_encode = require('fiber.internal.http.percent_encode')
local shared = require('fiber.internal.shared')
local vm = require('fiber.internal.vm')

---@class fiber.http.ClientOptions: fiber.http.Options
---@field cookies? boolean Whether to keep the cookies that responses set, and send them back.
---@field max_connections? integer How many connections are kept for reuse.
---@field max_total_connections? integer How many may be open; further requests queue.

---@alias fiber.http.Fetch fun(url: string, options?: fiber.http.Options):
---    fiber.http.Response?, fiber.http.Error?
---@alias fiber.http.Send fun(url: string, body?: string|table, options?: fiber.http.Options):
---    fiber.http.Response?, fiber.http.Error?
---@alias fiber.http.FetchMethod fun(self: any, url: string, options?: fiber.http.Options):
---    fiber.http.Response?, fiber.http.Error?
---@alias fiber.http.SendMethod fun(self: any, url: string, body?: string|table,
---    options?: fiber.http.Options): fiber.http.Response?, fiber.http.Error?

---A pool of connections, and defaults for the options of its requests.
---@class fiber.http.Client
---@field package _pool fiber.http.Pool
---@field package _options table
---@field get fiber.http.FetchMethod
---@field head fiber.http.FetchMethod
---@field delete fiber.http.FetchMethod
---@field options fiber.http.FetchMethod
---@field trace fiber.http.FetchMethod
---@field post fiber.http.SendMethod
---@field put fiber.http.SendMethod
---@field patch fiber.http.SendMethod
local Client = {}

local metatable = shared('http_client_metatable', {__index = Client, __name = 'fiber.http.client'})

---@class fiber.http
---@field get fiber.http.Fetch
---@field head fiber.http.Fetch
---@field delete fiber.http.Fetch
---@field options fiber.http.Fetch
---@field trace fiber.http.Fetch
---@field post fiber.http.Send
---@field put fiber.http.Send
---@field patch fiber.http.Send
local http = {}

---Makes a client. It opens nothing until its first request.
---@param client_options? fiber.http.ClientOptions
---@return fiber.http.Client
function http.new(client_options)
    local checked = options.of_client('http.new', client_options)
    return setmetatable({_pool = new_pool(checked), _options = checked}, metatable)
end

local default_client = shared('http_default_client', http.new())

local function request(call, client, method, url, body, request_options, surplus)
    check.self(call, client, metatable, 'client')
    if surplus ~= nil then
        errors.misuse('%s: nothing may follow the options, got %s', call, check.describe(surplus))
    end
    local checked = options.of_request(call, request_options, client._options)
    local started =
        exchange.start(client._pool, new_request(call, method, url, body, checked), checked)
    if checked.chunked then
        return open_stream(started)
    end
    return started:await_or_close(started.find_whole_response)
end

---Sends a request and waits for the whole response, unless it is `chunked`. A cancellation point.
---@param method string
---@param url string
---@param body? string|table A table is sent as JSON.
---@param request_options? fiber.http.Options
---@return fiber.http.Response? response Whatever its status.
---@return fiber.http.Error? err
function http.request(method, url, body, request_options, ...)
    return request('http.request', default_client, method, url, body, request_options, ...)
end

---Percent-encodes a text, so that it can be one segment of a path, or part of a query.
---@param text string|number
---@return string
function http.escape(text)
    text = vm.is_number(text) and vm.number_to_text(text --[[@as number]]) or text
    check.type('http.escape', 'text', text, 'string')
    -- As segments, these two name the folder and its parent.
    local is_dots = text == '.' or text == '..'
    return percent_encode(text --[[@as string]], is_dots and '.' or '[^A-Za-z0-9._~-]')
end

---As http.request, on this client.
---@param method string
---@param url string
---@param body? string|table A table is sent as JSON.
---@param request_options? fiber.http.Options
---@return fiber.http.Response? response
---@return fiber.http.Error? err
function Client:request(method, url, body, request_options, ...)
    return request('client:request', self, method, url, body, request_options, ...)
end

---Closes the connections. Requests in progress, and later ones, return an error. Never waits.
function Client:close()
    check.self('client:close', self, metatable, 'client')
    self._pool:close()
end

metatable.__close = Client.close

for _, name in ipairs({'get', 'head', 'delete', 'options', 'trace'}) do
    http[name] = function(url, request_options, ...)
        return request('http.' .. name, default_client, name, url, nil, request_options, ...)
    end
    Client[name] = function(self, url, request_options, ...)
        return request('client:' .. name, self, name, url, nil, request_options, ...)
    end
end

for _, name in ipairs({'post', 'put', 'patch'}) do
    http[name] = function(url, body, request_options, ...)
        return request('http.' .. name, default_client, name, url, body, request_options, ...)
    end
    Client[name] = function(self, url, body, request_options, ...)
        return request('client:' .. name, self, name, url, body, request_options, ...)
    end
end

return http
