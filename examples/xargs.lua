-- Runs a command once for each line of standard input, with that line as its last argument.
-- Several run at once, and yet their output comes whole and in the order of the lines.
--
--     find . -name '*.lua' | lua xargs.lua 4 wc -l
--
-- The status is that of xargs: 123 if a command failed, 125 if one was killed, 126 if it cannot be
-- run, and 127 if it was not found. On Ctrl-C or SIGTERM, the commands that have begun finish.
local fiber = require('fiber')

local ENOENT = 2

local workers = tonumber(arg[1] or '')
if not (workers and arg[2]) then
    io.stderr:write('usage: xargs.lua WORKERS COMMAND [ARGUMENT...]\n')
    os.exit(2)
end

local function run(line, stop)
    if line == '' or stop:is_closed() then
        return nil
    end
    local argv = {}
    for i = 2, #arg do
        argv[i - 1] = arg[i]
    end
    argv[#argv + 1] = line
    local result, err = fiber.io.run(argv)
    return result or {error = err}
end

fiber.main(function(scope, stop)
    local status
    local lines = scope:source(fiber.io.stdin:lines(), {stop = stop})
    for _, result in scope:map(lines, run, {workers = workers, args = {stop}}):each() do
        if result.error then
            io.stderr:write('xargs: ', tostring(result.error), '\n')
            return result.error.errno == ENOENT and 127 or 126
        end
        assert(fiber.io.stdout:write(result.stdout))
        assert(fiber.io.stderr:write(result.stderr))
        if result.code ~= 0 then
            status = math.max(status or 0, result.signal and 125 or 123)
        end
    end
    return status
end)
