/* Bytes that have been read and not yet taken. An empty buffer holds no memory. */
#pragma once

#include <string.h>

#include "base/base.h"

struct buffer {
    char *memory;
    size_t capacity;
    size_t start;
    size_t end;
    /* How many bytes have ever been taken, so that a position outlives another reader's take. */
    uint64_t taken;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline const char *buffer_bytes(const struct buffer *buffer)
{
    return buffer->memory != NULL ? buffer->memory + buffer->start : "";
}

/* Makes room for at least `room` bytes after `end`, at a cost that is linear over all calls. */
bool buffer_reserve(struct buffer *buffer, size_t room);

/* Gives memory back if most of it is unused. */
void buffer_trim(struct buffer *buffer);

/* Drops `size` bytes from the front. Frees the memory if none is left, and trims a large buffer. */
void buffer_take(struct buffer *buffer, size_t size);

static inline void buffer_clear(struct buffer *buffer)
{
    buffer_take(buffer, buffer_size(buffer));
}

static inline bool buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0 || !buffer_reserve(buffer, size))
        return size == 0;
    memcpy(buffer->memory + buffer->end, bytes, size);
    buffer->end += size;
    return true;
}
