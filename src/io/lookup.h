/* getaddrinfo, as a blocking call. */
#pragma once

#include <netdb.h>

#include "io/blocking.h"

struct lookup {
    struct blocking_call call;
    char *host;
    char *service;
    struct addrinfo hints;
    /* getaddrinfo's result, and its errno for EAI_SYSTEM. */
    int status;
    int failure;
    struct addrinfo *addresses;
};

/* `host` may be NULL. Returns NULL, with errno set, if it cannot start. */
struct lookup *lookup_start(struct loop *loop, const char *host, const char *service,
                            const struct addrinfo *hints);
