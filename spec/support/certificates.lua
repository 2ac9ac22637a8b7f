-- Certificates on EC keys, made in a temporary directory.
local process = require('spec.support.process')

local SCRIPT = [[
    set -e; cd "$(mktemp -d)"; pwd
    request() {
        openssl req -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
            -keyout "$1.key" -subj "/O=Spec/CN=$1" -addext "$2" -new
    }
    # usage: issue NAME EXTENSION DAYS SIGNER
    issue() {
        if [ "$4" = "$1" ]; then signer="-key $1.key"; else signer="-CA $4.pem -CAkey $4.key"; fi
        request "$1" "$2" >"$1.csr"
        openssl x509 -req -in "$1.csr" -copy_extensions copy -days "$3" $signer -out "$1.pem"
    }
    authority=basicConstraints=critical,CA:TRUE
    here=subjectAltName=DNS:localhost,IP:127.0.0.1,DNS:*.wild.test
]]

local RECIPES = {
    ca = 'issue ca $authority 2 ca',
    server = 'issue server $here 2 ca',
    client = 'issue client subjectAltName=DNS:client.test,URI:urn:spec:1,IP:::1 2 ca',
    expired = 'issue expired $here -1 ca',
    localhost = 'issue localhost basicConstraints=CA:FALSE 2 ca',
    stranger = 'issue stranger $here 2 stranger',
    chained = 'issue middle $authority 2 ca; issue chained $here 2 middle; '
        .. 'cat middle.pem >>chained.pem',
}

-- Makes `ca`, `server` and those that are named. Has `path(file)`, `ca` (its path), `remove()`,
-- and `of(name [, options])`, which adds `cert` and `key` to the options.
return function(...)
    local steps = {SCRIPT}
    for _, name in ipairs({'ca', 'server', ...}) do
        steps[#steps + 1] = RECIPES[name]
    end
    local result = process.shell(table.concat(steps, '\n'))
    assert(result.status == 0, result.stderr)
    local directory = result.stdout:match('[^\n]+')
    local certificates = {directory = directory, ca = directory .. '/ca.pem'}

    function certificates.path(file)
        return directory .. '/' .. file
    end

    function certificates.of(name, options)
        options = options or {}
        options.cert, options.key = certificates.path(name .. '.pem'),
            certificates.path(name .. '.key')
        return options
    end

    function certificates.shell(command)
        local outcome = process.shell(('cd %s && %s'):format(process.quote(directory), command))
        assert(outcome.status == 0, outcome.stderr)
        return outcome.stdout
    end

    function certificates.remove()
        process.shell('rm -r ' .. process.quote(directory))
    end

    return certificates
end
