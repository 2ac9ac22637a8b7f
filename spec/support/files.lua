-- For the specs of files.
local fio = require('fiber.fio')
local native = require('spec.support.native')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local files = {}

function files.write(path, text, mode)
    local file = assert(io.open(path, mode or 'wb'))
    file:write(text)
    file:close()
    return path
end

-- As sockets.test. The test gets a path in a directory of its own, and that directory.
function files.test(test)
    return sockets.test(function()
        local directory = assert(fio.tempdir())
        local ok, err = pcall(test, directory .. '/file', directory)
        sockets.close_all()
        assert(fio.rmtree(directory))
        assert(ok, err)
    end)
end

local PRELUDE = [[
    local path = arg[1]
    local function await_disk()
        while disk('waiting') == 0 do fiber.sleep(0.001) end
    end
    local function count_descriptors() return #fiber.fio.listdir('/proc/self/fd') end
    local function contents() return io.open(path):read('*a') end
]]

-- Runs `source` over disk.c. Its `path` names a file that holds `text`, and `redirection` may use
-- that as "$file". Returns the result of process.run, with the file's last contents as `file`.
function files.run_on_disk(text, source, redirection)
    local path = process.temporary_file(text)
    local result = process.run(native.require('disk') .. PRELUDE .. source, {
        prefix = ('file=%s; %s'):format(path, native.preload('disk')),
        args = '"$file" ' .. (redirection or ''),
    })
    result.file = process.read_file(path)
    os.remove(path)
    return result
end

-- The output of such a script, which must end well; and the file's contents.
function files.output_on_disk(...)
    local result = files.run_on_disk(...)
    assert(result.status == 0 and result.stderr == '', result.stdout .. result.stderr)
    return result.stdout, result.file
end

return files
