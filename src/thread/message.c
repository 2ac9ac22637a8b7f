#include "thread/message.h"

#include <stdlib.h>

struct message *message_new(size_t size, uint32_t reference_count)
{
    size_t header = sizeof(struct message) + reference_count * sizeof(struct reference);
    struct message *message = malloc(header + size);
    if (message != NULL)
        *message = (struct message){1, reference_count, size, .bytes = (char *)message + header};
    return message;
}

struct message *message_retain(struct message *message)
{
    if (message != NULL)
        message->owners++;
    return message;
}

/* Appends to `garbage` the messages that only this one kept. */
static void delete_message(struct message *message, struct list *garbage)
{
    for (uint32_t i = 0; i < message->reference_count; i++)
        reference_drop(&message->references[i], garbage);
    free(message);
}

void message_release(struct message *message)
{
    if (message == NULL || (message->owners > 1 && --message->owners > 0))
        return;
    struct list garbage;
    list_create(&garbage);
    delete_message(message, &garbage);
    message_free_all(&garbage);
}

void message_free_all(struct list *messages)
{
    /* Channels can nest deeper than a stack goes, so the list grows in place of a recursion. */
    while (!list_is_empty(messages))
        delete_message(message_at(list_shift(messages)), messages);
}
