local fiber = require('fiber')
local helpers = require('spec.support.helpers')
local process = require('spec.support.process')
local sockets = require('spec.support.sockets')

local test = sockets.test

local function start(example, argument)
    local command = ('exec %s examples/%s.lua %s'):format(process.interpreter, example, argument)
    return sockets.keep(fiber.io.spawn({'sh', '-c', command}, {stderr = 'pipe'}))
end

describe('examples/pipeline.lua', function()
    local TEXT = 'The cat, the hat.\n\nA "cat" and the -- bat\n'

    local function run(args, stdin)
        local result = process.run_file('examples/pipeline.lua', {args = args, stdin = stdin})
        return {result.status, result.stdout .. result.stderr}
    end

    it('sums up a file or standard input, whatever its line ends', function()
        local expected = {0, 'lines: 3\nwords: 10\n'
            .. 'commonest: the (3), cat (2), a (1), and (1), bat (1)\n'
            .. 'longest: line 3, of 22 bytes\n'}
        local path = process.temporary_file(TEXT)
        assert.same(expected, run(path))
        os.remove(path)
        assert.same(expected, run('-', '\239\187\191' .. (TEXT:gsub('\n', '\r\n'))))
        assert.same(expected, run('', TEXT:sub(1, -2)))
        assert.same(expected, run('', (TEXT:gsub(' the', '\194\160\27[1;32mthe\27[0m'))))
        assert.same({0, 'lines: 0\nwords: 0\ncommonest: none\n'}, run('', ''))
    end)

    it('counts a word alike in any letter case, and between any punctuation', function()
        helpers.assert_contains(run('', '“Été,” ÉTÉ… ‘été’—«Été» "été"...don’t DON\'T Мир мир')[2],
            "commonest: été (5), don't (2), мир (2)\n")
    end)

    it('keeps the order of many blocks, and fails if a stage does', function()
        local lines = (('x'):rep(999) .. '\n'):rep(1200)
        local longest = ('y'):rep(1000) .. '\n'
        helpers.assert_contains(run('', (lines .. longest):rep(2))[2], 'longest: line 1201,')
        local failed = run('', lines .. '\0' .. lines .. '\0')
        assert.equal(1, failed[1])
        assert.matches('^pipeline: line 1201 has a NUL byte[^\n]*\n$', failed[2])
    end)

    it('fails if it cannot write its totals', function()
        local failed = run('>/dev/full', TEXT)
        assert.equal(1, failed[1])
        helpers.assert_contains(failed[2], 'No space left')
    end)

    it('ends quietly if its reader has left', test(function()
        local pipeline = start('pipeline', '-')
        pipeline.stdout:close()
        pipeline.stdin:close()
        assert.same({'', 128 + 13, 'SIGPIPE'}, {pipeline.stderr:read({}), pipeline:wait()})
    end))

    it('shows its progress on a terminal', test(function()
        local terminal = sockets.keep(fiber.io.spawn(
            {'script', '-qec', process.interpreter .. ' examples/pipeline.lua', '/dev/null'}))
        helpers.assert_contains(terminal.stdout:read('MB/s'), '\r0 lines')
        terminal.stdin:write('one\n\4')
        helpers.assert_contains(terminal.stdout:read({}), '\r\27[Klines: 1')
        assert.equal(0, terminal:wait())
    end))

    it('says what is wrong with its argument', function()
        assert.same({1, 'pipeline: absent.txt: No such file or directory\n'}, run('absent.txt'))
        assert.same({1, 'pipeline: spec: Is a directory\n'}, run('spec'))
        assert.same({1, 'pipeline: expected one file, or `-` for standard input\n'}, run('a b'))
    end)

    it('counts every line that it has read when Ctrl-C comes', test(function()
        -- What the pipeline leaves in the pipe, wc counts.
        local shell = sockets.keep(fiber.io.spawn({'sh', '-c',
            ("sh -c 'echo $$; exec %s examples/pipeline.lua'; wc -l"):format(process.interpreter)}))
        local pid, sent = shell.stdout:lines()(), 0
        local function send()
            sent = sent + assert(shell.stdin:write(('seven b\n'):rep(2 ^ 15))) / 8
        end
        send()
        sockets.keep(fiber.io.spawn({'kill', '-INT', pid}))
        local first_line
        repeat
            send()
            first_line = shell.stdout:read('\n', 0)
        until first_line
        shell.stdin:close()
        local output = first_line .. shell.stdout:read({})
        local counted, left = output:match('^interrupted.-\nlines: (%d+).*\n%s*(%d+)\n$')
        assert.equal(sent, counted + left)
        helpers.assert_contains(output, ('words: %d\n'):format(2 * counted))
    end))

    it('sums up, and dies of the signal, while its input is silent', test(function()
        for _, signal in ipairs({'SIGINT', 'SIGTERM'}) do
            local pipeline = start('pipeline', '-')
            pipeline.stdin:write(('word\n'):rep(20000))
            pipeline:kill(signal)
            assert.equal(signal, (select(2, pipeline:wait())))
            assert.matches('^interrupted.*\nlines: %d+\n', pipeline.stdout:read({}))
        end
    end))
end)

