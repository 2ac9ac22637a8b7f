-- Streams on a cached file, beside the `io` library. Prints the best of several runs.
-- usage: files.lua [BYTES]
local fiber = require('fiber')

local RUNS, BYTES = 7, tonumber(arg[1]) or 16 * 1024 * 1024
local path = os.tmpname()

local function best(fn, ...)
    local least = math.huge
    for _ = 1, RUNS do
        local start = fiber.now()
        fn(...)
        least = math.min(least, fiber.now() - start)
    end
    return least
end

local function write(open, line, count)
    os.remove(path)
    local file = assert(open(path, 'w'))
    if file.set_buffer then
        file:set_buffer(65536)
    end
    for _ = 1, count do
        file:write(line)
    end
    assert(file:close())
end

local function read(open, _, count)
    local file = assert(open(path))
    for _ in file:lines() do
        count = count - 1
    end
    file:close()
    assert(count == 0)
end

fiber.run(function()
    print('                      io, ns  fiber.io, ns  ratio')
    for _, width in ipairs({16, 80, 1000}) do
        local line, count = ('x'):rep(width - 1) .. '\n', math.floor(BYTES / width)
        for _, case in ipairs({{'write', write}, {'lines', read}}) do
            local peer, own = best(case[2], io.open, line, count), best(case[2], fiber.io.open, line, count)
            print(('%s of %4d bytes %8.0f %13.0f %6.2f'):format(case[1], width,
                peer / count * 1e9, own / count * 1e9, own / peer))
        end
    end
end)
os.remove(path)
