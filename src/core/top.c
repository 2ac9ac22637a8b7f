#include "core/top.h"

#include "core/scheduler.h"

#define AVERAGE_WEIGHT (1.0F / 16)

static struct cpu_usage *usage_at(struct list *link)
{
    return &container_of(link, struct fiber, in_scheduler)->cpu;
}

void top_set_enabled(struct scheduler *scheduler, bool is_enabled)
{
    if (is_enabled && !scheduler->top.is_enabled) {
        nanos now = clock_read(CLOCK_THREAD_CPUTIME_ID);
        scheduler->top = (struct top){.charged_until = now, .iteration_started_at = now};
        list_each (link, &scheduler->fibers)
            *usage_at(link) = (struct cpu_usage){0};
    }
    scheduler->top.is_enabled = is_enabled;
}

OUT_OF_LINE void top_charge(struct top *top, struct cpu_usage *usage)
{
    nanos now = clock_read(CLOCK_THREAD_CPUTIME_ID);
    usage->this_iteration += now - top->charged_until;
    top->charged_until = now;
}

static void close_account(struct cpu_usage *usage, nanos iteration)
{
    usage->instant = iteration > 0 ? 100 * (float)usage->this_iteration / (float)iteration : 0;
    usage->average += (usage->instant - usage->average) * AVERAGE_WEIGHT;
    usage->total += usage->this_iteration;
    usage->this_iteration = 0;
}

void top_end_iteration(struct scheduler *scheduler)
{
    struct top *top = &scheduler->top;
    top_charge(top, &top->polling);
    nanos iteration = top->charged_until - top->iteration_started_at;
    top->iteration_started_at = top->charged_until;
    close_account(&top->polling, iteration);
    list_each (link, &scheduler->fibers)
        close_account(usage_at(link), iteration);
}
