-- Tarantool's http.client, over fiber.http.
local process = require('spec.support.process')

-- The server echoes the request's body, or else its head. Some paths misbehave.
local PRELUDE = [[
    local client, socket = require('http.client'), require('socket')
    local server = socket.tcp_server('127.0.0.1', 0, function(peer)
        local head = peer:read('\r\n\r\n')
        local path = head:match('^%u+ (%S+)') or '/mute'
        local body = head:find('chunked') and peer:read('0\r\n\r\n'):gsub('\r?\n?%x+\r\n', '')
            or peer:read(tonumber(head:match('Content%-Length: (%d+)') or 0))
        if path == '/slow' then
            peer:read(1)
        elseif path ~= '/mute' then
            body = path == '/empty' and '' or body ~= '' and body or head
            peer:write(('HTTP/1.1 %d Words\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s')
                :format(path == '/empty' and 404 or 200,
                    head:match('Content%-Type: (%S+)') or 'text/plain', #body, body))
        end
    end)
    local url = 'http://127.0.0.1:' .. server:name().port
]]

local function output(source)
    return process.output(PRELUDE .. source .. ' server:close()',
        {flags = '-l fiber.tarantool', prefix = 'no_proxy=127.0.0.1'})
end

describe('http.client', function()
    it("gives Tarantool's reasons, ignores unknown options, and counts", function()
        assert.equal('200\tOk\t/?a=1\tclose\n404\tUnknown\tnil\nKeep-Alive\n3\t2\t1\n', output([[
            local own = client.new({max_connections = -1})
            local response = own:get(url, {params = {a = 1}, unknown = true})
            print(response.status, response.reason, response.body:match('/%S*'),
                response.body:match('Connection: (%S+)'))
            response = own:request('get', url .. '/empty')
            print(response.status, response.reason, response.body)
            response = own:get(url, {keepalive_idle = 60, keepalive_interval = 60})
            print(response.body:match('Connection: (%S+)'))
            local counts = own:stat()
            print(counts.total_requests, counts.http_200_responses, counts.http_other_responses)
        ]]))
    end)

    it('takes the numbers that Tarantool does, and 0 for off', function()
        assert.equal('close\ntimeout=1\n408\n', output([[
            print(client.get(url, {keepalive_idle = 0, keepalive_interval = 0, proxy_port = 0,
                low_speed_time = 0.5}).body:match('Connection: (%S+)'))
            print(client.get(url, {keepalive_idle = 1.5, keepalive_interval = 60000}).body
                :match('timeout=%S+'))
            print(client.get(url, {timeout = -1}).status)
        ]]))
    end)

    it('makes up a status for a failure, and raises for those that have none', function()
        assert.equal('408\t444\t595\ncurl: \n', output([[
            local silent = socket('AF_INET', 'SOCK_STREAM', 'tcp')
            silent:bind('127.0.0.1', 0)
            print(client.get(url .. '/slow', {timeout = 0.02}).status,
                client.get(url .. '/mute').status,
                client.get('http://127.0.0.1:' .. silent:name().port).status)
            print(select(2, pcall(client.get, 'nonsense://127.0.0.1')):match('^curl: '))
        ]]))
    end)

    it("encodes and decodes bodies, by the client's own functions too #debian", function()
        assert.equal('{"a":[]}\t0\n5\tencoded\tdecoded\nfalse\n', output([[
            local response = client.post(url, {a = {}})
            print(response.body, #response:decode().a)
            local own, options = client.new(), {headers = {['Content-Type'] = 'text/own'}}
            own.encoders['text/own'] = function() return 'encoded' end
            own.decoders['text/own'] = function() return 'decoded' end
            response = own:put(url, {}, options)
            print(client.post(url, 5).body, response.body, response:decode())
            print((pcall(client.put, url, {}, options)))
        ]]))
    end)

    it('streams in both directions', function()
        assert.equal('200\tGET \n3\n200\tOk\txyz\n', output([[
            local stream = client.get(url, {chunked = true})
            print(stream.status, stream:read(' '))
            stream:finish()
            stream = client.post(url, nil, {chunked = true})
            print(stream:write('xyz'))
            stream:finish()
            print(stream.status, stream.reason, stream:read(3))
        ]]))
    end)
end)
