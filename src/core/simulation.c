#include "core/simulation.h"

/* A choice costs as much as there are candidates. The fibers behind them wait their turn. */
enum { MOST_CANDIDATES = 256 };

/* A fiber that only yields is probably waiting for time to pass. */
enum { YIELD_COST = 64 };

/* A fiber that spins must not starve the one that it waits for, so it is put last this often. */
enum { TURNS_PER_DEMOTION = 64 };

/* New fibers are ranked above this, and those that are put last below it. */
enum { MIDDLE_RANK = 1 << 15 };

static uint32_t draw(const struct simulation *simulation, uint32_t bound)
{
    return (uint32_t)scheduler_random_below(simulation->scheduler, bound);
}

static struct fiber *fiber_at(struct list *link)
{
    return container_of(link, struct fiber, in_line);
}

static void rank_new_fibers(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    for (struct list *link = scheduler->fibers.prev;
         fiber_in_scheduler(link)->id > simulation->last_ranked_id; link = link->prev)
        fiber_in_scheduler(link)->rank = (uint16_t)(MIDDLE_RANK + draw(simulation, MIDDLE_RANK));
    simulation->last_ranked_id = scheduler->next_id - 1;
}

static bool is_change_point(const struct simulation *simulation)
{
    for (int i = 0; i < MOST_CHANGE_POINTS; i++) {
        if (simulation->change_points[i] == simulation->choices)
            return true;
    }
    return false;
}

static struct fiber *choose_among(struct simulation *simulation, struct fiber **candidates,
                                  uint32_t count)
{
    if (count == 1)
        return candidates[0];
    simulation->choices++;
    if (simulation->order == ORDER_UNIFORM)
        return candidates[draw(simulation, count)];
    rank_new_fibers(simulation);
    struct fiber *best = candidates[0];
    for (uint32_t i = 1; i < count; i++)
        best = candidates[i]->rank > best->rank ? candidates[i] : best;
    if (is_change_point(simulation) || (best->switches + 1) % TURNS_PER_DEMOTION == 0)
        best->rank = --simulation->lowest_rank;
    /* The ranks below are used up, so all are drawn anew. */
    if (simulation->lowest_rank == 0) {
        simulation->lowest_rank = MIDDLE_RANK;
        simulation->last_ranked_id = simulation->first_id - 1;
    }
    return best;
}

/* One of the ready fibers other than the supervisor, or NULL. */
static struct fiber *choose_ready(struct simulation *simulation)
{
    struct fiber *candidates[MOST_CANDIDATES];
    uint32_t count = 0;
    list_each (link, &simulation->scheduler->ready) {
        struct fiber *fiber = fiber_at(link);
        if (fiber == simulation->supervisor)
            continue;
        if (simulation->order == ORDER_USUAL) {
            simulation->choices++;
            return fiber;
        }
        if (fiber->goes_first || fiber->id < simulation->first_id)
            return fiber;
        candidates[count++] = fiber;
        if (count == MOST_CANDIDATES)
            break;
    }
    return count > 0 ? choose_among(simulation, candidates, count) : NULL;
}

static bool is_watched(const struct simulation *simulation, struct fiber *fiber)
{
    while (fiber != NULL && fiber->id != simulation->watched_id)
        fiber = cancel_node_owner(fiber->root.parent);
    return fiber != NULL;
}

static bool springs_trap(struct simulation *simulation, struct fiber *fiber)
{
    if (simulation->waits_left == 0 || fiber->id == 0 || fiber->goes_first ||
        !is_watched(simulation, fiber) || --simulation->waits_left > 0)
        return false;
    simulation->trapped = fiber;
    return true;
}

