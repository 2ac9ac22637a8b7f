/* Seeing that what was written arrives, once its stream is closed or the process exits.
 *
 * If input is unread at a socket's close, or comes after it, the system resets the connection and
 * drops the output that it still holds. So a sender keeps its descriptor, and throws input away,
 * until its leftovers are sent and the peer has them, or the peer has taken nothing for too long.
 * Its loop drives that; once the loop is gone, a thread; and at exit, the thread that exits.
 * A failure goes to the caller of `close` if there is one, and else to loss_report. */
#pragma once

#include "io/call.h"
#include "io/sender.h"

/* A sender for the descriptor that its stream has this watch on; or NULL with errno set. */
struct sender *delivery_new(struct fd_watch *stream_watch, enum descriptor_kind kind);

/* What a report calls it. */
void delivery_set_name(struct sender *sender, const char *name);

/* Before the first write. */
void delivery_note_peer(struct sender *sender);

/* Takes over the layers, and the closing of the descriptor unless `keeps_fd`. `loop` may be NULL.
 * It holds the thread for a file only if the sender's transport `is_impatient`. */
void delivery_close(struct sender *sender, struct loop *loop, bool keeps_fd);

/* After delivery_close: EINPROGRESS; or else its errno the first time, and then 0. */
int delivery_take_result(struct sender *sender);

/* A step, which ends when the delivery does or the peer pauses. It takes the result. */
int delivery_await(struct sender *sender, struct io_call *call);

/* After delivery_close: the stream leaves. */
void delivery_release(struct sender *sender);

/* For a process that is about to be killed: writes what there is room for of all leftovers.
 * Async-signal-safe. It waits for no reader, and passes over a sender that is in use. */
void delivery_flush_in_signal_handler(void);
