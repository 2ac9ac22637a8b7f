-- An HTTP client on libcurl.
local is_installed, curl = pcall(require, 'fiber.curl')
if not is_installed then
    error('fiber.http needs the rock fiber-ev-http, which builds on libcurl (on Debian, '
        .. 'libcurl4-openssl-dev): ' .. tostring(curl), 0)
end

local check = require('fiber.base.check')
local errors = require('fiber.base.errors')
local new_exchange = require('fiber.http.exchange')
local open_stream = require('fiber.http.stream')
local options = require('fiber.http.options')
local ownership = require('fiber.http.ownership')
local request = require('fiber.http.request')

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
---@field package _driver fiber.curl.Driver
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

local metatable = {__index = Client, __name = 'fiber.http.client'}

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
    local driver =
        curl.new_driver(checked.max_connections, checked.max_total_connections, checked.cookies)
    return setmetatable({_driver = driver, _options = checked}, metatable)
end

local DOTS = {['.'] = '%2E', ['..'] = '%2E%2E'}

local default_client = http.new()

local function send(call, client, method, url, body, request_options, surplus)
    check.self(call, client, metatable, 'client')
    if surplus ~= nil then
        errors.misuse('%s: nothing may follow the options, got %s', call, check.describe(surplus))
    end
    local checked = options.of_request(call, request_options, client._options)
    local exchange =
        new_exchange(client._driver, request.new(call, method, url, body, checked), checked)
    ownership.note_request(client._driver, checked.max_total_connections)
    if checked.chunked then
        return open_stream(exchange)
    end
    return exchange:fetch()
end

---Sends a request and waits for the whole response, unless it is `chunked`. A cancellation point.
---@param method string
---@param url string
---@param body? string|table A table is sent as JSON.
---@param request_options? fiber.http.Options
---@return fiber.http.Response? response Whatever its status.
---@return fiber.http.Error? err
function http.request(method, url, body, request_options, ...)
    return send('http.request', default_client, method, url, body, request_options, ...)
end

---Percent-encodes a text, so that it can be one segment of a path, or part of a query.
---@param text string|number
---@return string
function http.escape(text)
    -- As segments, '.' and '..' name the folder and its parent.
    return (request.escape('http.escape', 'text', text):gsub('^%.%.?$', DOTS))
end

---As http.request, on this client.
---@param method string
---@param url string
---@param body? string|table A table is sent as JSON.
---@param request_options? fiber.http.Options
---@return fiber.http.Response? response
---@return fiber.http.Error? err
function Client:request(method, url, body, request_options, ...)
    return send('client:request', self, method, url, body, request_options, ...)
end

---Closes the connections. Requests in progress, and later ones, return an error. Never waits.
function Client:close()
    check.self('client:close', self, metatable, 'client')
    self._driver:close()
end

metatable.__close = Client.close

local function send_without_body(call, client, method, url, ...)
    return send(call, client, method, url, nil, ...)
end

for name in ('get head delete options trace post put patch'):gmatch('%a+') do
    local in_module, on_client = 'http.' .. name, 'client:' .. name
    local send_it = request.HAS_BODY[name:upper()] and send or send_without_body
    http[name] = function(...) return send_it(in_module, default_client, name, ...) end
    Client[name] = function(self, ...) return send_it(on_client, self, name, ...) end
end

return require('fiber.base.modules').publish('fiber.http', http)
