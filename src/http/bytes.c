#include "http/bytes.h"

#include <stdlib.h>
#include <string.h>

char *bytes_reserve(struct bytes *bytes, size_t count)
{
    size_t needed = bytes->size + count;
    /* Moving no more than has been consumed keeps the cost of a byte constant. */
    if (bytes->start + needed > bytes->capacity && bytes->start > bytes->size) {
        memcpy(bytes->memory, bytes_front(bytes), bytes->size);
        bytes->start = 0;
    }
    if (bytes->start + needed > bytes->capacity) {
        size_t capacity = (bytes->start + needed) / 2 * 3 + 64;
        char *grown = realloc(bytes->memory, capacity);
        if (grown == NULL)
            return NULL;
        bytes->memory = grown;
        bytes->capacity = capacity;
    }
    return bytes_front(bytes) + bytes->size;
}

bool bytes_append(struct bytes *bytes, const void *source, size_t count)
{
    char *room = bytes_reserve(bytes, count);
    if (room == NULL)
        return false;
    memcpy(room, source, count);
    bytes->size += count;
    return true;
}

void bytes_consume(struct bytes *bytes, size_t count)
{
    bytes->size -= count;
    bytes->start = bytes->size > 0 ? bytes->start + count : 0;
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->memory);
    *bytes = (struct bytes){0};
}
