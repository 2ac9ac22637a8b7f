/* The layer under a stream that follows a path, as `tail -F` does. It gives whole lines, and never
 * ends. The stream's own descriptor is only a stand-in, since the file changes. */
#pragma once

#include "io/stream.h"

/* Adds it to an open stream. Returns 0 or an errno. */
int follow_add(struct stream *stream, const char *path, bool from_start);
