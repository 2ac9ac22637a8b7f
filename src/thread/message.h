/* Bytes on their way to another thread, and the shared channels that travel with them. A message
 * never changes once it is sent, so threads can share one. */
#pragma once

#include "thread/reference.h"

struct message {
    atomic_uint owners;
    uint32_t reference_count;
    size_t size;
    char *bytes;
    /* Of an item or a result of a mapping. */
    int64_t position;
    /* In the buffer of a shared channel. */
    struct list link;
    struct reference references[];
};

/* The caller fills in the bytes and creates the references. Returns NULL if there is no memory,
 * which the other two accept. */
struct message *message_new(size_t size, uint32_t reference_count);
struct message *message_retain(struct message *message);
void message_release(struct message *message);

/* Frees a list of messages, and all that only they kept. */
void message_free_all(struct list *messages);

static inline struct message *message_at(struct list *link)
{
    return container_of(link, struct message, link);
}
