/* CPU time by fiber, for fiber.top(). An iteration is the time from one poll to the next. */
#pragma once

#include "core/clock.h"
#include "core/observer.h"

struct scheduler;

struct cpu_usage {
    nanos total;
    /* While this is above 0, the account is among those that are `charged`. */
    nanos this_iteration;
    struct list in_charged;
    /* Percent of the iteration with this number, and the moving average up to that one. */
    uint64_t iteration;
    float instant;
    float average;
};

struct top {
    struct observer observer;
    nanos charged_until;
    nanos iteration_started_at;
    /* The number of the last one that has ended. */
    uint64_t iteration;
    struct list charged;
    /* The scheduler's own share: its polls. */
    struct cpu_usage polling;
};

void top_create(struct scheduler *scheduler);

/* Enabling starts all figures from 0. */
void top_set_enabled(struct scheduler *scheduler, bool is_enabled);

/* Adds the CPU time since the last charge to the fiber's. */
void top_charge(struct top *top, struct fiber *fiber);

/* Closes the account of the running fiber, which is finishing. */
void top_forget(struct cpu_usage *usage);

void top_end_iteration(struct top *top);

/* Accounts for the iterations in which the fiber did not run, so that those cost it nothing. */
void top_catch_up(const struct top *top, struct cpu_usage *usage);
