/* OpenSSL's way to the transport below.
 *
 * To OpenSSL it never fails and never ends: a write is collected, and a read that gives nothing is
 * to be retried. So OpenSSL never insists on being given the same bytes again, which a stream that
 * many fibers write could not promise, and one direction goes on working when the other has
 * failed. What really happened is in the fields. */
#pragma once

#include <openssl/bio.h>

#include "io/transport.h"

struct wire_bytes {
    char *memory;
    size_t size;
};

/* Zeroed at first, but for `layer`. */
struct wire {
    /* Its `lower` is what is read and written. */
    struct transport *layer;
    /* What the stream had read before TLS began, and how much of that OpenSSL has had. */
    struct wire_bytes early;
    size_t early_taken;
    /* Records that OpenSSL has written since the last wire_send. */
    struct wire_bytes output;
    size_t output_capacity;
    /* Why the last read gave nothing: minus an errno, -EAGAIN included, or 0 for the end. */
    int read_result;
    /* The last read got less than it asked for, so another is likely to get nothing. */
    bool is_drained;
    /* The layer sets it for each of its calls. One call of OpenSSL would otherwise go on for as
     * long as a peer sends records without data. */
    int reads_left;
};

/* NULL if there is no memory. */
BIO *wire_new_bio(struct wire *wire);

/* Copies `bytes`, which are read before anything else. Returns false if there is no memory. */
bool wire_set_early(struct wire *wire, const char *bytes, size_t size);

/* Whether there is input that the descriptor does not show. */
bool wire_has_input(const struct wire *wire);

/* Makes room for that much more output. Returns false if there is no memory. */
bool wire_reserve(struct wire *wire, size_t room);

/* Gives the collected records to the transport below. Returns 0, or minus an errno. */
int wire_send(struct wire *wire);

void wire_destroy(struct wire *wire);
