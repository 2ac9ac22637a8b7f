/* One TLS connection, as a layer of a stream. */
#pragma once

#include <openssl/ssl.h>

#include "tls/diagnosis.h"
#include "tls/wire.h"

struct session {
    struct transport transport;
    /* If not NULL, it is set to NULL when the session is freed. */
    struct session **handle;
    SSL *ssl;
    struct wire wire;
    bool is_established;
    bool has_had_data;
    /* Its stream is, while the session still sees the last bytes off. */
    bool is_closed;
    /* The peer has sent its close_notify. */
    bool has_input_ended;
    /* This side has shut the input down, so an end without close_notify is no cut. */
    bool is_input_stopped;
    bool has_output_ended;
    /* Minus an errno. -EPROTO ends both directions, and `cause` explains it. */
    int failure;
    struct cause *cause;
    const char *host;
    size_t alpn_size;
    /* `host` follows. */
    unsigned char alpn[];
};

/* Once for each context, before its first session. */
void session_prepare_context(SSL_CTX *context);

/* `host` is what a verified certificate must be for: a name, an address, or "" for any. `alpn` has
 * each protocol after a byte with its length. Returns NULL if there is no memory. The stream that
 * it is added to frees it. */
struct session *session_new(SSL_CTX *context, const char *host, const char *alpn, size_t alpn_size);

/* For one that no stream has. */
void session_delete(struct transport *transport);
