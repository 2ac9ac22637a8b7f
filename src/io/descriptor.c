#include "io/descriptor.h"

#include <sys/stat.h>
#include <unistd.h>

#include "io/foreign_fd.h"

enum { MOST_ATTEMPTS = 32 };

_Static_assert((int)TRANSPORT_READ == EV_READ && (int)TRANSPORT_WRITE == EV_WRITE, "one notation");

enum descriptor_kind descriptor_classify(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return DESCRIPTOR_FILE;
    return S_ISSOCK(status.st_mode) ? DESCRIPTOR_SOCKET : DESCRIPTOR_POLLED;
}

int descriptor_open(struct descriptor *descriptor, struct loop *loop, int fd,
                    enum descriptor_kind kind, bool is_foreign)
{
    ASSERT(descriptor->fd < 0);
    bool is_watched = fd_watch_create(&descriptor->watch, loop, fd);
    descriptor->sender = is_watched ? delivery_new(&descriptor->watch, kind) : NULL;
    if (descriptor->sender == NULL) {
        int failure = errno;
        fd_watch_destroy(&descriptor->watch);
        if (!is_foreign)
            close(fd);
        return failure;
    }
    descriptor->fd = fd;
    descriptor->kind = kind;
    descriptor->is_foreign = descriptor->sender->is_shared = is_foreign;
    return 0;
}

void descriptor_close(struct descriptor *descriptor)
{
    if (descriptor->fd < 0)
        return;
    struct loop *loop = descriptor->watch.loop;
    fd_watch_destroy(&descriptor->watch);
    if (loop != NULL && !descriptor->is_foreign)
        foreign_fd_note_closing(loop, descriptor->fd);
    delivery_close(descriptor->sender, loop, descriptor->is_foreign);
    descriptor->fd = -1;
}

int descriptor_resume(struct descriptor *descriptor, struct io_call *call)
{
    /* A turn that a poll has given must not bring the next poll nearer. That one would report all
     * the descriptors again whose fibers are still in line, and turn their watchers off. */
    if (call->has_waited && descriptor->watch.reported_at != 0) {
        descriptor->watch.reported_at = 0;
        call->self->scheduler->switches_to_poll++;
    }
    if (unlikely(descriptor->watch.loop == NULL) && call->status == WAIT_DONE)
        return io_call_fail(call, WAIT_CLOSED);
    return io_call_failure(call);
}

struct waitq *descriptor_expect(struct descriptor *descriptor, int event)
{
    struct fd_watch *watch = &descriptor->watch;
    return event != 0 ? fd_watch_expect(watch, event) : &watch->queues[FD_BOTH_EVENTS - 1];
}

int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event)
{
    return io_call_wait(call, descriptor_expect(descriptor, call->timeout != 0 ? event : 0));
}

int descriptor_pace(struct descriptor *descriptor, struct io_call *call)
{
    fd_watch_note_use(&descriptor->watch);
    /* Timeout 0 never switches, so it is bounded by its own attempts. */
    if (call->timeout == 0)
        return call->attempts++ < MOST_ATTEMPTS ? 0 : io_call_fail(call, WAIT_TIMED_OUT);
    if (likely(!scheduler_should_yield(call->self->scheduler)))
        return 0;
    /* The yield would fail, and whether a short clean-up gets to write must not hang on timing. */
    if (fiber_cancellation(call->self) != 0 && descriptor->grace_used++ < MOST_ATTEMPTS)
        return 0;
    descriptor->grace_used = 0;
    return io_call_wait(call, NULL);
}
