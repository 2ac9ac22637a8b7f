#include "http/tls.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

static bool names_a_host(const X509 *certificate)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    bool has_host = false;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        int type = sk_GENERAL_NAME_value(names, i)->type;
        has_host |= type == GEN_DNS || type == GEN_IPADD;
    }
    GENERAL_NAMES_free(names);
    return has_host;
}

static int verify(int is_trusted, X509_STORE_CTX *chain)
{
    if (!is_trusted || X509_STORE_CTX_get_error_depth(chain) > 0 ||
        names_a_host(X509_STORE_CTX_get0_cert(chain)))
        return is_trusted;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_APPLICATION_VERIFICATION);
    return 0;
}

static CURLcode on_context(CURL *easy, void *context, void *unused)
{
    (void)easy, (void)unused;
    /* Other libraries pass a context of their own kind. */
    if (strncmp(curl_version_info(CURLVERSION_NOW)->ssl_version, "OpenSSL/", 8) == 0)
        SSL_CTX_set_verify(context, SSL_CTX_get_verify_mode(context), verify);
    return CURLE_OK;
}

void tls_refuse_common_name(CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_context);
}

bool tls_has_refused_common_name(CURL *easy)
{
    long verdict = X509_V_OK;
    curl_easy_getinfo(easy, CURLINFO_SSL_VERIFYRESULT, &verdict);
    return verdict == X509_V_ERR_APPLICATION_VERIFICATION;
}

bool tls_has_unread_bytes(CURL *easy)
{
    const struct curl_tlssessioninfo *session = NULL;
    curl_easy_getinfo(easy, CURLINFO_TLS_SSL_PTR, &session);
    return session != NULL && session->backend == CURLSSLBACKEND_OPENSSL &&
           session->internals != NULL && SSL_has_pending(session->internals);
}
