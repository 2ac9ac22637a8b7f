/* OpenSSL's way to the transport below.
 *
 * To OpenSSL it never fails and never ends: a write is collected, and a read that gives nothing is
 * to be retried. So OpenSSL never insists on being given the same bytes again, which a stream that
 * many fibers write could not promise, and one direction goes on working when the other has
 * failed. What really happened is in the fields. */
#pragma once

#include <openssl/bio.h>
#include <openssl/buffer.h>

#include "io/transport.h"

/* Zeroed at first, but for `layer`. */
struct wire {
    /* Its `lower` is what is read and written. */
    struct transport *layer;
    /* What the stream had read before TLS began, and OpenSSL has yet to; or NULL. */
    BIO *early;
    /* Records that OpenSSL has written since the last wire_send. */
    BUF_MEM output;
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

/* Whether there is input that the descriptor does not show. */
bool wire_has_input(const struct wire *wire);

/* Gives the collected records to the transport below. Returns 0, or minus an errno. */
int wire_send(struct wire *wire);
