/* What a stream reads and writes: its descriptor, or a layer over that, such as TLS.
 *
 * This header stands alone, and a layer needs no symbol of fiber.core, so it can live in another
 * shared library. The stream does all the waiting, buffering and taking of turns. No function here
 * may block, switch or call Lua. All run on the scheduler's thread, but `finish` and `close` may
 * run on another, once the stream's own has no more use for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* The two directions, and the events of the descriptor that go with them. */
enum { TRANSPORT_READ = 1, TRANSPORT_WRITE = 2 };

struct transport;

/* Each returns minus an errno if it fails. -EAGAIN means "call again later", and comes with
 * `awaited` set. The next call may be another fiber's, with other bytes. */
struct transport_methods {
    /* Returns the count, or 0 at the end. An end or a failure must be told again if asked again. */
    ssize_t (*read)(struct transport *, char *bytes, size_t size);
    /* Returns how many bytes it has taken for good, which is at least 1. Under a layer, the lowest
     * transport never gives -EAGAIN: it keeps what there is no room for, and sends it later. */
    ssize_t (*write)(struct transport *, const char *bytes, size_t size);
    /* Completes a handshake that is under way, and returns 0. May be NULL. */
    int (*establish)(struct transport *);
    /* Ends one direction of a socket, or both. Never gives -EAGAIN. */
    int (*shut_down)(struct transport *, int directions);
    /* For a stream that is closed, or left open at exit: ends the output. Returns 0; -EAGAIN until
     * the peer has said whether it accepts this side; or its refusal. May be NULL. */
    int (*finish)(struct transport *);
    /* The last call, which frees a layer. */
    void (*close)(struct transport *);
    /* The cause of the failure that it has just returned, and in `*type` the error's type; or NULL
     * if the errno says it all. May be NULL. */
    const char *(*explain)(struct transport *, int failure, const char **type);
};

struct transport {
    const struct transport_methods *methods;
    /* What -EAGAIN waits for: TRANSPORT_READ or TRANSPORT_WRITE of the descriptor, whichever call
     * it came from; or 0, for `wake`. A layer that passes -EAGAIN on copies it from `lower`. */
    int awaited;
    /* A read may get somewhere although the descriptor is not readable. */
    bool has_input;

    /* The stream sets the rest when the layer is added. */
    struct transport *lower;
    /* The present call cannot wait. A file then holds the thread, as it is always ready. */
    bool is_impatient;
    /* Has all who wait for the stream try again. */
    void (*wake)(struct transport *);
};