static struct fiber *choose_fiber(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    struct fiber *supervisor = simulation->supervisor;
    if (springs_trap(simulation, scheduler->current) || supervisor->wait.kind == NULL)
        return supervisor;
    if (simulation->order != ORDER_USUAL && !list_is_empty(&scheduler->yielders))
        scheduler_poll(scheduler, 0);
    struct fiber *next = choose_ready(simulation);
    if (next == NULL) {
        scheduler_poll(scheduler, 0);
        next = choose_ready(simulation);
    }
    if (next == NULL || (simulation->budget <= 0 && !next->goes_first))
        return supervisor;
    simulation->budget -= next->wait.kind != NULL ? YIELD_COST : 1;
    return next;
}

static struct fiber *choose_next(struct scheduler *scheduler)
{
    struct simulation *simulation = scheduler->simulation;
    scheduler->current->suspended_at = scheduler_now(scheduler);
    struct fiber *next = choose_fiber(simulation);
    next->goes_first = false;
    simulation->long_turn_queries = 0;
    /* When I/O is looked at must not hang on how long the turns took. */
    scheduler->poll_due_at = FOREVER;
    return next;
}

/* SplitMix64, so that seeds which are close give unrelated runs. */
static uint64_t scramble(uint64_t seed)
{
    seed = (seed + 1) * UINT64_C(0x9E3779B97F4A7C15);
    seed = (seed ^ seed >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    seed = (seed ^ seed >> 27) * UINT64_C(0x94D049BB133111EB);
    return (seed ^ seed >> 31) | 1;
}

static void plan_order(struct simulation *simulation, uint64_t seed)
{
    simulation->scheduler->random_state = scramble(seed);
    if (seed == 0)
        return;
    /* Ranks find what needs few switches in the right places, and chance what needs many. */
    simulation->order = draw(simulation, 4) == 0 ? ORDER_UNIFORM : ORDER_RANKED;
    uint32_t count = draw(simulation, MOST_CHANGE_POINTS + 1);
    for (uint32_t i = 0; i < count; i++)
        simulation->change_points[i] = 1 + draw(simulation, UINT32_C(2) << seed % SEED_SCALES);
}

void simulation_begin(struct simulation *simulation, struct scheduler *scheduler, uint64_t seed,
                      nanos wall)
{
    ASSERT(scheduler->simulation == NULL);
    *simulation = (struct simulation){
        .scheduler = scheduler,
        .supervisor = scheduler->current,
        .first_id = scheduler->next_id,
        .outer_random_state = scheduler->random_state,
        .last_ranked_id = scheduler->next_id - 1,
        .lowest_rank = MIDDLE_RANK,
    };
    plan_order(simulation, seed);
    /* A poll starts the count of switches to the next one afresh. */
    scheduler_poll(scheduler, 0);
    timers_go_virtual(&scheduler->timers, wall);
    scheduler->cached_monotonic = 0;
    scheduler->simulation = simulation;
    scheduler->choose_next = choose_next;
}

void simulation_end(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    timers_go_real(&scheduler->timers);
    nanos now = clock_coarse();
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        fiber->suspended_at = nanos_min(fiber->suspended_at, now);
        fiber->goes_first = false;
        /* Those that were worked out from the virtual clock are too late for the real one. */
        for (struct cancel_node *node = fiber->innermost; node != NULL; node = node->parent)
            node->due_from = node->due_from == FOREVER ? FOREVER : 0;
    }
    scheduler->random_state = simulation->outer_random_state;
    scheduler->cached_monotonic = 0;
    scheduler->poll_due_at = now;
    scheduler->simulation = NULL;
    scheduler->choose_next = NULL;
}

void simulation_advance(struct simulation *simulation, nanos time)
{
    struct scheduler *scheduler = simulation->scheduler;
    scheduler->timers.virtual_now += time;
    scheduler->cached_monotonic = 0;
    timers_fire_due(&scheduler->timers);
}

bool simulation_listen(struct simulation *simulation, nanos time)
{
    struct scheduler *scheduler = simulation->scheduler;
    nanos until_timer = timers_fire_real(&scheduler->timers);
    if (!scheduler_has_work(scheduler))
        scheduler_poll(scheduler, nanos_min(time, until_timer));
    return scheduler_has_work(scheduler);
}
