/* A getaddrinfo for LD_PRELOAD, which sends no query.
 *   gated.test   127.0.0.1, once the file $GATE is gone; it first creates $GATE.reached
 *   both.test    ::1 and 127.0.0.1
 *   list.test    the addresses in $ADDRESSES, which has spaces between them
 *   busy.test    no answer, for now
 *   other names  not found */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void pass_gate(const char *gate)
{
    char reached[PATH_MAX];
    snprintf(reached, sizeof(reached), "%s.reached", gate);
    close(open(reached, O_CREAT | O_WRONLY, 0600));
    while (access(gate, F_OK) == 0)
        usleep(1000);
}

/* Joins one result for each address. The GNU C library frees such a chain entry by entry. */
static int find_listed(__typeof__(getaddrinfo) *real, const char *service,
                       const struct addrinfo *hints, struct addrinfo **found)
{
    char list[256];
    snprintf(list, sizeof(list), "%s", getenv("ADDRESSES"));
    struct addrinfo **end = found;
    *end = NULL;
    for (char *rest, *host = strtok_r(list, " ", &rest); host; host = strtok_r(NULL, " ", &rest)) {
        real(host, service, hints, end);
        while (*end != NULL)
            end = &(*end)->ai_next;
    }
    return *found != NULL ? 0 : EAI_NONAME;
}

__attribute__((visibility("default"))) int getaddrinfo(const char *host, const char *service,
                                                       const struct addrinfo *hints,
                                                       struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = (__typeof__(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints != NULL ? *hints : (struct addrinfo){0};
    const char *gate = getenv("GATE");
    if (host != NULL && !(numeric.ai_flags & AI_NUMERICHOST)) {
        if (gate != NULL && strcmp(host, "gated.test") == 0) {
            pass_gate(gate);
            host = "127.0.0.1";
        } else if (strcmp(host, "list.test") == 0) {
            return find_listed(real, service, hints, found);
        } else if (strcmp(host, "busy.test") == 0) {
            return EAI_AGAIN;
        } else if (strcmp(host, "both.test") == 0) {
            /* Without a host, the C library gives the loopback addresses. */
            host = NULL;
            service = service != NULL ? service : "0";
            numeric.ai_flags &= ~(AI_PASSIVE | AI_CANONNAME);
        }
    }
    numeric.ai_flags |= AI_NUMERICHOST;
    return real(host, service, &numeric, found);
}
