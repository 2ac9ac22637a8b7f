/* The layer under a stream that reads a regular file. What the system has in memory is read in
 * place, and the rest on the blocking pool.
 * Invariant: the file's position is just after the last byte that the stream has got, so another
 * process can go on from there at any time. */
#pragma once

#include "io/stream.h"

/* Adds it to an open stream, and takes over the closing of the descriptor. Returns 0 or an errno.
 */
int file_input_add(struct stream *stream);
