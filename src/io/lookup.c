#include "io/lookup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void run(struct errand *errand)
{
    struct lookup *lookup = container_of(errand, struct lookup, errand);
    lookup->status = getaddrinfo(lookup->host, lookup->service, &lookup->hints, &lookup->addresses);
    lookup->failure = errno;
}

static void destroy(struct errand *errand)
{
    struct lookup *lookup = container_of(errand, struct lookup, errand);
    if (lookup->addresses != NULL)
        freeaddrinfo(lookup->addresses);
    free(lookup->host);
    free(lookup->service);
}

struct lookup *lookup_start(struct loop *loop, const char *host, const char *service,
                            const struct addrinfo *hints)
{
    struct lookup *lookup = malloc(sizeof(*lookup));
    if (lookup == NULL)
        return NULL;
    *lookup = (struct lookup){
        .errand = {.run = run, .destroy = destroy},
        .host = host != NULL ? strdup(host) : NULL,
        .service = strdup(service),
        .hints = *hints,
    };
    bool is_copied = lookup->service != NULL && (host == NULL || lookup->host != NULL);
    int failure = is_copied ? errand_start(&lookup->errand, loop) : ENOMEM;
    if (failure == 0)
        return lookup;
    destroy(&lookup->errand);
    free(lookup);
    errno = failure;
    return NULL;
}
