#include "thread/message.h"

#include <stdlib.h>
#include <string.h>

struct message *message_new(const char *bytes, size_t size)
{
    struct message *message = malloc(sizeof(*message) + size);
    if (message == NULL)
        return NULL;
    *message = (struct message){.owners = 1, .size = size};
    memcpy(message->bytes, bytes, size);
    return message;
}

struct message *message_retain(struct message *message)
{
    if (message != NULL)
        message->owners++;
    return message;
}

void message_release(struct message *message)
{
    if (message != NULL && --message->owners == 0)
        free(message);
}
