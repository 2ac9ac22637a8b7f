-- fiber.json, and what else writes numbers as text.
local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local json = require('fiber.json')
local process = require('spec.support.process')
local vm = require('fiber.base.vm')

local assert_raises = helpers.assert_raises

local function again(text)
    return json.encode(json.decode(text))
end

describe('fiber.json #debian', function()
    it('gives back the text that it was given', function()
        for _, text in ipairs({
            '[[],{},[[]],[{}],null,true,false]', '{"a":[]}', '42', '-0', '0.1', '1e+100',
            '[9007199254740993,-9223372036854775808,9223372036854775807,100000000000000000000]',
            '[0.30000000000000004,1700000000.123456,1.7976931348623157e+308]', '{"1":0}',
            '["[]","1.0","\\"[]\\\\",1,"\\u0000\\n\195\169"]',
        }) do
            assert.equal(text, again(text))
        end
        assert.equal('[[],"\195\169",100]', again('\239\187\191 [[\r\n],"\\u00e9" , 1E2]\r\n'))
    end)

    it('keeps any float', function()
        local state = 1
        for exponent = -1000, 1000 do
            state = state * 16807 % 2147483647
            local number = state / 2147483647 * 2 ^ exponent
            assert.is_true(json.decode(json.encode({number}))[1] == number)
        end
    end)

    it('gives whole numbers, null and marks', function()
        local order = json.decode('{"id":42,"note":null,"tags":["a"]}')
        assert.equal('/orders/42', '/orders/' .. order.id)
        assert.equal(require('cjson').null, order.note)
        assert.equal(json.null, order.note)
        assert.same({{__serialize = 'map'}, {__serialize = 'seq'}},
            {getmetatable(order), getmetatable(order.tags)})
        table.remove(order.tags)
        assert.equal('[]', json.encode(order.tags))
        order.tags.key = 1
        assert.equal('{"key":1}', json.encode(order.tags))
    end)

    it('encodes by shape, mark and __serialize', function()
        local made = setmetatable({}, {__serialize = function() return {1} end})
        assert.equal('[{},[],{"7":1},[1],7,123456789012345]', json.encode({
            {}, setmetatable({}, json.array_mt), setmetatable({[7] = 1}, json.map_mt), made, 14 / 2,
            123456789012345,
        }))
        assert.equal('[{},7,-0,"a",[true]]', json.encode({{}, 14 / 2, -1 / math.huge, 'a', {true}}))
    end)

    it('refuses what is not JSON, with its line', function()
        for _, bad in ipairs({
            'nan', 'inf', '-Infinity', '0x10', '01', '+1', '1.', '.5', '-', '1e', '1 2', '1,',
            'True', '1]\0', '"a\tb"', '"a\nb"', '"a', '"\\x"', '"\\ud800"', "'a'", '{1:2}',
            '{[]:1}', '[][]', '1[]', '\f1', '1e999', '18446744073709551617', '-9223372036854775809',
        }) do
            local err = assert_raises('on line 3', json.decode, '["\\"",[\n],\r\n' .. bad .. ']\n')
            assert.equal('JsonError', err.type)
        end
        assert_raises('on line 1', json.decode, '')
        assert_raises('text must be a string', json.decode)
        assert_raises('no options', json.decode, '1', {})
    end)

    it('refuses what JSON cannot hold', function()
        local cycle = {}
        cycle.a, cycle.b = cycle, cycle
        for part, value in pairs({
            ['has only 2 items'] = {{1, nil, 3}}, ['has only 1 items'] = {[1000] = 1},
            ['contains itself'] = cycle, NaN = {0 / 0}, Inf = {a = math.huge},
            ['function'] = {print}, ['table key'] = {[true] = 1},
            ['as a number and as a string'] = {'a', ['1'] = 'b'},
        }) do
            assert.equal('JsonError', assert_raises(part, json.encode, value).type)
        end
    end)

    it('goes 1000 deep, in a fiber too', function()
        local text = ('['):rep(1000) .. (']'):rep(1000)
        assert.same({true, text}, {fiber.async(again, text):await()})
        assert_raises('nested', json.decode, '[' .. text .. ']')
        assert_raises('deeper than 1000', json.encode, {json.decode(text)})
    end)

    it('is not changed by a locale that is set before or after its first use #glibc', function()
        local directory = assert(fiber.fio.tempdir())
        finally(function() fiber.fio.rmtree(directory) end)
        process.shell(('localedef -c %s/comma'):format(process.quote(directory)),
            'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n')
        for _, order in ipairs({"'C', 'comma'", "'comma', 'C'"}) do
            assert.equal(('[1,2,1.5,2.5e-07] [1,2] 0.25\n'):rep(2), process.output(([[
                for _, name in ipairs({%s}) do
                    assert(os.setlocale(name, 'numeric'))
                    io.write(fiber.json.encode(fiber.json.decode('[1,2,1.5,2.5e-7]')), ' ',
                        fiber.json.encode({1, 2}), ' ', fiber.io.run({'echo', 1 / 4}).stdout)
                end
            ]]):format(order), {prefix = 'LOCPATH=' .. process.quote(directory)}))
        end
    end)

    it("is under Tarantool's json, which adds nan and inf, and its log", function()
        local result = process.run([[
            local json, log = require('json'), require('log')
            print(json.encode(json.decode('[nan,-inf]')), (pcall(json.decode, '0x10')),
                select(2, pcall(json.decode, '\ninf', {decode_invalid_numbers = false})))
            log.info(json.decode('[null,1234567890123456789,{},[],1700000000.123456]'))
            local cycle = {[true] = 0 / 0, list = {1, nil, 3}}
            cycle.self = cycle
            log.info('%s', cycle)
        ]], {flags = '-l fiber.tarantool'})
        assert.equal("[nan,-inf]\tfalse\tExpected value but found 'inf' on line 2\n", result.stdout)
        assert.equal('[null,1234567890123456789,{},[],1700000000.123456]\n'
            .. '{"list":[1,null,3],"self":null,"true":nan}\n', result.stderr)
    end)
end)

describe('a number in argv or the environment', function()
    it('keeps its digits', function()
        local long = vm.parse_int64('9007199254740993') or tonumber('9007199254740993')
        assert.equal('1700000000.123456 9007199254740993 0.30000000000000004 3\n', fiber.io.run(
            {'/bin/sh', '-c', 'echo $0 $1 $A $B', 1700000000.123456, long},
            {env = {A = 0.1 + 0.2, B = 6 / 2}}).stdout)
    end)
end)
