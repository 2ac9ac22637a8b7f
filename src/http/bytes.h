/* A queue of bytes in one piece of memory. All zeros is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct bytes {
    char *memory;
    size_t capacity;
    size_t start;
    size_t size;
};

static inline char *bytes_front(const struct bytes *bytes)
{
    return bytes->memory != NULL ? bytes->memory + bytes->start : "";
}

/* Room for `count` more at the end, or NULL. The caller adds what it writes to `size`. */
char *bytes_reserve(struct bytes *bytes, size_t count);

bool bytes_append(struct bytes *bytes, const void *source, size_t count);

/* Drops `count` from the front. */
void bytes_consume(struct bytes *bytes, size_t count);

/* Leaves it empty. */
void bytes_free(struct bytes *bytes);
