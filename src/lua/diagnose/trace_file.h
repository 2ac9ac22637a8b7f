/* Writes who ran when, and waited for what, as the JSON of Chrome's trace events. Each fiber is a
 * track. Events go straight to the file, so a long trace takes no memory. */
#pragma once

#include <stdio.h>

#include "core/scheduler.h"

struct trace {
    struct scheduler *scheduler;
    struct observer observer;
    /* NULL while it is off. */
    FILE *file;
    nanos started_at;
    /* The turn in progress. Its fiber may have finished, and lost its id, by the time we hear. */
    uint64_t id;
    nanos turn_started_at;
    /* Once a poll has ended the turn: when, and what the fiber waits in. Else 0. */
    nanos turn_ended_at;
    const char *wait;
};

void trace_create(struct trace *trace, struct scheduler *scheduler);

/* Both return 0 or an errno. */
int trace_begin(struct trace *trace, const char *path);
int trace_end(struct trace *trace);
