/* A gate that opens once and stays open: what a future's waiters wait on. Private. */
#pragma once

#include "lua/fiber/handle.h"
#include "lua/vm/arguments.h"

struct latch {
    const struct class_tag *tag;
    struct waitq waiters;
    bool was_opened;
    /* If set, the end of this fiber opens the latch too, and is what wakes its waiters. That needs
     * no memory, so it happens however the fiber ends. The future keeps the handle alive. */
    const struct handle *producer;
};

extern const struct class_tag latch_tag;

static inline bool latch_is_open(const struct latch *latch)
{
    return latch->was_opened || (latch->producer != NULL && latch->producer->state != HANDLE_LIVE);
}

/* Where to wait for a latch that is not open. */
static inline struct waitq *latch_queue(struct latch *latch)
{
    return latch->producer != NULL ? &latch->producer->carrier->fiber.joiners : &latch->waiters;
}
