-- nginx and redis-server on loopback, each in a temporary directory of its own.
local process = require('spec.support.process')
local socket = require('socket')

local servers = {}

local ATTEMPTS = 5

local function run(command)
    local result = process.shell(command)
    assert(result.status == 0, result.stderr)
    return (result.stdout:gsub('\n$', ''))
end

local function write_file(path, text)
    local file = assert(io.open(path, 'wb'))
    assert(file:write(text))
    file:close()
end

local function exists(path)
    local file = io.open(path)
    return file ~= nil and file:close()
end

-- Ports that the system picks. Nothing listens on them on return.
function servers.free_ports(count)
    local listeners, ports = {}, {}
    for index = 1, count do
        listeners[index] = assert(socket.bind('127.0.0.1', 0))
        ports[index] = math.floor(tonumber((select(2, listeners[index]:getsockname()))))
    end
    for _, listener in ipairs(listeners) do
        listener:close()
    end
    return ports
end

-- The server lives until its shell's input ends, so it goes even if the specs crash. It must write
-- `pid` once it listens. Another process may take a port first, hence the further attempts.
local function start(directory, port_count, make_command, fixed_ports)
    for _ = 1, ATTEMPTS do
        local ports = fixed_ports or servers.free_ports(port_count)
        local shell = assert(io.popen(([[
            cd %s; PATH=$PATH:/usr/sbin
            { %s; touch ended; } >log 2>&1 </dev/null &
            read -r line; [ -e ended ] || kill "$(cat pid)"; wait
            [ "$line" = again ] && rm -f ended pid || rm -r "$PWD"
        ]]):format(process.quote(directory), make_command(ports)), 'w'))
        while not exists(directory .. '/pid') and not exists(directory .. '/ended') do
            socket.sleep(0.005)
        end
        local function tell(line)
            shell:write(line, '\n')
            shell:close()
        end
        if not exists(directory .. '/ended') then
            local server = {directory = directory, ports = ports}
            function server.stop() tell('stop') end
            function server.signal(name) run(('kill -%s $(cat %s/pid)'):format(name, directory)) end
            function server.restart()
                tell('again')
                server.stop = start(directory, port_count, make_command, ports).stop
            end
            return server
        end
        tell('again')
    end
    error(run(('cat %s/log; rm -r %s'):format(process.quote(directory), process.quote(directory))))
end

local NGINX_CONFIGURATION = [[
    daemon off; master_process off; pid pid; error_log stderr;
    events { worker_connections 1000; }
    http {
        access_log off;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
        scgi_temp_path .;
        client_max_body_size 0; absolute_redirect off;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        ssl_client_certificate cert.pem; ssl_verify_client optional;
        server {
            listen 127.0.0.1:%d; listen 127.0.0.1:%d ssl http2; listen unix:%s/socket;
            listen 127.0.0.1:%d http2;
            root .;
            location = /hello { add_header X-Mixed-Case value; return 200 'hello'; }
            location = /connection { return 200 $connection; }
            location = /client { return 200 '$remote_addr $ssl_client_verify'; }
            location /echo { return 200 '$request_method $request_uri'; }
            location = /moved { return 302 /hello; }
            location = /to-client { return 302 /client; }
            location = /hang-up { return 444; }
            location = /loop { return 302 /loop; }
            location = /zipped { gzip on; gzip_types *; alias large; }
            location /files/ { dav_methods PUT DELETE; create_full_put_path on; }
        }
        server { listen 127.0.0.1:%d ssl http2; keepalive_requests 5; return 200; }
    }
]]

-- Has `http`, `https` and `h2c` (base URLs), `certificate` and `key` (self-signed, for 127.0.0.1),
-- `brief` (HTTP/2 that ends each connection after five requests), `unix_socket`,
-- `large` (the content of /large) and `stop()`.
function servers.nginx()
    local directory = run('mktemp -d')
    run(([[cd %s && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes \
        -keyout key.pem -out cert.pem -days 2 -subj /CN=spec -addext subjectAltName=IP:127.0.0.1
    ]]):format(process.quote(directory)))
    local lines = {}
    for number = 1, 100000 do
        lines[number] = number .. '\0\255\r\n'
    end
    local large = table.concat(lines)
    write_file(directory .. '/large', large)
    local nginx = start(directory, 4, function(ports)
        -- Run by root, nginx would give its directory to another user.
        local user = run('id -u') == '0' and 'user root;' or ''
        write_file(directory .. '/nginx.conf',
            user .. NGINX_CONFIGURATION:format(ports[1], ports[2], directory, ports[3], ports[4]))
        return 'nginx -p "$PWD" -e stderr -c nginx.conf'
    end)
    nginx.http = 'http://127.0.0.1:' .. nginx.ports[1]
    nginx.https = 'https://127.0.0.1:' .. nginx.ports[2]
    nginx.h2c = 'http://127.0.0.1:' .. nginx.ports[3]
    nginx.brief = 'https://127.0.0.1:' .. nginx.ports[4]
    nginx.certificate, nginx.key = directory .. '/cert.pem', directory .. '/key.pem'
    nginx.unix_socket, nginx.large = directory .. '/socket', large
    return nginx
end

-- Has `port`, `unix_socket`, `signal(name)`, one `restart()` and `stop()`.
function servers.redis()
    local directory = run('mktemp -d')
    local redis = start(directory, 1, function(ports)
        return ("redis-server --bind 127.0.0.1 --port %d --unixsocket socket --save '' "
            .. '--pidfile pid'):format(ports[1])
    end)
    redis.port, redis.unix_socket = redis.ports[1], directory .. '/socket'
    return redis
end

return servers
