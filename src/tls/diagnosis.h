/* Puts OpenSSL's failures into words that name the cause. */
#pragma once

#include <openssl/ssl.h>

#include "tls/cause.h"

/* For a call on `ssl` that has just failed, leaving its errors on the thread's queue. `host` is the
 * name that the peer's certificate had to have. */
void diagnose(const SSL *ssl, const char *host, struct cause *cause);
