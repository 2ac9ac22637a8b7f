#include "core/cancel.h"

#include "core/scheduler.h"

static unsigned inherited_causes(const struct cancel_node *node)
{
    if (node->parent == NULL || node->kind == CANCEL_NODE_SHIELD)
        return 0;
    unsigned causes = node->parent->pending;
    /* To a scope's child, any cancellation from outside is its scope's, and ends a join too. */
    return causes != 0 && node->kind == CANCEL_NODE_ROOT ? causes | CANCEL_SCOPE : causes;
}

/* A dismissed fiber is waited for, whatever it was before. */
static bool derive_daemon(struct cancel_node *node, unsigned pending)
{
    if (node->kind == CANCEL_NODE_ROOT) {
        enum daemon_choice choice = cancel_node_owner(node)->daemon_choice;
        if (pending & CANCEL_DISMISSAL)
            return false;
        if (choice != DAEMON_AS_PARENT)
            return choice == DAEMON_YES;
    }
    return node->parent != NULL ? node->parent->is_daemon : node->is_daemon;
}

/* Restores the invariants for one node, and returns whether that changed it. */
static bool refresh(struct cancel_node *node)
{
    bool has_changed = node->parent != NULL && node->parent->due_from < node->due_from;
    if (has_changed)
        node->due_from = node->parent->due_from;
    int label = node->parent != NULL ? node->parent->label : 0;
    if (unlikely(label != node->label) && !node->has_own_label) {
        has_changed = true;
        node->label = label;
    }
    bool is_shielded =
        node->kind == CANCEL_NODE_SHIELD || (node->parent != NULL && node->parent->is_shielded);
    has_changed |= is_shielded != node->is_shielded;
    node->is_shielded = is_shielded;
    uint8_t pending = (uint8_t)(node->causes | inherited_causes(node));
    if (unlikely(derive_daemon(node, pending) != node->is_daemon)) {
        has_changed = true;
        node->is_daemon = !node->is_daemon;
        if (node->kind == CANCEL_NODE_ROOT)
            scheduler_count_awaited(cancel_node_owner(node)->scheduler, node->is_daemon ? -1 : 1);
    }
    if (pending == node->pending)
        return has_changed;
    node->pending = pending;
    if (node->fiber != NULL)
        wait_notice_cancellation(node->fiber);
    return true;
}

static struct cancel_node *node_at(struct list *link)
{
    return container_of(link, struct cancel_node, in_parent);
}

/* Walks without recursion: scopes within scopes can be deeper than a C stack. */
void cancel_node_refresh(struct cancel_node *top)
{
    struct cancel_node *node = top;
    for (;;) {
        if (refresh(node) && !list_is_empty(&node->children)) {
            node = node_at(node->children.next);
            continue;
        }
        while (node != top && node->in_parent.next == &node->parent->children)
            node = node->parent;
        if (node == top)
            return;
        node = node_at(node->in_parent.next);
    }
}

void cancel_node_create(struct cancel_node *node, enum cancel_node_kind kind)
{
    *node = (struct cancel_node){.kind = kind, .due_from = FOREVER};
    list_create(&node->children);
}

void cancel_node_cancel(struct cancel_node *node, enum cancel_cause cause)
{
    node->causes |= cause;
    cancel_node_refresh(node);
}

static void leave_parent(struct cancel_node *node)
{
    node->parent->marks |= node->marks | (node->causes != 0 ? MARK_CANCELLED_PART : 0);
    list_remove(&node->in_parent);
}

void cancel_node_move(struct cancel_node *node, struct cancel_node *parent)
{
    if (node->parent != NULL)
        leave_parent(node);
    node->parent = parent;
    if (parent != NULL)
        (node->is_background ? list_prepend : list_append)(&parent->children, &node->in_parent);
    cancel_node_refresh(node);
}

struct cancel_node *cancel_run_under(struct fiber *fiber, struct cancel_node *node)
{
    struct cancel_node *before = fiber->innermost;
    ASSERT(before->fiber == fiber && node->fiber == NULL);
    before->fiber = NULL;
    node->fiber = fiber;
    fiber->innermost = node;
    return before;
}

