/* A descriptor that threads of the blocking pool use. It is counted, because a call may outlast its
 * caller, and must never meet a number that has been closed and given to another file. */
#pragma once

#include <stdatomic.h>

#include "base/base.h"

struct open_file {
    atomic_int references;
    int fd;
    /* If so, the last reference leaves `fd` open. */
    bool is_foreign;
    /* A pipe or a terminal: it has no position, and a call on it may block for ever. */
    bool is_pipe;
};

/* Returns NULL if there is no memory, having closed an `fd` that is not foreign. */
struct open_file *open_file_new(int fd, bool is_foreign);

/* The rest may be called from any thread. */
static inline struct open_file *open_file_retain(struct open_file *file)
{
    atomic_fetch_add(&file->references, 1);
    return file;
}

/* Takes NULL too. Returns 0, or the errno of closing. */
int open_file_release(struct open_file *file);
