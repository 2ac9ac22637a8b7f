/* Bytes on their way to a regular file. The owner adds them, and a thread of the blocking pool
 * writes them in order, whether or not the owner's loop runs. Those that are left when the process
 * exits are written then.
 *
 * A failure stops the writing, and keeps the bytes. It is returned once, by the next `add` or
 * `flush`, and the call after that tries again. One that is never returned goes to stderr.
 * Functions return minus an errno if they fail. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "core/loop.h"

struct backlog;

/* After -EAGAIN, `wake(context)` is called from the loop. `name` is for stderr. The descriptor must
 * stay open until backlog_close. Returns NULL with errno set. */
struct backlog *backlog_new(struct loop *loop, int fd, const char *name, void (*wake)(void *),
                            void *context);

enum backlog_manner {
    /* The bytes may stay for a moment, for more to join them. Their writer is told they are out. */
    BACKLOG_GATHER,
    /* Their writer will wait for them. */
    BACKLOG_AT_ONCE,
    /* Never gives -EAGAIN, but holds the thread. */
    BACKLOG_IN_PLACE,
};

/* Returns how many bytes it has taken; -EAGAIN while it is full. */
ssize_t backlog_add(struct backlog *backlog, const char *bytes, size_t size,
                    enum backlog_manner manner);

/* Returns 0 once all is written. */
int backlog_flush(struct backlog *backlog, enum backlog_manner manner);

/* After a failure: forgets up to `size` of the newest bytes, and returns how many there were. */
size_t backlog_take_back(struct backlog *backlog, size_t size);

/* Whether all is written. */
bool backlog_is_empty(struct backlog *backlog);

/* Writes what is left in place, and frees it. */
void backlog_close(struct backlog *backlog);

/* From any thread, for one who is about to look at a file: writes in place what has been gathered
 * for that file, or for all if it is NULL. */
void backlog_settle(const char *path);
