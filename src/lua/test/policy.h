/* Running fibers under a test: on a virtual clock, and in an order that a seed decides.
 *
 * One fiber supervises. It is always ready, so the scheduler never sleeps or finds a deadlock; but
 * it gets a turn only when no other fiber can run, and then decides how time goes on. Fibers from
 * before the test go first and draw no random number, so that they cannot change the order. */
#pragma once

#include "core/scheduler.h"

enum { MOST_CHANGE_POINTS = 3 };

/* Fibers that were put last, the newest first. Older ones get their first rank back. */
enum { MOST_DEMOTED = 64 };

struct simulation {
    struct scheduling_policy policy;
    struct observer observer;
    struct scheduler *scheduler;
    struct fiber *supervisor;
    /* The test's own fibers have this id or a later one. */
    uint64_t first_id;
    uint64_t outer_random_state;

    /* Seed 0 keeps the usual order. Most others run the ready fiber of the highest rank, and put
     * it last at a few random choices (PCT: Burckhardt and others, ASPLOS 2010). */
    enum { ORDER_USUAL, ORDER_RANKED, ORDER_UNIFORM } order;
    uint64_t rank_seed;
    uint64_t demoted[MOST_DEMOTED];
    /* Fibers at the head of the ready queue that are inside fiber.create, and must go first. */
    unsigned creator_count;
    bool has_chosen;
    /* How often there was more than one fiber to choose from. */
    uint64_t choices;
    uint64_t change_points[MOST_CHANGE_POINTS];

    /* The supervisor gets a turn when this runs out, although others are ready. */
    int64_t budget;
    unsigned long_turn_queries;

    /* Counts the waits of `watched` and of the fibers under it. The one that brings `waits_left` to
     * 0 is `trapped`, and the supervisor runs next. */
    uint64_t watched_id;
    uint64_t waits_left;
    struct fiber *trapped;
};

/* Seeds that are equal modulo this expect the same number of choices: 2 ^ (the remainder + 1). */
enum { SEED_SCALES = 12 };

/* The running fiber becomes the supervisor. `wall` is where the time of day starts. */
void simulation_begin(struct simulation *simulation, struct scheduler *scheduler, uint64_t seed,
                      nanos wall);
void simulation_end(struct simulation *simulation);

/* The one that is running, or NULL. */
static inline struct simulation *simulation_of_scheduler(const struct scheduler *scheduler)
{
    return (struct simulation *)scheduler->policy;
}

/* Moves the clock, and queues the fibers whose time has come. */
void simulation_advance(struct simulation *simulation, nanos time);

/* Waits for the outside world for up to that much real time. Returns whether a fiber is ready. */
bool simulation_listen(struct simulation *simulation, nanos time);
