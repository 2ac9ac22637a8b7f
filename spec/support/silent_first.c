/* A getaddrinfo for LD_PRELOAD, which sends no query: second.test is 127.0.0.2, then 127.0.0.1. */
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = (__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints != NULL ? *hints : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    if (host == NULL || strcmp(host, "second.test") != 0)
        return real(host, service, &numeric, found);
    numeric.ai_socktype = SOCK_STREAM;
    int status = real("127.0.0.2", service, &numeric, found);
    return status != 0 ? status : real("127.0.0.1", service, &numeric, &(*found)->ai_next);
}
