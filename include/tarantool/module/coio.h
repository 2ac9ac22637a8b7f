/* Descriptors and blocking calls. */
#pragma once

enum { COIO_READ = FIBER_READABLE, COIO_WRITE = FIBER_WRITABLE };

/* The events that are ready; 0 after the timeout or a cancellation. */
static inline int coio_wait(int fd, int events, double timeout)
{
    struct tarantool_call call = tarantool_begin("wait_fd", fd, timeout);
    events &= COIO_READ | COIO_WRITE;
    call.text = events & COIO_READ ? "rw" : "w";
    call.text_size = events == (COIO_READ | COIO_WRITE) ? 2 : 1;
    return events != 0 && tarantool_run(&call) ? (int)call.result : 0;
}

static inline int coio_close(int fd)
{
    lua_State *L = luaT_state();
    if (L != NULL && lua_checkstack(L, 1))
        fiber_api_for_tarantool()->fd_closing(L, fd);
    return close(fd);
}

/* Returns the status of fiber.h's blocking_call, and leaves the stack as it was. */
static inline int tarantool_block(fiber_callback *run, fiber_callback *discard, void *data,
                                  double timeout)
{
    lua_State *L = luaT_state();
    if (L == NULL || !lua_checkstack(L, 3)) {
        if (discard != NULL)
            discard(data);
        return FIBER_FAILED;
    }
    int status = fiber_api_for_tarantool()->blocking_call(L, run, discard, data, timeout);
    if (status < 0)
        tarantool_absorb_error(L);
    return status;
}

struct tarantool_task {
    ssize_t (*function)(va_list);
    va_list arguments;
    ssize_t result;
    int failure;
};

static inline void tarantool_run_task(void *data)
{
    struct tarantool_task *task = (struct tarantool_task *)data;
    errno = 0;
    task->result = task->function(task->arguments);
    task->failure = errno;
}

/* Calls `function` on another thread, and gives its result and its errno. No cancellation ends
 * the wait. */
static inline ssize_t coio_call(ssize_t (*function)(va_list), ...)
{
    struct tarantool_task task;
    task.function = function;
    task.result = -1;
    task.failure = ENOMEM;
    va_start(task.arguments, function);
    tarantool_block(tarantool_run_task, NULL, &task, FIBER_FOREVER);
    va_end(task.arguments);
    errno = task.failure;
    return task.result;
}

/* Strict ISO C hides getaddrinfo. */
#ifdef AI_PASSIVE
/* The names follow it in the same block, since a lookup may outlive its caller. */
struct tarantool_lookup {
    const char *host, *port;
    struct addrinfo hints, *found;
    int failure;
};

static inline void tarantool_run_lookup(void *data)
{
    struct tarantool_lookup *lookup = (struct tarantool_lookup *)data;
    lookup->failure = getaddrinfo(lookup->host, lookup->port, &lookup->hints, &lookup->found);
}

static inline void tarantool_discard_lookup(void *data)
{
    struct tarantool_lookup *lookup = (struct tarantool_lookup *)data;
    if (lookup->failure == 0 && lookup->found != NULL)
        freeaddrinfo(lookup->found);
    free(lookup);
}

/* 0, or -1 with errno set. The caller frees `*found` with freeaddrinfo. */
static inline int coio_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                                   struct addrinfo **found, double timeout)
{
    size_t host_size = host != NULL ? strlen(host) + 1 : 0;
    size_t port_size = port != NULL ? strlen(port) + 1 : 0;
    struct tarantool_lookup *lookup =
        (struct tarantool_lookup *)calloc(1, sizeof(*lookup) + host_size + port_size);
    if (lookup == NULL)
        return -1;
    char *names = (char *)(lookup + 1);
    lookup->host = host_size > 1 ? (char *)memcpy(names, host, host_size) : NULL;
    lookup->port = port != NULL ? (char *)memcpy(names + host_size, port, port_size) : NULL;
    if (hints != NULL)
        lookup->hints = *hints;
    int status = tarantool_block(tarantool_run_lookup, tarantool_discard_lookup, lookup,
                                 timeout > 0 ? timeout : 0);
    if (status != FIBER_OK) {
        errno = status == FIBER_TIMED_OUT ? ETIMEDOUT : ECANCELED;
        return -1;
    }
    bool has_failed = lookup->failure != 0;
    *found = has_failed ? NULL : lookup->found;
    free(lookup);
    errno = has_failed ? EIO : 0;
    return has_failed ? -1 : 0;
}
#endif
