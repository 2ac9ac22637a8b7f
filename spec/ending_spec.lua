-- Every way in which a script ends, with every kind of unfinished work.
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')

local OPTIONS = {prefix = 'env --default-signal'}

-- A signal has arrived by the time that `send` returns. Notes go to stderr, as stdout may be
-- closed.
local PRELUDE = [[
    local function send(name) io.popen('kill -' .. name .. ' $PPID'):close() end
    local function note(text) io.stderr:write('<', text, '>') end
    local function block() fiber.channel():get() end
]]

local function run(source)
    return process.run(PRELUDE .. source, OPTIONS)
end

local function run_with_closed_output(source)
    local path = process.temporary_file("local fiber = require('fiber') " .. PRELUDE .. source)
    local result = process.shell(('exec 3>&1; { env --default-signal %s %s; echo $? >&3; } | true')
        :format(process.interpreter, path))
    os.remove(path)
    return {status = tonumber(result.stdout), stderr = result.stderr}
end

local function notes_of(result)
    local notes = {}
    for text in result.stderr:gmatch('<([%a ]+)>') do
        notes[#notes + 1] = text
    end
    return table.concat(notes, ', ')
end

-- `says` is part of what stderr must have. Without it, it must have nothing but notes.
local ENDINGS = {
    ['its last line'] = {source = '', status = 0, is_natural = true},
    ['an error'] = {source = "error('boom')", status = 1, says = 'boom'},
    ['Ctrl-C'] = {source = "send('INT') block()", status = 130, says = 'interrupted!'},
    ['SIGTERM'] = {source = "send('TERM') block()", status = 143},
    ['SIGHUP'] = {source = "send('HUP') block()", status = 129},
    ['a closed output, by a stream'] = {
        source = "while true do assert(fiber.io.stdout:write('x')) end", status = 141,
        run = run_with_closed_output,
    },
    ['a closed output, by print'] = {
        source = "while true do print('x') end", status = 141, run = run_with_closed_output,
    },
    ['fail_fast'] = {
        source = "fiber.configure({fail_fast = true}) fiber.new(error, 'boom') block()",
        status = 1, says = 'boom',
    },
}

-- Each is a function that has `finish` called while it is unfinished.
local WORK = {
    ['a deferred function'] = {notes = 'deferred', source = [[fiber.scope(function(scope)
        scope:defer(function() fiber.sleep(0.001) note('deferred') end)
        finish()
    end)]]},
    ['a saga'] = {notes = 'undone', source = [[fiber.saga.run({
        {name = 'first', action = function() end,
            compensate = function() fiber.sleep(0.001) note('undone') end},
        {name = 'second', action = function() finish() end},
    })]]},
    ['a shielded scope'] = {notes = 'saved, saved', source = [[fiber.scope(function(scope)
        local go = fiber.promise()
        local function save() go:await() fiber.sleep(0.001) note('saved') end
        scope:spawn(fiber.shield, fiber.gather, {save, save})
        scope:spawn(function() pcall(block) go:resolve() end)
        fiber.yield()
        finish()
    end)]]},
}

for name, ending in pairs(ENDINGS) do
    local function finish(source, status, says)
        local result = (ending.run or run)(source)
        assert.equal(status or ending.status, result.status, result.stderr)
        says = says or ending.says
        if says then
            helpers.assert_contains(result.stderr, says)
        else
            -- A shell may name the signal.
            assert.matches('^%a*%s*$', (result.stderr:gsub('<[%a ]+>', '')))
        end
        return result
    end

    describe('a script that ends by ' .. name, function()
        for kind, work in pairs(WORK) do
            it('cleans up ' .. kind .. ' of another fiber', function()
                assert.equal(work.notes, notes_of(finish(('local finish = block fiber.create('
                    .. 'function() %s end) fiber.yield() fiber.yield() fiber.yield() %s')
                    :format(work.source, ending.source))))
            end)

            -- A saga returns its step's error, and an ending by the last line is no event.
            if not ending.is_natural and not (kind == 'a saga' and ending.source:find('^error')
                or kind == 'a saga' and ending.source:find('assert')) then
                it('cleans up ' .. kind .. ' of the main fiber', function()
                    assert.equal(work.notes, notes_of(finish(
                        ('local function finish() %s end %s'):format(ending.source, work.source))))
                end)
            end
        end

        it(ending.is_natural and 'leaves its child running' or 'ends its child', function()
            local result = finish([[
                local child = fiber.io.spawn({'sleep', '60'}, {stderr = 'null'})
                note(tostring(child.pid):gsub('%d', function(d) return string.char(97 + d) end))
            ]] .. ending.source)
            local pid = notes_of(result):gsub('.', function(letter) return letter:byte() - 97 end)
            assert.equal(ending.is_natural == true, process.shell('kill -9 ' .. pid).status == 0)
        end)

        it('lets a child finish with the input that it was given', function()
            local path = os.tmpname()
            finally(function() os.remove(path) end)
            finish(([[fiber.io.spawn({'sh', '-c', 'sort >$0.new; mv $0.new $0', %q}).stdin
                :write('b\na\n') ]]):format(path) .. ending.source)
            process.shell(ending.is_natural and ('until [ -s %s ]; do :; done'):format(path) or '')
            assert.equal('a\nb\n', process.read_file(path))
        end)

        it('fails if a put is stuck, and unwinds that', function()
            assert.equal('unwound', notes_of(finish([[fiber.create(function()
                local orders = fiber.channel()
                pcall(orders.put, orders, 'order')
                note('unwound')
            end) ]] .. ending.source, ending.is_natural and 1 or nil,
                ending.is_natural and 'loses its message' or nil)))
        end)
    end)
end

describe('os.exit', function()
    for _, call in ipairs({'os.exit(0)', 'os.exit(0, true)'}) do
        it('runs no clean-up, and keeps its status: ' .. call, function()
            local result = run(('local finish = block fiber.create(function() %s end) '
                .. "fiber.create(error, 'boom') %s"):format(WORK['a saga'].source, call))
            assert.same({0, ''}, {result.status, notes_of(result)})
        end)
    end
end)

describe('the exit status', function()
    local HANDLED = 'fiber.configure({on_error = function() end}) '
    local UNJOINED = "local f = fiber.new(error, 'boom') f:set_joinable(true) fiber.yield() "
    for name, case in pairs({
        ['an uncaught error'] = {1, "fiber.create(error, 'boom')"},
        ['a future that nobody awaited'] = {1, "fiber.async(error, 'boom')"},
        ['a failure that was never joined'] = {1, UNJOINED},
        ['one whose handle was collected'] = {1, 'do ' .. UNJOINED .. [[ end
            local count = 0
            local default = fiber.configure().on_error
            fiber.configure({on_error = function(...) count = count + 1 default(...) end})
            repeat collectgarbage() fiber.yield() until count == 1]]},
        ['one that was joined, even after fiber.run'] = {0, UNJOINED .. 'fiber.run() f:join()'},
        ['a message that is lost in a select'] =
            {1, 'fiber.new(fiber.select, {{put = fiber.channel(), value = 1}})'},
        ["a daemon's stuck put"] =
            {0, 'local ch = fiber.channel() fiber.new(ch.put, ch, 1):set_daemon(true)'},
        ['an abandoned fiber'] = {1, 'fiber.new(fiber.shield, block)'},
        ["an on_error of the user's"] = {0, HANDLED .. UNJOINED .. "fiber.create(error, 'boom')"},
        ['an on_error that fails'] =
            {1, "fiber.configure({on_error = error}) fiber.create(error, 'boom')"},
        ["a race's loser"] = {0, "fiber.race({function() error('boom') end, fiber.yield})"},
        ['fiber.tarantool'] = {0, "require('fiber.tarantool') fiber.create(error, 'boom')"},
    }) do
        it(('is %d after %s'):format(case[1], name), function()
            local result = run(case[2])
            assert.equal(case[1], result.status, result.stderr)
            assert.is_true(case[1] == 0 or result.stderr ~= '')
        end)
    end
end)

describe('an error object that ends the main fiber', function()
    for name, source in pairs({
        ['its own'] = "assert(fiber.io.open('/no/such'))",
        ["another fiber's"] = "assert(select(2, fiber.async(fiber.io.open, '/no/such'):await()))",
    }) do
        it('names the line, if it is ' .. name, function()
            for _, flags in ipairs({'', '-l fiber'}) do
                local result = process.run('\n' .. source, {flags = flags})
                helpers.assert_contains(result.stderr, result.path .. ':2:')
            end
        end)
    end
end)

describe('a signal', function()
    local STUCK = "fiber.create(function() pcall(block) fiber.shield(function() %s end) end) "
    local started

    -- They wait for the time limit while the others run.
    setup(function()
        started = {}
        for name, source in pairs({
            signal = STUCK:format('while true do end') .. "send('TERM') block()",
            error = STUCK:format('fiber.sleep(1000)') .. "error('boom')",
        }) do
            local path = process.temporary_file("local fiber = require('fiber') " .. PRELUDE
                .. 'os.remove(arg[0]) ' .. source)
            started[name] = io.popen(('%s %s %s 2>&1; echo $?')
                :format(OPTIONS.prefix, process.interpreter, path))
        end
    end)

    it("waits for the main fiber's shield", function()
        for name, status in pairs({INT = 130, TERM = 143}) do
            local result = run(([[
                fiber.shield(fiber.gather,
                    {function() send(%q) fiber.sleep(0.001) note('saved') end})
                note('went on')]]):format(name))
            assert.same({status, 'saved'}, {result.status, notes_of(result)})
        end
    end)

    it('ends a main fiber that swallows it', function()
        local result = run("fiber.create(function() pcall(block) note('unwound') end) "
            .. "pcall(send, 'TERM') while true do pcall(fiber.sleep, 1000) end")
        assert.same({143, 'unwound'}, {result.status, notes_of(result)})
    end)

    it('ends a blocking read', function()
        -- The signal is sent once the process sleeps, and the pipe stays open for as long as that
        -- lives.
        local result = run([[io.popen('until grep -q "^State:.S" /proc/$PPID/status; do :; done; '
            .. 'kill $PPID; while kill -0 $PPID 2>&-; do sleep 0.01; done'):read() note(
                'went on')]])
        assert.same({143, ''}, {result.status, notes_of(result)})
    end)

    it('that comes twice at once, as from timeout(1), counts once', function()
        local result = run("fiber.create(function() pcall(block) note('unwound') end) "
            .. "fiber.shield(function() io.popen('kill $PPID; kill $PPID'):close() end) block()")
        assert.same({143, 'unwound'}, {result.status, notes_of(result)})
    end)

    it('ends the process at once if it is the second', function()
        local result = run(STUCK:format("send('HUP') note('went on')") .. "send('TERM') block()")
        assert.same({129, ''}, {result.status, notes_of(result)})
    end)

    it('is left alone if it is ignored or watched', function()
        assert.equal('TERM\n', process.output(PRELUDE .. [[
            local signals = fiber.signal('TERM')
            send('HUP') send('TERM') print(signals:get())]], {prefix = 'env --ignore-signal=HUP'}))
    end)

    it('cuts clean-up short at the time limit, and so does an error', function()
        for name, status in pairs({signal = 143, error = 1}) do
            local text = started[name]:read('*a')
            started[name]:close()
            helpers.assert_contains(text, 'did not finish its clean-up')
            assert.equal(status, tonumber(text:match('(%d+)\n$')))
        end
    end)
end)

if not process.is_luajit then
    it('a __close of the main fiber gets the cancellation of a signal, and can print', function()
        local result = run([[
            local _ <close> = setmetatable({}, {__close = function(_, err) note(err.type) end})
            local _ <close> = setmetatable({}, {__close = function() note('inner') end})
            send('TERM') block()]])
        assert.matches('^<inner><FiberIsCancelled>%a*%s*$', result.stderr)
    end)
end

it('a path cannot begin a line of a report', function()
    local result = process.run([[
        fiber.create(function() assert(fiber.fio.rmtree('no\nforged')) end)
        fiber.run()
        assert(fiber.io.open('no\nforged'))
    ]])
    assert.equal(2, select(2, result.stderr:gsub('no\n\tforged', '')), result.stderr)
end)
