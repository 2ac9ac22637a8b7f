#include "lua/test/policy.h"

#include <string.h>

/* A choice costs as much as there are candidates. The fibers behind them wait their turn. */
enum { MOST_CANDIDATES = 256 };

/* A fiber that only yields is probably waiting for time to pass. */
enum { YIELD_COST = 64 };

/* A fiber that spins must not starve the one that it waits for, so it is put last this often. */
enum { TURNS_PER_DEMOTION = 64 };

/* In place of a look at the real clock, a turn is long after so many calls. */
enum { CALLS_PER_TURN = 1024 };

/* SplitMix64, so that numbers which are close give unrelated ones. */
static uint64_t scramble(uint64_t seed)
{
    seed = (seed + 1) * UINT64_C(0x9E3779B97F4A7C15);
    seed = (seed ^ seed >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    seed = (seed ^ seed >> 27) * UINT64_C(0x94D049BB133111EB);
    return (seed ^ seed >> 31) | 1;
}

static uint32_t draw(const struct simulation *simulation, uint32_t bound)
{
    return (uint32_t)scheduler_random_below(simulation->scheduler, bound);
}

static struct fiber *fiber_at(struct list *link)
{
    return container_of(link, struct fiber, in_line);
}

static uint64_t rank_of(const struct simulation *simulation, const struct fiber *fiber)
{
    for (uint64_t position = 0; position < MOST_DEMOTED; position++) {
        if (simulation->demoted[position] == fiber->id)
            return position;
    }
    return scramble(simulation->rank_seed + fiber->id - simulation->first_id) | MOST_DEMOTED;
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
    struct fiber *best = candidates[0];
    for (uint32_t i = 1; i < count; i++)
        best =
            rank_of(simulation, candidates[i]) > rank_of(simulation, best) ? candidates[i] : best;
    if (is_change_point(simulation) || (best->switches + 1) % TURNS_PER_DEMOTION == 0) {
        memmove(simulation->demoted + 1, simulation->demoted,
                (MOST_DEMOTED - 1) * sizeof(uint64_t));
        simulation->demoted[0] = best->id;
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
        if (fiber->id < simulation->first_id)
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
    if (simulation->waits_left == 0 || fiber->id == 0 || !is_watched(simulation, fiber) ||
        --simulation->waits_left > 0)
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
    if (simulation->creator_count > 0) {
        simulation->creator_count--;
        return fiber_at(scheduler->ready.next);
    }
    if (simulation->order != ORDER_USUAL && !list_is_empty(&scheduler->yielders))
        scheduler_poll(scheduler, 0);
    struct fiber *next = choose_ready(simulation);
    if (next == NULL) {
        scheduler_poll(scheduler, 0);
        next = choose_ready(simulation);
    }
    if (next == NULL || simulation->budget <= 0)
        return supervisor;
    simulation->budget -= next->wait.kind != NULL ? YIELD_COST : 1;
    return next;
}

static struct fiber *choose_next(struct scheduling_policy *policy)
{
    struct simulation *simulation = container_of(policy, struct simulation, policy);
    struct scheduler *scheduler = simulation->scheduler;
    scheduler->current->suspended_at = scheduler_now(scheduler);
    struct fiber *next = choose_fiber(simulation);
    simulation->has_chosen = true;
    simulation->long_turn_queries = 0;
    /* When I/O is looked at must not hang on how long the turns took. */
    scheduler->poll_due_at = FOREVER;
    return next;
}

static bool should_yield(struct scheduling_policy *policy)
{
    return ++container_of(policy, struct simulation, policy)->long_turn_queries > CALLS_PER_TURN;
}

/* A switch that was not chosen is that of fiber.create. */
static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)from, (void)to;
    struct simulation *simulation = container_of(observer, struct simulation, observer);
    simulation->creator_count += !simulation->has_chosen;
    simulation->has_chosen = false;
}

static void plan_order(struct simulation *simulation, uint64_t seed)
{
    simulation->rank_seed = simulation->scheduler->random_state = scramble(seed);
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
    ASSERT(scheduler->policy == NULL);
    *simulation = (struct simulation){
        .policy = {choose_next, should_yield},
        .observer.on_switch = on_switch,
        .scheduler = scheduler,
        .supervisor = scheduler->current,
        .first_id = scheduler->next_id,
        .outer_random_state = scheduler->random_state,
    };
    plan_order(simulation, seed);
    /* A poll starts the count of switches to the next one afresh. */
    scheduler_poll(scheduler, 0);
    timers_go_virtual(&scheduler->timers, wall);
    scheduler->cached_monotonic = 0;
    scheduler->policy = &simulation->policy;
    scheduler_add_observer(scheduler, &simulation->observer);
    scheduler_set_observing(scheduler, &simulation->observer, true);
}

void simulation_end(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    timers_go_real(&scheduler->timers);
    nanos now = clock_coarse();
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = fiber_in_scheduler(link);
        fiber->suspended_at = nanos_min(fiber->suspended_at, now);
        /* Those that were worked out from the virtual clock are too late for the real one. */
        for (struct cancel_node *node = fiber->innermost; node != NULL; node = node->parent)
            node->due_from = node->due_from == FOREVER ? FOREVER : 0;
    }
    scheduler->random_state = simulation->outer_random_state;
    scheduler->cached_monotonic = 0;
    scheduler->poll_due_at = now;
    scheduler->policy = NULL;
    scheduler_set_observing(scheduler, &simulation->observer, false);
    list_remove(&simulation->observer.in_scheduler);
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
