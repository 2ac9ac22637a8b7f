#include "tls/diagnosis.h"

#include <openssl/err.h>
#include <stdbool.h>
#include <string.h>

const char *cause_reason(unsigned long code)
{
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason != NULL ? reason : "OpenSSL gives no reason";
}

static void blame_certificate(long verdict, const char *whose, const char *host,
                              struct cause *cause)
{
    const char *reason = X509_verify_cert_error_string(verdict);
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
        reason = "no subjectAltName does, and a common name does not count";
        /* fall through */
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        cause_set(cause, "the %s's certificate does not match the host name '%s' (%s)", whose, host,
                  reason);
        break;
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
        cause_set(cause, "cannot verify the %s's certificate: no trusted authority signed it (%s)",
                  whose, reason);
        break;
    default:
        cause_set(cause, "cannot verify the %s's certificate: %s", whose, reason);
    }
}

/* For the reasons whose own words mislead, or say too little. It follows "the server" or so. */
static const char *reword(int reason, bool is_established)
{
    switch (reason) {
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
    case SSL_R_UNKNOWN_PROTOCOL:
        return is_established ? "sent bytes that are not TLS" : "does not speak TLS";
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
        return "speaks plain HTTP, not TLS";
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_VERSION_TOO_LOW:
        return "has no TLS version that is new enough";
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return "sent no certificate, and one is required";
    case SSL_R_NO_APPLICATION_PROTOCOL:
    case SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL:
        return "has none of the protocols in alpn";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
        return "requires a client certificate";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return "does not trust the authority that signed our certificate";
    default:
        return NULL;
    }
}

void diagnose(const SSL *ssl, const char *host, struct cause *cause)
{
    const char *peer = SSL_is_server(ssl) ? "client" : "server";
    unsigned long code = ERR_peek_last_error();
    int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;
    const char *deed = reword(reason, SSL_get_current_cipher(ssl) != NULL);
    if (reason == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        blame_certificate(SSL_get_verify_result(ssl), peer, host, cause);
    } else if (deed != NULL) {
        cause_set(cause, "the %s %s (%s)", peer, deed, cause_reason(code));
    } else if (reason > SSL_AD_REASON_OFFSET) {
        cause_set(cause, "the %s ended the connection with the TLS alert '%s'", peer,
                  SSL_alert_desc_string_long(reason - SSL_AD_REASON_OFFSET));
    } else {
        cause_set(cause, "TLS failed: %s", cause_reason(ERR_peek_error()));
    }
}
