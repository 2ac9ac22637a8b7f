/* The blocking pool: the threads, shared by the whole process, that make calls which block.
 * They start on demand, and end when they have been idle for a moment. */
#pragma once

#include "io/completion.h"

/* Each lane has its own queue and its own share of the threads, so none can starve another. */
enum blocking_lane {
    /* Files, and whatever else ends by itself soon: 32 at once. */
    BLOCKING_GENERAL,
    /* The resolver, which may hang for minutes after its caller has given up: 256 at once. */
    BLOCKING_LOOKUPS,
    /* Opening named pipes and devices, which waits for another process: 256 at once. */
    BLOCKING_PIPES,
    BLOCKING_LANES,
};

struct blocking_call {
    struct completion completion;
    /* Runs on a thread of the blocking pool. */
    void (*run)(struct blocking_call *);
    enum blocking_lane lane;
    /* Under the blocking pool's lock. Empty once it has left the queue. */
    struct list in_lane;
};

/* For a struct that is zeroed but for `run`, `lane` and the completion's callbacks. Returns 0, or
 * an errno having destroyed it. */
int blocking_call_start(struct blocking_call *call, struct loop *loop);

/* Takes a call that has not begun off its queue, and returns whether it was there. */
bool blocking_call_withdraw(struct blocking_call *call);

/* In place of completion_release. A call that has not begun never will; one that has runs on. */
void blocking_call_release(struct blocking_call *call);

/* False once every call of the process has posted its answer. */
bool blocking_is_busy(void);
