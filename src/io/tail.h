/* A place in the file that a path names, kept through rotation and truncation. It knows nothing of
 * loops and fibers, and any one thread may use it at a time. */
#pragma once

#include <sys/types.h>

#include "io/buffer.h"
#include "io/open_file.h"

enum { TAIL_MARK = 256 };

struct tail {
    /* NULL until the path has named a file. */
    struct open_file *file;
    off_t offset;
    /* The bytes before `offset`. A file that was emptied and has grown again has others there. */
    char mark[TAIL_MARK];
    size_t mark_size;

    /* The rest is what the last call has found. These bytes are the caller's to take. */
    struct buffer bytes;
    /* They begin another file, or the same one anew. */
    bool has_restarted;
    /* The file is not the path's own, as after a rename or behind a symbolic link. */
    bool is_elsewhere;
};

/* For a zeroed struct. It starts at the last line that is unfinished, unless `from_start`. A file
 * that is missing is no failure. Returns 0 or an errno. */
int tail_open(struct tail *tail, const char *path, bool from_start);

/* Reads on, in the next file if this one is done. May block. Returns 0 or an errno. */
int tail_read(struct tail *tail, const char *path);

/* Reads on if the next bytes are in memory, and returns whether they were. */
bool tail_read_cached(struct tail *tail);

void tail_close(struct tail *tail);
