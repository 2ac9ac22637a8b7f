#include "tls/session.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Four records go out in one system call. No more than that is ever left to send later. */
    LARGEST_WRITE = 4 * SSL3_RT_MAX_PLAIN_LENGTH,
    READS_PER_CALL = 16,
    /* The failure of a connection that ends without a close_notify. */
    CUT = ECONNABORTED,
};

static struct session *session_of(struct transport *transport)
{
    return (struct session *)transport;
}

/* SSL_get_error goes by the thread's queue of errors, which other libraries share. */
static void begin_call(struct session *session)
{
    session->wire.reads_left = READS_PER_CALL;
    if (ERR_peek_error() != 0)
        ERR_clear_error();
}

static int break_down(struct session *session)
{
    session->cause = session->cause != NULL ? session->cause : malloc(sizeof(struct cause));
    if (session->cause != NULL)
        diagnose(session->ssl, session->host, session->cause);
    ERR_clear_error();
    return session->failure = -EPROTO;
}

/* For a call of OpenSSL that reads, and has given nothing. Returns 0 at the end of the input. */
static int note_lack(struct session *session, int result)
{
    int error = SSL_get_error(session->ssl, result);
    int below = session->wire.read_result;
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN)
        return break_down(session);
    if (error == SSL_ERROR_WANT_READ && below != 0)
        return below == -EAGAIN ? below : (session->failure = below);
    if (!session->is_established || (error == SSL_ERROR_WANT_READ && !session->is_input_stopped))
        return session->failure = -CUT;
    session->has_input_ended = true;
    return 0;
}

/* Returns 0 once the handshake is complete. A failure to send is left for a later call to find:
 * a peer that has left may have sent an alert first, or all of its data. */
static int establish(struct transport *transport)
{
    struct session *session = session_of(transport);
    if (session->is_established)
        return session->failure == -EPROTO ? -EPROTO : 0;
    if (session->failure != 0)
        return session->failure;
    begin_call(session);
    int result = SSL_do_handshake(session->ssl);
    session->is_established = result == 1;
    result = result == 1 ? 0 : note_lack(session, result);
    wire_send(&session->wire);
    /* Another fiber may be waiting for the same handshake, whose input is now gone. */
    if (result != -EAGAIN)
        transport->wake(transport);
    return result;
}

static bool has_buffered_input(const struct session *session)
{
    return SSL_has_pending(session->ssl) || wire_has_input(&session->wire);
}

static ssize_t read_session(struct transport *transport, char *bytes, size_t room)
{
    struct session *session = session_of(transport);
    int result = session->failure != 0 ? session->failure : establish(transport);
    if (result != 0 || session->has_input_ended)
        return result;
    begin_call(session);
    size_t total = 0;
    do {
        size_t count = 0;
        if (SSL_read_ex(session->ssl, bytes + total, room - total, &count) != 1) {
            result = note_lack(session, 0);
            break;
        }
        total += count;
    } while (total < room && (!session->wire.is_drained || has_buffered_input(session)));
    session->has_had_data |= total > 0;
    transport->has_input = session->failure != 0 || session->has_input_ended ||
                           (result != -EAGAIN && has_buffered_input(session));
    wire_send(&session->wire);
    return total > 0 ? (ssize_t)total : result;
}

static ssize_t write_session(struct transport *transport, const char *bytes, size_t size)
{
    struct session *session = session_of(transport);
    int result = session->has_output_ended ? -EPIPE : establish(transport);
    if (result != 0)
        return result;
    size = size < LARGEST_WRITE ? size : LARGEST_WRITE;
    begin_call(session);
    if (SSL_write_ex(session->ssl, bytes, size, &size) != 1)
        result = break_down(session);
    int failure = wire_send(&session->wire);
    return result != 0 ? result : failure != 0 ? failure : (ssize_t)size;
}

static void send_close_notify(struct session *session)
{
    if (session->is_established && session->failure != -EPROTO && !session->has_output_ended) {
        SSL_shutdown(session->ssl);
        ERR_clear_error();
        wire_send(&session->wire);
    }
    session->has_output_ended = true;
}

static int shut_down_session(struct transport *transport, int directions)
{
    struct session *session = session_of(transport);
    session->is_input_stopped |= (directions & TRANSPORT_READ) != 0;
    if (directions & TRANSPORT_WRITE)
        send_close_notify(session);
    return transport->lower->methods->shut_down(transport->lower, directions);
}

/* In TLS 1.3 a client is done before the server has judged its certificate. Only a server that
 * asks for one sends its signature algorithms, and whatever it sends next is the verdict. */
