/* An open descriptor, and the waiting that a call does on it. */
#pragma once

#include "io/delivery.h"
#include "io/peer.h"

struct descriptor {
    /* -1 until it is opened, and once it is closed. */
    int fd;
    enum descriptor_kind kind;
    enum peer_place peer_place;
    /* If so, closing leaves `fd` open. */
    bool is_foreign;
    /* Calls that a cancelled fiber has been let make in a turn that is too long. */
    uint8_t grace_used;
    struct fd_watch watch;
    /* From the opening until the owner calls delivery_release. */
    struct sender *sender;
};

/* The kind of a descriptor that came from elsewhere. */
enum descriptor_kind descriptor_classify(int fd);

/* Returns 0, or an errno having closed an `fd` that is not foreign. */
int descriptor_open(struct descriptor *descriptor, struct loop *loop, int fd,
                    enum descriptor_kind kind, bool is_foreign);

/* Wakes the waiters, and leaves the rest to delivery_close. */
void descriptor_close(struct descriptor *descriptor);

/* The queue that wakes when `event` (EV_READ or EV_WRITE) may be possible; for 0, at fd_watch_wake.
 * A wait in it needs wait_expect_outside. */
struct waitq *descriptor_expect(struct descriptor *descriptor, int event);

/* The next four are parts of a step, and return what one does.
 * Each step begins with this: it fails if the last wait did, or the descriptor has closed since. */
int descriptor_resume(struct descriptor *descriptor, struct io_call *call);

/* Waits in that queue. */
int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event);

/* Comes before each attempt. When the fiber's turn is long it lets others run, so that a peer who
 * is always ready cannot starve them, or outlast the timeout. */
int descriptor_pace(struct descriptor *descriptor, struct io_call *call);

/* descriptor_resume and descriptor_pace, for a step that makes one attempt. */
static inline int descriptor_begin(struct descriptor *descriptor, struct io_call *call)
{
    int result = descriptor_resume(descriptor, call);
    return result != 0 || call->has_waited ? result : descriptor_pace(descriptor, call);
}
