#include "core/branch.h"

/* Gives the driver its own stack and cancellation back, and returns where to switch. */
static struct context *step_off(struct branch *branch)
{
    struct fiber *driver = branch->driver;
    branch->innermost = cancel_run_under(driver, branch->base.parent);
    cancel_node_move(&branch->base, NULL);
    branch->driver = NULL;
    driver->strand = branch->drivers_strand;
    return &driver->strand->context;
}

static void run(struct context *context)
{
    struct branch *branch = container_of(context, struct branch, strand.context);
    branch->body(branch);
    branch->has_ended = true;
    context_leave(context, step_off(branch));
}

struct branch *branch_new(struct scheduler *scheduler, size_t size, void (*body)(struct branch *))
{
    struct branch *branch = strand_new(&scheduler->strands, size, run);
    if (branch == NULL)
        return NULL;
    branch->body = body;
    cancel_node_create(&branch->base, CANCEL_NODE_PLAIN);
    branch->innermost = &branch->base;
    return branch;
}

bool branch_encloses(const struct branch *branch, const struct fiber *fiber)
{
    /* Only a scope that was entered on the branch can have fibers. */
    if (branch->innermost == &branch->base)
        return false;
    const struct cancel_node *node = fiber->innermost;
    while (node != NULL && node != &branch->base)
        node = node->parent;
    return node != NULL;
}

bool branch_enter(struct branch *branch, struct fiber *self)
{
    branch->driver = self;
    branch->drivers_strand = self->strand;
    cancel_node_move(&branch->base, cancel_run_under(self, branch->innermost));
    self->strand = &branch->strand;
    context_switch(&branch->drivers_strand->context, &branch->strand.context);
    if (!branch->has_ended)
        return true;
    strand_delete(&self->scheduler->strands, &branch->strand);
    return false;
}

void branch_suspend(struct branch *branch)
{
    context_switch(&branch->strand.context, step_off(branch));
}
