/* What a read asks for, and whether a buffer has it yet. */
#pragma once

#include "io/buffer.h"

enum { MOST_DELIMITERS = 16 };

struct delimiter {
    const char *bytes;
    size_t size;
};

enum request_kind {
    /* `most` bytes, or fewer if a delimiter ends them. */
    REQUEST_CHUNK,
    /* Up to a delimiter, which must end within `most` bytes. */
    REQUEST_DELIMITED,
    /* Whatever there is, up to `most` bytes. */
    REQUEST_ANY,
};

struct request {
    enum request_kind kind;
    size_t most;
    /* None is empty. */
    const struct delimiter *delimiters;
    int delimiter_count;
    /* No delimiter ends at or before this position, which counts as `buffer.taken` does. */
    uint64_t searched;
    /* The result, once it is met. */
    size_t size;
};

enum request_state { REQUEST_MET, REQUEST_UNMET, REQUEST_TOO_LONG };

/* Looks only at bytes that it has not seen before. */
enum request_state request_check(struct request *request, const struct buffer *buffer);

/* The same for requests that seek the same delimiters, and else as good as never. */
uint64_t request_hash_delimiters(const struct request *request);

/* How far a request that timed out had searched, so that asking again does not start over. */
struct search_memo {
    uint64_t searched;
    uint64_t delimiters;
};

void request_remember(const struct request *request, struct search_memo *memo);
void request_recall(struct request *request, const struct search_memo *memo);
