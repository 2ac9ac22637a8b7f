#include "core/top.h"

#include <math.h>

#include "core/scheduler.h"

#define AVERAGE_WEIGHT (1.0F / 16)

static nanos take_uncharged_time(struct top *top)
{
    nanos since = top->charged_until;
    top->charged_until = clock_read(CLOCK_THREAD_CPUTIME_ID);
    return top->charged_until - since;
}

static void charge(struct top *top, struct cpu_usage *usage, nanos time)
{
    if (time <= 0)
        return;
    if (usage->this_iteration == 0)
        list_append(&top->charged, &usage->in_charged);
    usage->this_iteration += time;
}

OUT_OF_LINE void top_charge(struct top *top, struct fiber *fiber)
{
    nanos time = take_uncharged_time(top);
    /* A fiber without an id has finished, and its time is dropped. */
    if (fiber->id != 0)
        charge(top, &fiber->cpu, time);
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    (void)to;
    top_charge(container_of(observer, struct top, observer), from);
}

void top_create(struct scheduler *scheduler)
{
    scheduler->top.observer.on_switch = on_switch;
    scheduler_add_observer(scheduler, &scheduler->top.observer);
}

void top_set_enabled(struct scheduler *scheduler, bool is_enabled)
{
    struct top *top = &scheduler->top;
    if (is_enabled && !top->observer.is_active) {
        top->charged_until = top->iteration_started_at = clock_read(CLOCK_THREAD_CPUTIME_ID);
        top->polling = (struct cpu_usage){0};
        list_create(&top->charged);
        list_each (link, &scheduler->fibers)
            fiber_in_scheduler(link)->cpu = (struct cpu_usage){0};
    }
    scheduler_set_observing(scheduler, &top->observer, is_enabled);
}

OUT_OF_LINE void top_forget(struct cpu_usage *usage)
{
    if (usage->this_iteration > 0)
        list_remove(&usage->in_charged);
}

void top_catch_up(const struct top *top, struct cpu_usage *usage)
{
    if (usage->iteration == top->iteration)
        return;
    usage->instant = 0;
    usage->average *= powf(1 - AVERAGE_WEIGHT, (float)(top->iteration - usage->iteration));
    usage->iteration = top->iteration;
}

void top_end_iteration(struct top *top)
{
    charge(top, &top->polling, take_uncharged_time(top));
    float length = (float)(top->charged_until - top->iteration_started_at);
    top->iteration_started_at = top->charged_until;
    while (!list_is_empty(&top->charged)) {
        struct cpu_usage *usage =
            container_of(list_shift(&top->charged), struct cpu_usage, in_charged);
        top_catch_up(top, usage);
        usage->instant = 100 * (float)usage->this_iteration / length;
        usage->average += (usage->instant - usage->average) * AVERAGE_WEIGHT;
        usage->total += usage->this_iteration;
        usage->this_iteration = 0;
        usage->iteration++;
    }
    top->iteration++;
}
