-- Counts the lines and words of a text, on all cores and in flat memory:
--     read blocks of lines -> count each on a thread -> add the counts up, in the text's order
-- usage: lua5.4 pipeline.lua [FILE]    standard input for `-` or no FILE
-- Ctrl-C or SIGTERM ends the input; every line that has been read is still counted.
package.path = (arg[0]:match('^.*/') or '') .. '?.lua;' .. package.path
local fiber = require('fiber')
local word_count = require('word_count')

local BLOCK_SIZE = 512 * 1024

local function complain(message)
    io.stderr:write('pipeline: ', tostring(message), '\n')
    return 1
end

local function blocks_of(input)
    local has_more = true
    return function()
        if has_more then
            local block = assert(input:read(BLOCK_SIZE))
            has_more = #block == BLOCK_SIZE
            return has_more and block .. assert(input:read('\n')) or block
        end
    end
end

local function show_progress(totals)
    local start = fiber.now()
    for _, time in fiber.ticker(0.2):each() do
        io.stderr:write(('\r%d lines, %.0f MB, %.0f MB/s\27[K')
            :format(totals.lines, totals.bytes / 1e6, totals.bytes / 1e6 / (time - start)))
    end
end

fiber.main(function(scope, stop)
    local input, err = fiber.io.stdin, 'expected one file, or `-` for standard input'
    if #arg == 1 and arg[1] ~= '-' then
        input, err = fiber.io.open(arg[1])
    end
    if #arg > 1 or not input then
        return complain(err)
    end
    scope:background(function()
        stop:get()
        input:shutdown('R')
    end)

    local totals, is_watched = word_count.new_totals(), fiber.io.stderr:is_terminal()
    if is_watched then
        scope:background(show_progress, totals)
    end

    local blocks = scope:source(blocks_of(input))
    local counts = scope:map(blocks, 'word_count.count', {executor = fiber.executor.global()})
    for _, count in counts:each() do
        local is_text, why = totals:add(count)
        if not is_text then
            return complain(why)
        end
    end

    io.stderr:write(is_watched and '\r\27[K' or '')
    local note = stop:is_closed() and 'interrupted: every line that was read has been counted\n'
    local written, failure = fiber.io.stdout:write((note or '') .. totals:describe())
    return not written and complain(failure)
end)
