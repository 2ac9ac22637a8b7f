/* What libcurl has no option for, and must be asked of OpenSSL. These do nothing if libcurl uses
 * another library. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

/* libcurl matches the host against a certificate's common name if that has no alternative names,
 * which RFC 9525 forbids. This has the handshake refuse such a certificate. */
void tls_refuse_common_name(CURL *easy);

/* Whether that is why the handshake has failed. */
bool tls_has_refused_common_name(CURL *easy);

/* Whether the connection holds bytes that it has taken from its socket and not passed on. */
bool tls_has_unread_bytes(CURL *easy);
