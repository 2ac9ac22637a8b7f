#include "io/buffer.h"

#include <stdlib.h>
#include <string.h>

/* More than ordinary reads ever take, so that they cost no trimming. */
enum { LARGE_BUFFER = 256 * 1024 };

bool buffer_reserve(struct buffer *buffer, size_t room)
{
    if (buffer->capacity - buffer->end >= room)
        return true;
    size_t size = buffer_size(buffer);
    /* Moving is paid for by the bytes that were taken before. */
    if (buffer->start > 0 && buffer->start >= size) {
        memcpy(buffer->memory, buffer->memory + buffer->start, size);
        buffer->start = 0;
        buffer->end = size;
        if (buffer->capacity - size >= room)
            return true;
    }
    size_t capacity = buffer->end * 2 + room;
    char *memory = realloc(buffer->memory, capacity);
    if (memory == NULL)
        return false;
    buffer->memory = memory;
    buffer->capacity = capacity;
    return true;
}

void buffer_trim(struct buffer *buffer)
{
    size_t size = buffer_size(buffer);
    /* Not in place: the rest of a large block would stay a mapping of its own. */
    char *memory = size > 0 && size < buffer->capacity / 4 ? malloc(size) : NULL;
    if (memory == NULL)
        return;
    memcpy(memory, buffer_bytes(buffer), size);
    free(buffer->memory);
    *buffer =
        (struct buffer){.memory = memory, .capacity = size, .end = size, .taken = buffer->taken};
}

void buffer_take(struct buffer *buffer, size_t size)
{
    ASSERT(size <= buffer_size(buffer));
    buffer->start += size;
    buffer->taken += size;
    if (buffer->start == buffer->end) {
        free(buffer->memory);
        *buffer = (struct buffer){.taken = buffer->taken};
    } else if (unlikely(buffer->capacity > LARGE_BUFFER)) {
        buffer_trim(buffer);
    }
}
