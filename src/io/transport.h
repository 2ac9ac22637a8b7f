/* What a stream reads and writes: its descriptor, or a layer over that, such as TLS.
 *
 * This header stands alone, and a layer needs no symbol of fiber.core, so it can live in another
 * shared library. The stream does all the waiting, buffering and taking of turns. No function here
 * may block, switch or call Lua, and all run on the scheduler's thread. */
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
    /* Returns how many bytes it has taken for good, which is at least 1. */
    ssize_t (*write)(struct transport *, const char *bytes, size_t size);
    /* Finishes what is under way, such as a handshake or output that it has taken, and returns 0.
     * May be NULL. */
    int (*flush)(struct transport *);
    /* After a failed write or flush: forgets up to `size` of the last bytes that it took and has
     * not passed on, and returns their count. May be NULL. */
    size_t (*take_back)(struct transport *, size_t size);
    /* Ends one direction of a socket, or both. Never gives -EAGAIN. */
    int (*shut_down)(struct transport *, int directions);
    /* The last call, which frees a layer. The one below is still open, and is closed next. */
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
    /* A stream's write does not return until `flush` has succeeded. */
    bool must_flush;
    /* Set before it is added, on a socket: `lower` is to take every write whole, and send in the
     * background what there is no room for. Its `flush` tells when all has gone. */
    bool needs_outbox;

    /* The stream sets the rest when the layer is added. */
    struct transport *lower;
    /* The present call cannot wait. A file then holds the thread, as it is always ready. */
    bool is_impatient;
    /* Has all who wait for the stream try again. */
    void (*wake)(struct transport *);
};
