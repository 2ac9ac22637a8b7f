/* Preloaded, it lets only as many threads start as THREADS_ALLOWED says. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument)
{
    static atomic_long attempts;
    const char *allowed = getenv("THREADS_ALLOWED");
    if (allowed != NULL && attempts++ >= strtol(allowed, NULL, 10))
        return EAGAIN;
    __typeof__(&pthread_create) next = dlsym(RTLD_NEXT, "pthread_create");
    return next(thread, attributes, body, argument);
}
