#include "lua/test/policy.h"

#include "lua/fiber/clock.h"

/* Less than this passes in a run while fibers are ready, as it might on a slow machine. */
#define SLACK (100 * MILLISECOND)

/* Of each list. The fibers behind them wait their turn. */
enum { MOST_CANDIDATES = 16 };

enum { MOST_GAP_BITS = 12 };

/* A fiber that only yields is probably waiting for time to pass. */
enum { YIELD_COST = 64 };

/* A fiber that spins must not starve the one that it waits for, so holding back has an end. */
enum { MOST_TURNS_HELD = 256 };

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

static uint64_t next_gap(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    if (simulation->gap_bits > 0) {
        uint64_t bits = 1 + scheduler_random_below(scheduler, simulation->gap_bits);
        return scheduler_random_below(scheduler, UINT32_C(2) << bits);
    }
    uint64_t digit = simulation->script % SEED_BASE;
    simulation->script /= SEED_BASE;
    return digit > 0 ? digit - 1 : UINT64_MAX;
}

/* Which of that many options is taken. */
static unsigned choose_option(struct simulation *simulation, unsigned count)
{
    if (simulation->gap >= count - 1) {
        simulation->gap -= count - 1;
        simulation->alternatives += count - 1;
        return 0;
    }
    unsigned option = (unsigned)simulation->gap + 1;
    simulation->gap = next_gap(simulation);
    simulation->alternatives = simulation->turns_held = 0;
    return option;
}

static struct fiber *fiber_at(struct list *link)
{
    return container_of(link, struct fiber, in_line);
}

/* Leaving the supervisor aside. NULL if there is none. */
static struct fiber *first_ready(const struct simulation *simulation)
{
    list_each (link, &simulation->scheduler->ready) {
        if (fiber_at(link) != simulation->supervisor)
            return fiber_at(link);
    }
    return NULL;
}

/* Writes the test's own fibers to `options`, and returns their count. */
static unsigned list_options(const struct simulation *simulation, struct list *line,
                             struct fiber **options)
{
    unsigned count = 0;
    struct list *link = line->next;
    for (int seen = 0; link != line && seen < MOST_CANDIDATES; seen++, link = link->next) {
        if (fiber_at(link)->id >= simulation->first_id)
            options[count++] = fiber_at(link);
    }
    return count;
}

static void release_held(struct simulation *simulation)
{
    list_each (link, &simulation->held)
        schedule_note(&simulation->schedule, STEP_GOES_ON, fiber_at(link));
    list_append_all(&simulation->scheduler->ready, &simulation->held);
}

/* The fiber to run next, or NULL if only the supervisor can. */
static struct fiber *choose_ready(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    for (;;) {
        if (++simulation->turns_held > MOST_TURNS_HELD)
            release_held(simulation);
        if (first_ready(simulation) == NULL)
            scheduler_poll(scheduler, 0);
        struct fiber *first = first_ready(simulation);
        if (first != NULL ? first->id < simulation->first_id : list_is_empty(&simulation->held))
            return first;

        struct fiber *options[3 * MOST_CANDIDATES + 1] = {NULL};
        unsigned free_count = list_options(simulation, &scheduler->ready, options);
        free_count += list_options(simulation, &scheduler->yielders, options + free_count);
        unsigned count = free_count;
        nanos delay = clock_until_timer(scheduler);
        if (delay < simulation->slack && simulation->settler_count == 0)
            options[count++] = NULL;
        count += list_options(simulation, &simulation->held, options + count);

        unsigned option = choose_option(simulation, count);
        for (unsigned i = 0; i < option && i < free_count; i++) {
            list_remove(&options[i]->in_line);
            list_append(&simulation->held, &options[i]->in_line);
            schedule_note(&simulation->schedule, STEP_HELD_BACK, options[i]);
        }
        struct fiber *next = options[option];
        if (next != NULL && !list_is_empty(&simulation->held)) {
            schedule_note(&simulation->schedule,
                          option < free_count ? STEP_RUNS_AHEAD : STEP_GOES_ON, next);
        }
        if (next != NULL)
            return next;
        simulation->slack -= delay;
        clock_advance(scheduler, delay);
    }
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
    struct fiber *next = simulation->budget > 0 ? choose_ready(simulation) : NULL;
    if (next == NULL)
        return supervisor;
    simulation->budget -= next->wait.kind != NULL ? YIELD_COST : 1;
    return next;
}

static struct fiber *choose_next(struct scheduling_policy *policy)
{
    struct simulation *simulation = container_of(policy, struct simulation, policy);
    struct scheduler *scheduler = simulation->scheduler;
    struct fiber *self = scheduler->current;
    self->suspended_at = scheduler_now(scheduler);
    if (self->wait.is_outside ||
        (self->wait.remote != NULL && scheduler_loop(scheduler)->peers != NULL)) {
        simulation->outside.is_current = false;
        simulation->has_waited_outside |= self->id >= simulation->first_id;
    }
    struct fiber *next = choose_fiber(simulation);
    if (next == simulation->supervisor)
        release_held(simulation);
    simulation->turns += next->id >= simulation->first_id || next == simulation->supervisor;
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

static void on_use(struct fd_watch *watch)
{
    outside_note_use(&simulation_of_scheduler(watch->loop->scheduler)->outside, watch);
}

void simulation_begin(struct simulation *simulation, struct scheduler *scheduler, int64_t seed,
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
        .script = seed < 0 ? (uint64_t)-seed : 0,
        .slack = SLACK,
    };
    list_create(&simulation->held);
    /* A listed order must repeat the run that it departs from, with select's choices. */
    scheduler->random_state = scramble(seed > 0 ? (uint64_t)seed : 0);
    if (seed > 0)
        simulation->gap_bits = 1 + (unsigned)scheduler_random_below(scheduler, MOST_GAP_BITS);
    simulation->gap = next_gap(simulation);
    timers_go_virtual(&scheduler->timers, wall);
    /* A poll starts the count of switches to the next one afresh. No real timer fires in it: the
     * fiber that it woke would take part in the run. */
    scheduler_poll(scheduler, 0);
    simulation->schedule.start = scheduler_now(scheduler);
    scheduler->cached_monotonic = 0;
    scheduler->policy = &simulation->policy;
    scheduler_loop(scheduler)->on_use = on_use;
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
    scheduler_loop(scheduler)->on_use = NULL;
    scheduler_set_observing(scheduler, &simulation->observer, false);
    list_remove(&simulation->observer.in_scheduler);
}

bool simulation_listen(struct simulation *simulation, nanos time)
{
    struct scheduler *scheduler = simulation->scheduler;
    simulation->has_waited_outside = true;
    nanos until_timer = timers_fire_real(&scheduler->timers);
    if (!scheduler_has_work(scheduler))
        scheduler_poll(scheduler, nanos_min(time, until_timer));
    return scheduler_has_work(scheduler);
}
