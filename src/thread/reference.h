/* What keeps a shared channel alive: a Lua state's handle, or a message that mentions it.
 *
 * Counting alone would leak a channel that is in its own buffer. So each reference records which
 * channel holds it, and a channel lives only while a chain of holders leads to one that none holds.
 * Invariant: a held message is in its holder's buffer, or with a thread that has a handle of that.
 * One lock guards all references. Messages that mention no channel never take it. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"

struct shared_channel;

struct reference {
    struct shared_channel *target;
    /* The channel that the message is sent to; NULL for a task's message, and for a handle. */
    struct shared_channel *holder;
    /* Those with no holder come first. */
    struct list in_target;
};

/* `target` and `holder` are set, and the caller has a reference to each, or has just made it. */
void reference_create(struct reference *reference);

/* Frees the target if this was its last reference. Appends to `garbage` the messages that nobody
 * can reach any more, for message_free_all. */
void reference_drop(struct reference *reference, struct list *garbage);
