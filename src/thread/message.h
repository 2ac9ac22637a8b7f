/* Bytes on their way to another thread. A message never changes, so threads can share one. */
#pragma once

#include <stdatomic.h>

#include "core/base.h"

struct message {
    atomic_uint owners;
    size_t size;
    char bytes[];
};

/* Returns NULL if there is no memory. The other two accept that. */
struct message *message_new(const char *bytes, size_t size);
struct message *message_retain(struct message *message);
void message_release(struct message *message);
