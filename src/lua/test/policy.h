/* Running fibers under a test: on a virtual clock, and in an order that a seed decides.
 *
 * One fiber supervises. It is always ready, so the scheduler never sleeps or finds a deadlock; but
 * it gets a turn only when no other fiber can run, and then decides how time goes on. Fibers from
 * before the test run as they come, and draw no random number.
 *
 * At each switch the options are, in this order: the ready fibers, the yielders, the next timer if
 * it is near, and the fibers that are held back. The usual order takes the first. A departure takes
 * another, and holds back the fibers that it passes over; so one is enough to make a fiber slow. */
#pragma once

#include "lua/test/outside.h"
#include "lua/test/schedule.h"

/* All options but the first, over a whole run, are its alternatives. A gap is how many of them pass
 * before the next departure. A positive seed draws its gaps at random. A negative one lists them as
 * digits to this base, the first lowest and each plus 1. */
enum { SEED_BASE = 8192 };

struct simulation {
    struct scheduling_policy policy;
    struct observer observer;
    struct scheduler *scheduler;
    struct fiber *supervisor;
    /* The test's own fibers have this id or a later one. */
    uint64_t first_id;
    uint64_t outer_random_state;

    /* The gaps that are left of a negative seed; for a positive one, the bits of the largest. */
    uint64_t script;
    unsigned gap_bits;
    uint64_t gap;
    /* Both since the last departure. */
    uint64_t alternatives;
    unsigned turns_held;
    struct list held;
    /* How much more time may pass while fibers are ready, unless one is in test.settle. */
    nanos slack;
    int settler_count;
    /* Fibers at the head of the ready queue that are inside fiber.create, and must go first. */
    unsigned creator_count;
    bool has_chosen;

    /* The supervisor gets a turn when this runs out, although others are ready. */
    int64_t budget;
    unsigned long_turn_queries;
    uint64_t turns;
    bool has_waited_outside;

    /* Counts the waits of `watched` and of the fibers under it. The one that brings `waits_left` to
     * 0 is `trapped`, and the supervisor runs next. */
    uint64_t watched_id;
    uint64_t waits_left;
    struct fiber *trapped;

    struct outside outside;
    struct schedule schedule;
};

/* The running fiber becomes the supervisor. `wall` is where the time of day starts. */
void simulation_begin(struct simulation *simulation, struct scheduler *scheduler, int64_t seed,
                      nanos wall);
void simulation_end(struct simulation *simulation);

/* The one that is running, or NULL. */
static inline struct simulation *simulation_of_scheduler(const struct scheduler *scheduler)
{
    return (struct simulation *)scheduler->policy;
}

/* Waits for the outside world for up to that much real time. Returns whether a fiber is ready. */
bool simulation_listen(struct simulation *simulation, nanos time);
