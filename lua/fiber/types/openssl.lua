---@meta fiber.openssl
-- The C module under fiber.tls. It is private. No call here waits.

---What connections share: a side, a certificate, and the authorities to trust.
---@class fiber.openssl.Context

---One connection. The stream owns it once it has been given its transport.
---@class fiber.openssl.Session

---@class fiber.openssl
---@field version string Of the library that is loaded.
local openssl = {}

---@param is_server boolean
---@param verifies_peer boolean
---@param cert? string
---@param key? string
---@param ca_file? string
---@param ca_path? string
---@return fiber.openssl.Context? context
---@return string message
function openssl.new_context(is_server, verifies_peer, cert, key, ca_file, ca_path) end

---@param context fiber.openssl.Context
---@param host string '' for any.
---@param alpn string Each protocol after a byte with its length.
---@return fiber.openssl.Session session
---@return lightuserdata transport
function openssl.new_session(context, host, alpn) end

---Gives it what its stream had read ahead.
---@param session fiber.openssl.Session
---@param bytes string
function openssl.feed(session, bytes) end

---@param session fiber.openssl.Session
---@return fiber.tls.Info? info Nil if it is closed, or its handshake is not complete.
function openssl.describe(session) end

return openssl
