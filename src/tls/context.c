#include "tls/context.h"

#include <openssl/err.h>

/* Without this, OpenSSL would stop all fibers to ask at the terminal. */
static int refuse_passphrase(char *passphrase, // NOLINT(readability-non-const-parameter)
                             int size, int is_writing, void *was_asked)
{
    (void)passphrase, (void)size, (void)is_writing;
    if (was_asked != NULL)
        *(bool *)was_asked = true;
    return -1;
}

static bool blame_file(struct cause *cause, const char *option, const char *path, const char *what)
{
    unsigned long code = ERR_peek_error();
    int library = ERR_GET_LIB(code);
    if (library == ERR_LIB_SSL || library == ERR_LIB_SYS)
        cause_set(cause, "cannot use %s '%s': %s", option, path, cause_reason(code));
    else
        cause_set(cause, "%s '%s' holds no valid %s in PEM format", option, path, what);
    return false;
}

static bool load_identity(SSL_CTX *context, const struct context_options *options,
                          struct cause *cause)
{
    if (SSL_CTX_use_certificate_chain_file(context, options->cert) != 1)
        return blame_file(cause, "cert", options->cert, "certificate");
    bool is_encrypted = false;
    SSL_CTX_set_default_passwd_cb_userdata(context, &is_encrypted);
    bool is_loaded = SSL_CTX_use_PrivateKey_file(context, options->key, SSL_FILETYPE_PEM) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    /* A key of another algorithm than the certificate's loads, and fails only this check. */
    if (is_loaded && SSL_CTX_check_private_key(context) == 1)
        return true;
    if (is_encrypted) {
        cause_set(cause, "key '%s' is encrypted with a passphrase; `openssl pkey` decrypts it",
                  options->key);
    } else if (is_loaded || ERR_GET_LIB(ERR_peek_error()) == ERR_LIB_X509) {
        cause_set(cause, "key '%s' does not match the certificate in '%s'", options->key,
                  options->cert);
    } else {
        blame_file(cause, "key", options->key, "private key");
    }
    return false;
}

static bool load_authorities(SSL_CTX *context, const struct context_options *options,
                             struct cause *cause)
{
    const char *file = options->ca_file;
    const char *directory = options->ca_path;
    if (file != NULL && SSL_CTX_load_verify_file(context, file) != 1)
        return blame_file(cause, "ca_file", file, "certificate");
    /* SSL_CTX_load_verify_dir would split the path at a colon. */
    if (directory != NULL && SSL_CTX_load_verify_store(context, directory) != 1)
        return blame_file(cause, "ca_path", directory, "certificate");
    if (file == NULL && directory == NULL)
        SSL_CTX_set_default_verify_paths(context);
    /* Browsers and Java pick their certificate by the authorities that the server names. */
    if (file != NULL && directory == NULL && options->is_server)
        SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(file));
    /* As for curl, an intermediate authority may be the one that is trusted. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return true;
}

static void set_policy(SSL_CTX *context)
{
    static const unsigned char session_owner[] = "fiber.tls";
    /* The system's configuration may ask for more. */
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    /* An idle connection holds no buffers, and the chain that is sent is the one in `cert`. */
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(context, 1);
    /* Clients resume by a ticket, which costs the server no memory. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 1);
    SSL_CTX_set_session_id_context(context, session_owner, sizeof(session_owner));
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
}

SSL_CTX *context_new(const struct context_options *options, struct cause *cause)
{
    ERR_clear_error();
    SSL_CTX *context = SSL_CTX_new(options->is_server ? TLS_server_method() : TLS_client_method());
    if (context == NULL) {
        cause_set(cause, "cannot start OpenSSL: %s", cause_reason(ERR_peek_error()));
    } else {
        set_policy(context);
        if ((options->cert != NULL && !load_identity(context, options, cause)) ||
            (options->verifies_peer && !load_authorities(context, options, cause))) {
            SSL_CTX_free(context);
            context = NULL;
        }
    }
    ERR_clear_error();
    return context;
}
