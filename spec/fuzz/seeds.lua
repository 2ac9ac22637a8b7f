-- usage: seeds.lua DIRECTORY    writes sound messages for the fuzzer to start from
local encode = require('fiber.executor.native').encode
local errors = require('fiber.base.errors')

local cycle, shared = {}, {'shared'}
cycle.self, cycle[cycle] = cycle, true

for number, encoded in ipairs({
    encode(),
    encode(nil, false, true, -7, 0.5, 0 / 0, '', 'text\0'),
    encode({}),
    encode({1, 2.0, 'three', [5] = 5, [1.5] = false, key = {{}}}),
    encode(cycle, {shared, shared}, shared),
    encode(false, errors.timed_out(), 'traceback'),
    encode({require('fiber').shared_channel()}),
    (encode({('long'):rep(300), {1}})),
}) do
    local file = assert(io.open(('%s/seed-%d'):format(arg[1], number), 'wb'))
    assert(file:write(encoded[1]))
    file:close()
end
