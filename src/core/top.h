/* CPU time by fiber, for fiber.top(). An iteration is the time from one poll to the next. */
#pragma once

#include "core/base.h"
#include "core/clock.h"

struct scheduler;

struct cpu_usage {
    nanos total;
    nanos this_iteration;
    /* Percent of the last iteration, and its moving average. */
    float instant;
    float average;
};

struct top {
    bool is_enabled;
    nanos charged_until;
    nanos iteration_started_at;
    /* The scheduler's own share: its polls. */
    struct cpu_usage polling;
};

/* Enabling starts all figures from 0. */
void top_set_enabled(struct scheduler *scheduler, bool is_enabled);

/* Adds the CPU time since the last charge to `usage`. */
void top_charge(struct top *top, struct cpu_usage *usage);

void top_end_iteration(struct scheduler *scheduler);
