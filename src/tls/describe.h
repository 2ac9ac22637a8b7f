/* What a handshake has agreed on, as Lua tables. */
#pragma once

#include <lua.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

/* Both allocate, so the caller keeps a reference: a finalizer may close the stream. */
void describe_connection(lua_State *L, const SSL *ssl);

/* `scratch` is an empty memory BIO. `names` may be NULL. */
void describe_certificate(lua_State *L, const X509 *certificate, const GENERAL_NAMES *names,
                          BIO *scratch);
