#include "io/request.h"

#include <string.h>

/* Several delimiters are sought a stretch at a time, or one that is absent would be sought through
 * the whole buffer for each line. */
enum { STRETCH = 256 };

/* memmem first builds a table, which costs more than the whole search of a short message. */
static const char *find(const char *bytes, size_t size, const struct delimiter *delimiter)
{
    enum { SHORT_DELIMITER = 8, SHORT_MESSAGE = 1024 };
    if (delimiter->size == 1)
        return memchr(bytes, delimiter->bytes[0], size);
    if (delimiter->size > SHORT_DELIMITER || size > SHORT_MESSAGE)
        return memmem(bytes, size, delimiter->bytes, delimiter->size);
    for (const char *end = bytes + size; (size_t)(end - bytes) >= delimiter->size; bytes++) {
        bytes = memchr(bytes, delimiter->bytes[0], (size_t)(end - bytes) - delimiter->size + 1);
        if (bytes == NULL || memcmp(bytes, delimiter->bytes, delimiter->size) == 0)
            return bytes;
    }
    return NULL;
}

/* The earliest end of a delimiter that is after `from` and not after `to`, or 0. */
static size_t find_end(const struct request *request, const char *bytes, size_t from, size_t to)
{
    size_t end = 0;
    for (int i = 0; i < request->delimiter_count; i++) {
        const struct delimiter *delimiter = &request->delimiters[i];
        size_t start = from >= delimiter->size ? from - delimiter->size + 1 : 0;
        const char *found = find(bytes + start, to - start, delimiter);
        if (found != NULL)
            end = to = (size_t)(found - bytes) + delimiter->size;
    }
    return end;
}

static bool search(struct request *request, const struct buffer *buffer, size_t size)
{
    size_t from = request->searched > buffer->taken ? request->searched - buffer->taken : 0;
    while (from < size) {
        size_t to = request->delimiter_count > 1 && size - from > STRETCH ? from + STRETCH : size;
        request->size = find_end(request, buffer_bytes(buffer), from, to);
        if (request->size > 0)
            return true;
        from = to;
    }
    request->searched = buffer->taken + from;
    return false;
}

enum request_state request_check(struct request *request, const struct buffer *buffer)
{
    size_t size = buffer_size(buffer) < request->most ? buffer_size(buffer) : request->most;
    if (size > 0 && request->delimiter_count > 0 && search(request, buffer, size))
        return REQUEST_MET;
    request->size = size;
    if (size == request->most)
        return request->kind == REQUEST_DELIMITED ? REQUEST_TOO_LONG : REQUEST_MET;
    return request->kind == REQUEST_ANY && size > 0 ? REQUEST_MET : REQUEST_UNMET;
}

/* FNV-1a. */
uint64_t request_hash_delimiters(const struct request *request)
{
    const uint64_t prime = 0x100000001b3;
    uint64_t hash = 0xcbf29ce484222325;
    for (int i = 0; i < request->delimiter_count; i++) {
        const struct delimiter *delimiter = &request->delimiters[i];
        hash = (hash ^ delimiter->size) * prime;
        for (size_t position = 0; position < delimiter->size; position++)
            hash = (hash ^ (unsigned char)delimiter->bytes[position]) * prime;
    }
    return hash;
}

void request_remember(const struct request *request, struct search_memo *memo)
{
    *memo = (struct search_memo){request->searched, request_hash_delimiters(request)};
}

void request_recall(struct request *request, const struct search_memo *memo)
{
    if (memo->delimiters == request_hash_delimiters(request))
        request->searched = memo->searched;
}
