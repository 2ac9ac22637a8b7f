#include "core/timer.h"

#define LONG_TIMEOUT SECOND

/* Far more than the coarse clock ever lags. It is also the most that a long timer can be late by,
 * and only if some fiber held the thread for that long. */
#define COARSE_LAG (100 * MILLISECOND)

#define FIRST_VIRTUAL_START ((1 << 20) * SECOND)

static nanos latest_real_time(const struct timers *timers)
{
    return clock_coarse() + timers->real_offset + COARSE_LAG;
}

static bool is_earlier(const struct timer *a, const struct timer *b)
{
    return a->deadline < b->deadline || (a->deadline == b->deadline && a->sequence < b->sequence);
}

/* Joins two roots and returns the new one, whose `sibling` and `before` mean nothing. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    if (a == NULL || b == NULL)
        return a != NULL ? a : b;
    struct timer *root = is_earlier(a, b) ? a : b;
    struct timer *child = root == a ? b : a;
    child->before = root;
    child->sibling = root->child;
    if (root->child != NULL)
        root->child->before = child;
    root->child = child;
    return root;
}

/* Joins a row of siblings: in pairs from the left, then the pairs from the right. */
static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;
    while (first != NULL) {
        struct timer *second = first->sibling;
        struct timer *rest = second != NULL ? second->sibling : NULL;
        struct timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    struct timer *root = NULL;
    while (pairs != NULL) {
        struct timer *rest = pairs->sibling;
        root = meld(root, pairs);
        pairs = rest;
    }
    return root;
}

static OUT_OF_LINE void heap_insert(struct timers *timers, struct timer *timer, nanos deadline)
{
    timer->state = TIMER_IN_HEAP;
    timer->deadline = deadline;
    timer->sequence = timers->next_sequence++;
    timer->child = NULL;
    timers->earliest = meld(timers->earliest, timer);
}

static OUT_OF_LINE void heap_remove(struct timers *timers, struct timer *timer)
{
    struct timer *orphans = meld_siblings(timer->child);
    if (timer == timers->earliest) {
        timers->earliest = orphans;
        return;
    }
    if (timer->before->child == timer)
        timer->before->child = timer->sibling;
    else
        timer->before->sibling = timer->sibling;
    if (timer->sibling != NULL)
        timer->sibling->before = timer->before;
    timers->earliest = meld(timers->earliest, orphans);
}

/* Gives the unsettled timers their deadlines, and returns the time. */
static nanos settle(struct timers *timers)
{
    nanos now = timers_now(timers);
    while (!list_is_empty(&timers->unsettled)) {
        struct timer *timer = container_of(list_shift(&timers->unsettled), struct timer, in_list);
        heap_insert(timers, timer, nanos_min(now + timer->timeout, timer->deadline));
    }
    return now;
}

static bool has_deadlines(const struct timers *timers)
{
    return timers->earliest != NULL || !list_is_empty(&timers->unsettled);
}

void timers_create(struct timers *timers)
{
    *timers = (struct timers){0};
    list_create(&timers->unsettled);
    list_create(&timers->set_aside);
}

/* Moves all timers from the heap to the end of `list`, the earliest first. */
static void set_all_aside(struct timers *timers, struct list *list, nanos shift)
{
    for (struct timer *timer; (timer = timers->earliest) != NULL;) {
        heap_remove(timers, timer);
        timer->state = TIMER_SET_ASIDE;
        timer->deadline += shift;
        list_append(list, &timer->in_list);
    }
}

void timers_go_virtual(struct timers *timers, nanos wall)
{
    /* How a difference of two times is rounded in Lua hangs on their size, so the start is one of
     * a few round numbers. It is ahead, so that a time from before the test lies in the past. */
    nanos start = FIRST_VIRTUAL_START;
    for (nanos now = settle(timers); start < now + FIRST_VIRTUAL_START / 16;)
        start *= 2;
    set_all_aside(timers, &timers->set_aside, 0);
    timers->virtual_now = start;
    timers->virtual_wall_offset = wall - start;
}

nanos timers_fire_real(struct timers *timers)
{
    nanos now = timers_real_now(timers);
    while (!list_is_empty(&timers->set_aside)) {
        struct timer *timer = container_of(timers->set_aside.next, struct timer, in_list);
        if (timer->deadline > now)
            return timer->deadline - now;
        timer_stop(timers, timer);
        timer->fire(timer);
    }
    return FOREVER;
}

void timers_go_real(struct timers *timers)
{
    set_all_aside(timers, &timers->set_aside, timers_real_now(timers) - timers->virtual_now);
    timers->virtual_now = 0;
    while (!list_is_empty(&timers->set_aside)) {
        struct timer *timer = container_of(list_shift(&timers->set_aside), struct timer, in_list);
        heap_insert(timers, timer, timer->deadline);
    }
}

bool timers_may_have_reached(const struct timers *timers, nanos time)
{
    return (timers->virtual_now != 0 ? timers->virtual_now : latest_real_time(timers)) >= time;
}

nanos timers_lag(struct timers *timers, nanos now)
{
    nanos overdue = timers->earliest != NULL ? now - timers->earliest->deadline : 0;
    /* Unsigned, since time goes back when the virtual clock ends. */
    if (overdue >= timers->lag || (uint64_t)(now - timers->lagged_at) > SECOND) {
        timers->lag = overdue > 0 ? overdue : 0;
        timers->lagged_at = now;
    }
    return timers->lag;
}

void timers_fire_due(struct timers *timers)
{
    if (!has_deadlines(timers))
        return;
    nanos now = settle(timers);
    timers_lag(timers, now);
    while (timers->earliest != NULL && timers->earliest->deadline <= now) {
        struct timer *timer = timers->earliest;
        timer_stop(timers, timer);
        timer->fire(timer);
    }
}

nanos timers_delay(struct timers *timers)
{
    if (!has_deadlines(timers))
        return FOREVER;
    nanos now = settle(timers);
    if (timers->earliest->deadline <= now)
        return 0;
    return timers->virtual_now == 0 ? timers->earliest->deadline - now : FOREVER;
}

void timer_start(struct timers *timers, struct timer *timer, nanos timeout)
{
    ASSERT(timer->state == TIMER_IDLE && timeout >= 0 && timeout != FOREVER);
    if (unlikely(timers->virtual_now != 0) && timeout > 0) {
        heap_insert(timers, timer, timers->virtual_now + timeout_made_exact(timeout));
    } else if (timeout >= LONG_TIMEOUT || timeout == 0) {
        timer->state = TIMER_UNSETTLED;
        timer->timeout = timeout;
        timer->deadline = latest_real_time(timers) + timeout;
        list_append(&timers->unsettled, &timer->in_list);
    } else {
        heap_insert(timers, timer, settle(timers) + timeout);
    }
}

void timer_stop(struct timers *timers, struct timer *timer)
{
    if (timer->state == TIMER_IDLE)
        return;
    if (timer->state != TIMER_IN_HEAP)
        list_remove(&timer->in_list);
    else
        heap_remove(timers, timer);
    timer->state = TIMER_IDLE;
}

nanos timer_due_from(const struct timer *timer)
{
    if (timer->state == TIMER_IDLE)
        return FOREVER;
    return timer->state == TIMER_UNSETTLED ? timer->deadline - COARSE_LAG : timer->deadline;
}

nanos timer_left(struct timers *timers, const struct timer *timer)
{
    if (timer->state == TIMER_IDLE)
        return FOREVER;
    nanos now = timer->state == TIMER_SET_ASIDE ? timers_real_now(timers) : settle(timers);
    return timer->deadline > now ? timer->deadline - now : 0;
}
