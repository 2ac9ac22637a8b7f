#include "io/lookup.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void run(struct blocking_call *call)
{
    struct lookup *lookup = container_of(call, struct lookup, call);
    errno = 0;
    lookup->status = getaddrinfo(lookup->host, lookup->service, &lookup->hints, &lookup->addresses);
    lookup->failure = errno;
    if (lookup->status == 0 || lookup->status == EAI_SYSTEM)
        return;
    /* A resolver that cannot open its files or sockets says that the name is unknown. */
    int spare = open("/", O_RDONLY | O_CLOEXEC);
    if (spare >= 0)
        close(spare);
    else
        lookup->failure = errno;
    if (lookup->failure == EMFILE || lookup->failure == ENFILE)
        lookup->status = EAI_SYSTEM;
}

static void destroy(struct completion *completion)
{
    struct lookup *lookup = container_of(completion, struct lookup, call.completion);
    if (lookup->addresses != NULL)
        freeaddrinfo(lookup->addresses);
    free(lookup);
}

struct lookup *lookup_start(struct loop *loop, const char *host, const char *service,
                            const struct addrinfo *hints)
{
    size_t service_size = strlen(service) + 1;
    size_t host_size = host != NULL ? strlen(host) + 1 : 0;
    struct lookup *lookup = malloc(sizeof(*lookup) + service_size + host_size);
    if (lookup == NULL)
        return NULL;
    char *names = (char *)(lookup + 1);
    *lookup = (struct lookup){
        .call = {.completion.destroy = destroy, .run = run, .lane = BLOCKING_LOOKUPS},
        .service = memcpy(names, service, service_size),
        .host = host != NULL ? memcpy(names + service_size, host, host_size) : NULL,
        .hints = *hints,
    };
    errno = blocking_call_start(&lookup->call, loop);
    return errno == 0 ? lookup : NULL;
}
