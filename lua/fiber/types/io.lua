---@meta
-- The part of the C module that does I/O.

---@class fiber.core.IO
---@field [string] any The methods of a stream, which stream.lua gives to the class.
local core = {}

---Numbers by name, in the groups family, type, protocol, level, option, flags (of a lookup),
---message_flags and errno; and for files flag, mode, seek and kind.
---@type table<string, table<string, integer>>
core.constants = {}

---@param number? integer
---@return integer before
function core.swap_errno(number) end

---@param number integer
---@return string
function core.explain_errno(number) end

---Runs one of src/io/system_operations.c on the blocking pool.
---@param operation string
---@param ... userdata|string|number|nil A file that `open` has given, texts and numbers.
---@return any result
---@return any err If there is no result.
function core.system_call(operation, ...) end

---The same, holding the thread.
core.system_call_now = core.system_call

---@class fiber.ReadOptions
---@field chunk? integer The most bytes to return.
---@field delimiter? string|string[]

---A socket, a pipe, a terminal or a file, with a read buffer.
---@class fiber.Stream
local Stream = {}

---Reads `what` bytes, or up to and including a delimiter. A read that fails consumes nothing.
---@param what integer|string|fiber.ReadOptions
---@param timeout? number
---@return string? data Less at the end of the stream, and then ''.
---@return fiber.Error? err
function Stream:read(what, timeout) end

---Like read, but too few bytes are an 'EndOfStream' error.
---@param size integer
---@param timeout? number
---@return string? data
---@return fiber.Error? err
function Stream:read_exactly(size, timeout) end

---Waits for at least one byte, and returns what has come.
---@param size? integer The most to return.
---@param timeout? number
---@return string? data '' at the end.
---@return fiber.Error? err
function Stream:read_some(size, timeout) end

---Iterates over lines, without their LF or CRLF, or a byte order mark. A failure is raised.
---@param timeout? number For each line.
---@return fun(): string?
function Stream:lines(timeout) end

---Returns what has arrived, without waiting.
---@param size? integer
---@return string? data Nil, with EAGAIN, if nothing has.
---@return fiber.Error? err
function Stream:sysread(size) end

---Sets the most bytes that a read up to a delimiter may return.
---@param size integer
function Stream:set_limit(size) end

---@param data string
---@param timeout? number
---@return integer? size
---@return fiber.Error? err
function Stream:write(data, timeout) end

---Writes what goes out without waiting.
---@param data string
---@return integer? written Nil, with EAGAIN, if nothing does.
---@return fiber.Error? err
function Stream:syswrite(data) end

---@param timeout? number
---@return boolean is_ready
---@return fiber.Error? err
function Stream:readable(timeout) end

---@param timeout? number
---@return boolean is_ready
---@return fiber.Error? err
function Stream:writable(timeout) end

---@return integer
function Stream:fd() end

---@return boolean
function Stream:is_terminal() end

---The errno of the last call, or 0.
---@return integer
function Stream:errno() end

---The text of errno().
---@return string?
function Stream:error() end

---@type table
core.stream_metatable = {}

---Puts a `struct transport` (src/io/transport.h) on top of the stream, which then owns it.
---@param layer lightuserdata
---@return string read_ahead The bytes that were in the buffer, which is now empty.
function core.add_transport(stream, layer) end

---Completes a handshake and sends the leftovers, in turn with the writers.
---@param timeout? number
---@param syncs? boolean
---@return true? ok
---@return fiber.Error? err
function core.flush_stream(stream, timeout, syncs) end

function core.set_stream_buffer(stream, size) end

---@return boolean
function core.is_stream_behind(value) end

---@type lightuserdata, lightuserdata, lightuserdata
core.append_to_stream, core.view_line, core.take_line = nil, nil, nil

---@param timeout? number
---@return string?
function core.read_line(stream, timeout) end

---@return boolean? ok False if the result is to be had from await_close.
---@return fiber.Error? err
function core.close_stream(stream) end

---Waits while a closed stream's last bytes are being taken, and takes over telling of their loss.
---@return true? ok
---@return fiber.Error? err
function core.await_close(stream) end

---@param io_stdin? file*
---@return fiber.Stream
function core.standard_stream(number, io_stdin) end

---@return fiber.Stream? stream
---@return fiber.Error? err
function core.open_file(path, mode) end

---@param new_offset? integer
---@return integer? inode
---@return integer offset
---@return string head
---@return string tail
function core.place_in_file(stream, sample_size, new_offset) end

---@param supplier {[1]: fiber.Cond, [2]: fun(): any}
---@return fiber.Stream? stream
---@return fiber.Error? err
function core.open_supplied(supplier) end

---@param bytes? string
---@param is_alerted? boolean
---@return boolean? wants_more
---@return integer? taken
function core.supply(stream, bytes, is_alerted) end

-- The calls of src/lua/io/socket.c. One that would have to wait gives false and an errno.

---@param protocol? integer
---@return fiber.Stream? socket
---@return fiber.Error err
function core.socket_open(family, type, protocol) end

---@return fiber.Stream? first
---@return any second_or_error
function core.socket_pair(family, type, protocol) end

---@return fiber.Stream? stream
---@return fiber.Error err
function core.socket_adopt(fd) end

function core.socket_disown(stream) end

---@return integer|false|nil fd
function core.socket_fd(value) end

---@param is_on? boolean
---@return boolean? is_on
---@return fiber.Error? err
function core.socket_nonblock(socket, is_on) end

---@return boolean? ok
---@return any err
function core.socket_connect(socket, host, port) end

---@return true? ok
---@return fiber.Error err
function core.socket_bind(socket, host, port) end

---@return true? ok
---@return fiber.Error err
function core.socket_listen(socket, backlog) end

---@return fiber.Stream|false|nil connection
---@return any address_or_error
function core.socket_accept(socket) end

---@param ... any The host and the port.
---@return integer|false|nil count
---@return any err
function core.socket_send(socket, data, flags, ...) end

---@param flags? integer
---@return any data
---@return any address_or_error
function core.socket_receive(socket, size, flags) end

---@param is_quiet? boolean Leave errno() as it is.
---@return fiber.Address? address
---@return fiber.Error? err
function core.socket_address(socket, is_peers, is_quiet) end

---@return true? ok
---@return fiber.Error? err
function core.socket_shutdown(stream, stops_reading, stops_writing) end

---@param second_value? integer
---@return true? ok
---@return fiber.Error? err
function core.socket_set_option(socket, level, option, value, second_value) end

---@param is_text? boolean
---@return any value
---@return any second_value_or_error
function core.socket_get_option(socket, level, option, is_text) end

---@class fiber.core.Child
---@field wait fun(self: fiber.core.Child, timeout?: number): 'exit'|'signal'|nil, any
---@field signal fun(self: fiber.core.Child, number: integer): true?, fiber.Error?

---@return fiber.core.Child? child
---@return any pid_or_error
---@return fiber.Stream stdin
---@return fiber.Stream stdout
---@return fiber.Stream stderr
function core.spawn(owner, argv, environment, directory, starts_group, stdin, stdout, stderr) end

---@type table<string, integer>
core.signal_numbers = {}

---@param names string[]
---@param numbers integer[]
---@return fiber.Channel?
---@return fiber.Error?
function core.subscribe_to_signals(names, numbers) end

---@class fiber.core
---@field io fiber.core.IO
