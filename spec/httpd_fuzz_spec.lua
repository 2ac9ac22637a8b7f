-- Damaged requests and frames, cut into random pieces. FIBER_SEED picks other ones.
local fiber = require('fiber')
local frames = require('fiber.websocket.frames')
local llhttp = require('fiber.llhttp')
local sockets = require('spec.support.sockets')
local support = require('spec.support.httpd')

local frame, request = support.frame, support.request

local SEED = tonumber(os.getenv('FIBER_SEED')) or 1
local state

-- Park and Miller's, which both VMs compute exactly.
local function random(count)
    state = state * 48271 % 2147483647
    return state % count + 1
end

local function pick(list) return list[random(#list)] end

local function damage(samples, splinters)
    local text = pick(samples) .. pick(samples)
    for _ = 2, random(4) do
        local at = random(#text + 1)
        local splinter = pick({string.char(random(256) - 1), pick(splinters), ''})
        text = text:sub(1, at - 1) .. splinter .. text:sub(at + random(3) - 1)
    end
    return text
end

local REQUESTS = {
    request('GET /a%20b?c=d&c'), request('POST http://a/b', {'A: b', 'a:', 'Expect: 1'}, 'body'),
    request('PUT /', {'Transfer-Encoding: chunked'}) .. '2;a="b"\r\nab\r\na\r\n0123456789\r\n'
        .. '0\r\nA: b\r\n\r\n',
    request('GET /', {'Connection: upgrade', 'Upgrade: a'}), 'HEAD / HTTP/1.0\r\n\r\n',
}
local REQUEST_SPLINTERS = {
    '\r\n', '\r', '\n', ' ', '\t', ':', ';', '%', '\0', '0', 'ffffffffffffffff', ('a'):rep(150),
    'Content-Length: 3\r\n', 'Transfer-Encoding: chunked\r\n',
}

-- The messages in `text`, which comes in pieces of up to `most` bytes, and then how it ends.
local function parse(text, most, is_response)
    local parser, messages = llhttp.new_parser(is_response, 200, 100), {}
    local head, body, input, taken, given = {}, nil, '', 0, 0
    while true do
        local outcome, status
        if body then
            taken, outcome, status = llhttp.parse_body(parser, input, taken)
            body = body .. (outcome or '')
            outcome = outcome and (status or nil)
        else
            taken, outcome = llhttp.parse_head(parser, input, taken, head)
        end
        if outcome == false then
            return messages, 'refused'
        elseif outcome and head._has_more and not body then
            body = ''
        elseif outcome then
            messages[#messages + 1], head, body = {head, body}, {}, nil
        elseif given >= #text then
            return messages, 'unfinished'
        else
            local size = random(most)
            input, taken = input:sub(taken + 1) .. text:sub(given + 1, given + size), 0
            given = given + size
        end
    end
end

describe('from seed ' .. SEED, function()
    before_each(function() state = SEED end)

    it('the parser gives the same however its input is cut, and only what is safe', function()
        local counts = {refused = 0, unfinished = 0}
        for _ = 1, 3000 do
            local text = damage(REQUESTS, REQUEST_SPLINTERS)
            local whole, ending = parse(text, 1e6)
            local cut, cut_ending = parse(text, pick({1, 5, 30}))
            assert(ending == cut_ending and #whole == #cut, text)
            for index, message in ipairs(whole) do
                local head, body, other = message[1], message[2] or '', cut[index]
                assert(head.target == other[1].target and message[2] == other[2], text)
                assert(#body <= 100 and not head.target:find('[%c ]'), text)
                assert(#body == (tonumber(head.headers['content-length']) or #body), text)
                for name, value in pairs(head.headers) do
                    assert(name:find("^[%l%d!#$%%&'*+.^_`|~-]+$")
                        and value == other[1].headers[name]
                        and value:find('^[ -~\t\128-\255]*$'), text)
                end
            end
            counts[ending] = counts[ending] + 1
            parse(damage({'HTTP/1.1 101 Yes\r\nA: b\r\n\r\n'}, REQUEST_SPLINTERS), 9, true)
        end
        assert.is_true(counts.refused > 500 and counts.unfinished > 500)
    end)

    it('the server fails on no request, and answers in HTTP', sockets.test(function()
        local port = support.serve(fiber.httpd.router({['/{rest...}'] = function(r)
            return {json = {r.query, r.params, r:body()}}
        end}), {max_head = 200, max_body = 100})
        for _ = 1, 300 do
            local text = damage(REQUESTS, REQUEST_SPLINTERS)
            local connection = support.send(port, text)
            connection:shutdown('W')
            assert(connection:read({}):find('^HTTP/1%.1 [24]%d%d '), text)
            connection:close()
        end
    end))

    it('frames give what was framed, or end with a code', function()
        local samples = {
            frame(0x81, 'é€𐍈'), frame(0x82, ('\255'):rep(130)),
            frame(0x01, '\226') .. frame(0x89, 'ping') .. frame(0x80, '\130\172'),
        }
        local codes = {}
        for _ = 1, 3000 do
            local text, taken = damage(samples, {'\0', '\126', '\254', '\255', '\128', '\136'}), 0
            local source = {is_client = false, settings = {max_message = 200}}
            function source.take(_, count)
                assert(count <= 200, text)
                taken = taken + count
                return taken <= #text and text:sub(taken - count + 1, taken)
                    or frames.ending(1006, ''):raise()
            end
            function source.on_control(_, _, payload) assert(#payload <= 125, text) end
            local ok, data, kind = pcall(frames.read_message, source)
            if ok then
                text, taken = frames.encode(kind, data, true), 0
                assert(#data <= 200 and frames.read_message(source) == data and taken == #text)
            else
                codes[data.code or error(data)] = true
            end
        end
        assert.same({[1002] = true, [1006] = true, [1007] = true, [1009] = true}, codes)
    end)

    it("the check of UTF-8 agrees with the standard's table", function()
        local sequences = {
            '[\194-\223]_', '\224[\160-\191]_', '[\225-\236\238\239]__', '\237[\128-\159]_',
            '\240[\144-\191]__', '[\241-\243]___', '\244[\128-\143]__',
        }
        local edges =
            {65, 127, 128, 143, 144, 159, 160, 191, 192, 193, 194, 223, 224, 237, 239, 240,
            244, 245, 248}
        for _ = 1, 10000 do
            local text = string.char(pick(edges), pick(edges), pick(edges),
                pick(edges)):sub(random(4))
            local rest = text
            for _, sequence in ipairs(sequences) do
                rest = rest:gsub(sequence:gsub('_', '[\128-\191]'), '.')
            end
            assert(llhttp.is_utf8(text) == not rest:find('[\128-\255]'), text)
        end
    end)
end)
