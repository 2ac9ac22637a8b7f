-- Running Lua programs in a subprocess, under the same VM as the specs.
local process = {}

process.vm = assert(os.getenv('FIBER_VM'), 'run the specs with `make test`')
process.is_luajit = process.vm == 'luajit'
-- May be several words, as under an emulator.
process.interpreter = os.getenv('LUA_PROGRAM')
process.build = os.getenv('FIBER_BUILD')

-- Only a hang meets this limit.
local TIME_LIMIT = 60

function process.quote(text)
    return "'" .. text:gsub("'", "'\\''") .. "'"
end

function process.read_file(path)
    local file = assert(io.open(path, 'rb'))
    local text = file:read('*a')
    file:close()
    return text
end

-- Writes a temporary file, which the caller removes.
function process.temporary_file(text)
    local path = os.tmpname()
    local file = assert(io.open(path, 'wb'))
    assert(file:write(text))
    file:close()
    return path
end

-- Runs a shell command. Returns {status, stdout, stderr}; a signal gives 128 + its number.
function process.shell(command, stdin)
    local input, errors = process.temporary_file(stdin or ''), os.tmpname()
    local pipe = assert(io.popen(('exec 2>%s; timeout -s KILL %d sh -c %s <%s; printf "\\n%%d" $?')
        :format(errors, TIME_LIMIT, process.quote(command), input)))
    local stdout, status = pipe:read('*a'):match('^(.*)\n(%d+)$')
    pipe:close()
    local stderr = process.read_file(errors)
    os.remove(input)
    os.remove(errors)
    return {status = tonumber(status), stdout = stdout, stderr = stderr}
end

-- Runs a script. Options: `prefix` (shell words before the interpreter, such as variables),
-- `flags` (the interpreter's), `args` (shell words after the script) and `stdin` (text).
function process.run_file(path, options)
    options = options or {}
    return process.shell(table.concat({
        options.prefix or '', process.interpreter, options.flags or '', process.quote(path),
        options.args or '',
    }, ' '), options.stdin)
end

-- Runs `source` as a script, with `fiber` already required on its first line.
function process.run(source, options)
    local path = process.temporary_file("local fiber = require('fiber') " .. source)
    local result = process.run_file(path, options)
    os.remove(path)
    result.path = path
    return result
end

-- The output of `source`, which must exit with status 0 and leave stderr empty.
function process.output(source, options)
    local result = process.run(source, options)
    if result.status ~= 0 or result.stderr ~= '' then
        error(('status %d\n%s%s'):format(result.status, result.stdout, result.stderr), 2)
    end
    return result.stdout
end

return process
