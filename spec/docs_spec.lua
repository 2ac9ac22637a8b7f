-- The samples in the docs. A `lua` block is a whole script, and a `text` block right after it is
-- its output. A `lua fragment` block is only compiled. A `lua file NAME` block is saved for the
-- page's `sh run` blocks, whose output is checked likewise.
local lfs = require('lfs')
local process = require('spec.support.process')

local pages = {'README.md'}
for name in lfs.dir('docs') do
    pages[#pages + 1] = name:match('%.md$') and 'docs/' .. name or nil
end
table.sort(pages)

local function each_block(text)
    return text:gmatch('()\n```([^\n]*)\n(.-\n)```()')
end

local function check_sample(source, expected)
    local path = process.temporary_file(source)
    local result = process.run_file(path)
    os.remove(path)
    assert.same({status = 0, stderr = '', stdout = expected or result.stdout}, result)
end

local function check_command(command, files, expected)
    local directory = process.shell('mktemp -d').stdout:match('[^\n]+')
    for name, source in pairs(files) do
        os.rename(process.temporary_file(source), directory .. '/' .. name)
    end
    local result = process.shell(('cd %s; lua() { %s "$@"; }; %s'):format(directory,
        process.interpreter, command))
    os.execute('rm -r ' .. directory)
    assert.same({status = 0, stderr = '', stdout = expected}, result)
end

local function has_heading(path, anchor)
    for heading in process.read_file(path):gmatch('\n#+ ([^\n]+)') do
        if heading:lower():gsub('[^%w_ -]', ''):gsub(' ', '-') == anchor then
            return true
        end
    end
    return false
end

for _, page in ipairs(pages) do
    local text, files = process.read_file(page), {}
    describe(page, function()
        for start, kind, source, finish in each_block(text) do
            local name = 'sample at line ' .. select(2, text:sub(1, start):gsub('\n', '')) + 1
            local output = text:match('^%s*```text\n(.-\n)```', finish)
            if kind == 'lua' then
                it(name, function() check_sample(source, output) end)
            elseif kind:find('^lua file ') then
                files[kind:match('%S+$')] = source
            elseif kind == 'sh run' then
                it(name, function() check_command(source, files, output) end)
            elseif kind == 'lua fragment'
                and not (process.is_luajit and source:find('<close>')) then
                it(name, function() assert(load(source)) end)
            end
        end

        it('links only to what exists', function()
            for target, anchor in text:gmatch('%]%(([%w_./-]*)#?([%w_-]*)%)') do
                local path = target == '' and page or page:gsub('[^/]*$', '') .. target
                assert(lfs.attributes(path), path)
                assert(anchor == '' or has_heading(path, anchor), path .. '#' .. anchor)
            end
        end)
    end)
end

describe('the reference', function()
    it('names every function of the module', function()
        local text = process.read_file('docs/reference.md')
        for name, value in pairs(require('fiber')) do
            assert(type(value) ~= 'function' or text:find('fiber%.' .. name .. '%f[^%w_]'), name)
        end
    end)
end)
