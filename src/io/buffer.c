#include "io/buffer.h"

#include <stdlib.h>
#include <string.h>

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

void buffer_take(struct buffer *buffer, size_t size)
{
    buffer->start += size;
    buffer->taken += size;
    if (buffer->start < buffer->end)
        return;
    free(buffer->memory);
    *buffer = (struct buffer){.taken = buffer->taken};
}