void cancel_enter(struct fiber *self, struct cancel_node *node, enum cancel_node_kind kind)
{
    cancel_node_create(node, kind);
    cancel_node_move(node, cancel_run_under(self, node));
}

void cancel_node_orphan_children(struct cancel_node *node)
{
    while (unlikely(!list_is_empty(&node->children))) {
        struct cancel_node *orphan = node_at(node->children.next);
        bool has_heir = node->parent != NULL && node->parent->kind != CANCEL_NODE_BASE;
        cancel_node_cancel(orphan, CANCEL_SCOPE);
        cancel_node_move(orphan, orphan->is_background && has_heir ? node->parent : NULL);
    }
}

void cancel_leave(struct fiber *self, struct cancel_node *node)
{
    ASSERT(self->innermost == node && node->kind != CANCEL_NODE_ROOT);
    if (node->deadline != NULL)
        timer_stop(&self->scheduler->timers, node->deadline);
    cancel_node_orphan_children(node);
    cancel_run_under(self, node->parent);
    leave_parent(node);
}

static void on_deadline(struct timer *timer)
{
    cancel_node_cancel(&container_of(timer, struct cancel_deadline, timer)->node, CANCEL_SCOPE);
}

void cancel_enter_deadline(struct fiber *self, struct cancel_deadline *deadline, nanos timeout)
{
    cancel_enter(self, &deadline->node, CANCEL_NODE_PLAIN);
    deadline->node.deadline = &deadline->timer;
    deadline->timer.state = TIMER_IDLE;
    deadline->timer.fire = on_deadline;
    if (timeout == 0)
        on_deadline(&deadline->timer);
    else if (timeout != FOREVER)
        timer_start(&self->scheduler->timers, &deadline->timer, timeout);
    deadline->node.due_from = nanos_min(deadline->node.due_from, timer_due_from(&deadline->timer));
}

OUT_OF_LINE void cancel_check_deadlines(struct fiber *self)
{
    struct timers *timers = &self->scheduler->timers;
    nanos due_from = self->innermost->due_from;
    if (due_from == FOREVER || !timers_may_have_reached(timers, due_from))
        return;
    nanos now = timers_now(timers);
    nanos next_due = FOREVER;
    struct cancel_node *above = self->innermost;
    for (; above != NULL && above->due_from <= now; above = above->parent) {
        if (above->deadline == NULL)
            continue;
        if (timer_left(timers, above->deadline) == 0) {
            timer_stop(timers, above->deadline);
            on_deadline(above->deadline);
        }
        next_due = nanos_min(next_due, timer_due_from(above->deadline));
    }
    if (above != NULL)
        next_due = nanos_min(next_due, above->due_from);
    /* Or each scope of a chain that is cut short would walk all the way up again. */
    for (struct cancel_node *node = self->innermost; node != above; node = node->parent)
        node->due_from = next_due;
}

nanos cancel_time_left(struct fiber *self)
{
    nanos left = FOREVER;
    for (const struct cancel_node *node = self->innermost;
         node != NULL && node->kind != CANCEL_NODE_SHIELD; node = node->parent) {
        if (node->deadline == NULL)
            continue;
        nanos own = node->causes != 0 ? 0 : timer_left(&self->scheduler->timers, node->deadline);
        left = nanos_min(left, own);
    }
    return left;
}

bool cancel_node_absorbs(const struct cancel_node *node)
{
    return node->causes != 0 && inherited_causes(node) == 0;
}

struct fiber *cancel_node_owner(struct cancel_node *node)
{
    while (node != NULL && node->kind != CANCEL_NODE_ROOT)
        node = node->parent;
    return node != NULL ? container_of(node, struct fiber, root) : NULL;
}

struct fiber *cancel_node_youngest_fiber(const struct cancel_node *node)
{
    return list_is_empty(&node->children) ? NULL : cancel_node_owner(node_at(node->children.prev));
}