describe('examples/xargs.lua', function()
    local function run(args, stdin)
        local result = process.run_file('examples/xargs.lua', {args = args, stdin = stdin})
        return {result.status, result.stdout, result.stderr}
    end

    it('runs commands at once, and keeps their output in order', function()
        -- The first command cannot end before the last has run.
        local gate = os.tmpname()
        os.remove(gate)
        finally(function() os.remove(gate) end)
        local command = ('echo "$0"; case $0 in a*) until [ -e %s ]; do sleep 0.01; done;; '
            .. 'z) touch %s;; esac; echo "$0" >&2'):format(gate, gate)
        assert.same({0, 'a  $(b)\n*\nz\n', 'a  $(b)\n*\nz\n'},
            run('2 sh -c ' .. process.quote(command), 'a  $(b)\r\n\n*\nz'))
    end)

    it('has the status of xargs', function()
        assert.same({123, '1\n3\n', ''}, run('2 sh -c', 'echo 1\nexit 7\necho 3\n'))
        assert.same({125, '', ''}, run('2 sh -c', 'kill $$\nexit 1\n'))
        assert.equal(126, run('2 ./README.md', 'a\n')[1])
        local absent = run('2 no-such-command', 'a\nb\n')
        assert.equal(127, absent[1])
        assert.matches('^xargs: [^\n]*no%-such%-command[^\n]*\n$', absent[3])
        assert.equal(2, run('echo', '')[1])
    end)

    it('finishes the command that has begun at SIGTERM, and begins no other', test(function()
        local xargs = start('xargs', '1 sh -c')
        xargs.stdin:write('kill $PPID; sleep 0.1; echo finished\necho begun\n')
        assert.same({'finished\n', 128 + 15, 'SIGTERM'}, {xargs.stdout:read({}), xargs:wait()})
    end))

    it('ends quietly when its reader leaves', function()
        assert.same({status = 0, stdout = 'y\n', stderr = ''}, process.shell(
            ('yes 2>/dev/null | %s examples/xargs.lua 2 echo | head -1'):format(
                process.interpreter)))
    end)
end)

describe("the README's first example", function()
    it('fails the script when a stage fails', function()
        local source = process.read_file('README.md'):match('```lua[^\n]*\n(.-)```')
        local result = process.run(source, {stdin = '/dev/null/missing\n'})
        assert.same({1, ''}, {result.status, result.stdout})
        helpers.assert_contains(result.stderr, 'cksum: /dev/null/missing')
    end)
end)

describe('examples/chat.lua', function()
    local function open_room()
        local chat = start('chat', 0)
        local port = chat.stdout:read('\n'):match('^listening on 127.0.0.1:(%d+)\n$')
        return chat, function(name)
            local client = sockets.connect(port)
            client:write(name .. '\r\n')
            assert.equal('What is your name?\nWelcome, ' .. name .. '.\n', client:read('.\n'))
            return client
        end, port
    end

    it('passes lines on, tells who comes and goes, and stops at Ctrl-C', test(function()
        local chat, join = open_room()
        local ann, bob = join('ann'), join('bob')
        bob:write('hello\27[2J\n')
        assert.equal('* bob has joined\nbob: hello [2J\n', ann:read('J\n'))
        bob:linger(true, 0)
        bob:close()
        assert.equal('* bob has left\n', ann:read('\n'))
        chat:kill('INT')
        assert.same({'* the server is stopping\n', 0, ''},
            {ann:read({}), chat:wait(), chat.stderr:read({})})
    end))

    it('answers a client that has already said all', test(function()
        local client = sockets.connect((select(3, open_room())))
        client:write('ann')
        client:shutdown('W')
        assert.equal('What is your name?\nWelcome, ann.\n', client:read({}))
    end))

    it('drops a client that does not read, and the others miss nothing', test(function()
        local _, join = open_room()
        local _, talker, listener = join('deaf'), join('talker'), join('listener')
        local count, heard, others = 5000, 0, {}
        fiber.create(talker.write, talker, (('x'):rep(4000) .. '\n'):rep(count))
        for line in listener:lines() do
            if #line == #'talker: ' + 4000 then
                heard = heard + 1
            else
                others[#others + 1] = line
            end
            if heard == count then
                break
            end
        end
        assert.same({count, {'* deaf has left'}}, {heard, others})
    end))
end)
