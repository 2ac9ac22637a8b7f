/* One operation on a file or a path, as a blocking call. It owns all that it uses and all that it
 * makes, so its caller may leave at any time. */
#pragma once

#include <sys/stat.h>

#include "io/blocking.h"
#include "io/buffer.h"
#include "io/open_file.h"

struct file_call;

/* Which field of the call has the result. */
enum file_result { FILE_NOTHING, FILE_NUMBER, FILE_BYTES, FILE_STATUS, FILE_OPENED };

struct file_operation {
    const char *name;
    /* May block. Returns 0, or -1 with errno set. */
    int (*run)(struct file_call *);
    enum file_result result;
    /* Whether it leaves a trace. If so, a caller who is cancelled must still learn its outcome. */
    bool has_effect;
    /* May be NULL. Tried first, on the scheduler's thread: as `run`, but fails with EAGAIN where
     * that would block. */
    int (*try_now)(struct file_call *);
};

struct file_text {
    const char *bytes;
    size_t size;
};

enum { FILE_TEXTS = 2, FILE_NUMBERS = 2 };

struct file_call {
    struct blocking_call call;
    const struct file_operation *operation;
    /* The arguments. Each text is followed by a NUL. */
    struct open_file *file;
    struct file_text texts[FILE_TEXTS];
    double numbers[FILE_NUMBERS];

    /* For the completion's `on_done`. */
    void *owner;

    bool is_started;
    /* The operation's, unless `try_now` has found that this call has none. */
    bool has_effect;
    int failure;
    off_t number;
    struct buffer bytes;
    struct stat status;
    struct open_file *opened;
};

/* The operation of that name, or NULL. file_operations.c lists them. */
const struct file_operation *file_operation_find(const char *name);

/* Retains `file` and copies `texts`; either may be NULL. Returns NULL if there is no memory. */
struct file_call *file_call_new(const struct file_operation *operation, struct open_file *file,
                                const struct file_text *texts);

/* Returns whether the operation's `try_now` has done it all. */
bool file_call_try(struct file_call *call);

/* Hands it to the blocking pool. Returns 0, or an errno having freed it. */
int file_call_start(struct file_call *call, struct loop *loop);

/* Whether or not it has been started. Takes NULL too. */
void file_call_release(struct file_call *call);
