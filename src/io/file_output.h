/* The layer under a stream that writes a regular file. A write returns once a thread of the
 * blocking pool has put its bytes in the file; but in a long run of small writes they are gathered,
 * and follow within moments. */
#pragma once

#include "io/stream.h"

/* Adds it to an open stream. `name` is for a failure that no caller gets. Returns 0 or an errno. */
int file_output_add(struct stream *stream, const char *name);

/* Whether the stream has this layer, and bytes that are not in the file yet. */
bool file_output_is_behind(struct stream *stream);
