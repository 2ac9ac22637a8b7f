/* Puts OpenSSL's failures into words that name the cause. */
#pragma once

#include <openssl/ssl.h>
#include <stdio.h>

struct cause {
    char text[400];
};

#define cause_set(cause, ...) (void)snprintf((cause)->text, sizeof((cause)->text), __VA_ARGS__)

/* OpenSSL's words for an error code. */
const char *cause_reason(unsigned long code);

/* For a call on `ssl` that has just failed, leaving its errors on the thread's queue. `host` is the
 * name that the peer's certificate had to have. */
void diagnose(const SSL *ssl, const char *host, struct cause *cause);
