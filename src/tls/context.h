/* What connections share: a side, a certificate, and the authorities to trust. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>

#include "tls/diagnosis.h"

/* Each path may be NULL, but `key` only if `cert` is. */
struct context_options {
    bool is_server;
    bool verifies_peer;
    const char *cert;
    const char *key;
    const char *ca_file;
    const char *ca_path;
};

/* Reads the files. Returns NULL with `cause` set if it cannot. */
SSL_CTX *context_new(const struct context_options *options, struct cause *cause);
