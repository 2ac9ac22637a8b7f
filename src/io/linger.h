/* Closing a connection without losing what was written to it.
 *
 * If input is unread at the close, or arrives after it, the system resets the connection and drops
 * the output that it still holds. So the socket stays open in the background, and its input is
 * thrown away, until the peer has acknowledged the output or has closed, or a limit is met. */
#pragma once

#include "io/buffer.h"
#include "io/call.h"

struct lingering;

/* Takes `fd`. `*linger` is set for as long as that stays open, so it must not move.
 * `unsent` goes out first, and is left empty if it has been taken. */
void linger_close(struct lingering **linger, struct loop *loop, int fd, struct buffer *unsent);

/* A step, which ends when the socket is closed. If it fails, it closes the socket itself. */
int linger_await(struct lingering **linger, struct io_call *call);

/* Lets it go on by itself, and clears `*linger`. */
void linger_disown(struct lingering **linger);

/* Closes the socket now, if it is still open. */
void linger_abort(struct lingering **linger);