static bool awaits_verdict(const struct session *session)
{
    SSL *ssl = session->ssl;
    return session->is_established && !session->has_had_data && !SSL_is_server(ssl) &&
           SSL_version(ssl) >= TLS1_3_VERSION &&
           SSL_get_sigalgs(ssl, -1, NULL, NULL, NULL, NULL, NULL) > 0 &&
           !SSL_SESSION_has_ticket(SSL_get_session(ssl));
}

static int finish_session(struct transport *transport)
{
    struct session *session = session_of(transport);
    session->is_closed = true;
    ssize_t count = awaits_verdict(session) ? read_session(transport, &(char){0}, 1) : 0;
    send_close_notify(session);
    return count == -EPROTO || (count == -EAGAIN && awaits_verdict(session)) ? (int)count : 0;
}

static const char *explain_session(struct transport *transport, int failure, const char **type)
{
    const struct session *session = session_of(transport);
    if (failure != -session->failure || (failure != CUT && failure != EPROTO))
        return NULL;
    *type = failure == CUT && session->is_established ? "Truncated" : "TlsError";
    if (failure == EPROTO)
        return session->cause != NULL ? session->cause->text : "TLS failed";
    return session->is_established
               ? "the connection was cut without a TLS close_notify, so the data may be truncated"
               : "the peer closed the connection during the TLS handshake";
}

/* The server's order of preference counts. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *unused)
{
    (void)unused;
    const struct session *session = SSL_get_app_data(ssl);
    if (session->alpn_size == 0)
        return SSL_TLSEXT_ERR_NOACK;
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_size, session->alpn,
                                        (unsigned)session->alpn_size, offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* A name that is not acknowledged is forgotten when the client resumes. */
static int accept_name(SSL *ssl, int *alert, // NOLINT(readability-non-const-parameter)
                       void *unused)
{
    (void)ssl, (void)alert, (void)unused;
    return SSL_TLSEXT_ERR_OK;
}

void session_prepare_context(SSL_CTX *context)
{
    SSL_CTX_set_tlsext_servername_callback(context, accept_name);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

/* Servers that share a context take one another's tickets, and a client that resumes is not
 * verified again. So a ticket is good only where the same name is asked for. */
static bool bind_tickets(SSL *ssl, const char *host)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)host, strlen(host), digest) != NULL &&
           SSL_set_session_id_context(ssl, digest, sizeof(digest)) == 1;
}

static bool set_host(SSL *ssl, const char *host)
{
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
    if (*host == '\0')
        return true;
    if (SSL_is_server(ssl) && !bind_tickets(ssl, host))
        return false;
    /* An address is no name, and RFC 6066 forbids it in SNI. */
    if (X509_VERIFY_PARAM_set1_ip_asc(checks, host) == 1)
        return true;
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    return X509_VERIFY_PARAM_set1_host(checks, host, 0) == 1 &&
           (SSL_is_server(ssl) || SSL_set_tlsext_host_name(ssl, host) == 1);
}

static bool set_up(struct session *session, SSL_CTX *context)
{
    SSL *ssl = session->ssl = SSL_new(context);
    BIO *bio = ssl != NULL ? wire_new_bio(&session->wire) : NULL;
    if (bio == NULL)
        return false;
    SSL_set_bio(ssl, bio, bio);
    if (SSL_is_server(ssl))
        SSL_set_accept_state(ssl);
    else
        SSL_set_connect_state(ssl);
    return SSL_set_app_data(ssl, session) == 1 && set_host(ssl, session->host) &&
           (SSL_is_server(ssl) ||
            SSL_set_alpn_protos(ssl, session->alpn, (unsigned)session->alpn_size) == 0);
}

struct session *session_new(SSL_CTX *context, const char *host, const char *alpn, size_t alpn_size)
{
    static const struct transport_methods methods = {
        .read = read_session,
        .write = write_session,
        .establish = establish,
        .shut_down = shut_down_session,
        .finish = finish_session,
        .close = session_delete,
        .explain = explain_session,
    };
    size_t host_size = strlen(host) + 1;
    struct session *session = calloc(1, sizeof(*session) + alpn_size + host_size);
    if (session == NULL)
        return NULL;
    /* Data may come with the handshake's last message. */
    session->transport = (struct transport){.methods = &methods, .has_input = true};
    session->wire.layer = &session->transport;
    session->alpn_size = alpn_size;
    memcpy(session->alpn, alpn, alpn_size);
    session->host = memcpy(session->alpn + alpn_size, host, host_size);
    bool is_set_up = set_up(session, context);
    ERR_clear_error();
    if (is_set_up)
        return session;
    session_delete(&session->transport);
    return NULL;
}

void session_delete(struct transport *transport)
{
    struct session *session = session_of(transport);
    if (session->handle != NULL)
        *session->handle = NULL;
    SSL_free(session->ssl);
    BIO_free(session->wire.early);
    OPENSSL_free(session->wire.output.data);
    free(session->cause);
    free(session);
}
