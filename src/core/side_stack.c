#include "core/side_stack.h"

/* Gives the driver its own stack and cancellation back, and returns where to switch. */
static struct context *step_off(struct side_stack *side)
{
    struct fiber *driver = side->driver;
    side->innermost = cancel_run_under(driver, side->base.parent);
    cancel_node_move(&side->base, NULL);
    side->driver = NULL;
    driver->stack = side->drivers_stack;
    return &driver->stack->context;
}

static void run(struct context *context)
{
    struct side_stack *side = container_of(context, struct side_stack, stack.context);
    side->body(side);
    side->has_ended = true;
    context_leave(context, step_off(side));
}

struct side_stack *side_stack_new(struct scheduler *scheduler, size_t size,
                                  void (*body)(struct side_stack *))
{
    struct side_stack *side = call_stack_new(&scheduler->stacks, size, run);
    if (side == NULL)
        return NULL;
    side->body = body;
    cancel_node_create(&side->base, CANCEL_NODE_BASE);
    side->innermost = &side->base;
    return side;
}

bool side_stack_encloses(const struct side_stack *side, const struct fiber *fiber)
{
    /* Only a scope that was entered on the side stack can have fibers. */
    if (side->innermost == &side->base)
        return false;
    const struct cancel_node *node = fiber->innermost;
    while (node != NULL && node != &side->base)
        node = node->parent;
    return node != NULL;
}

bool side_stack_enter(struct side_stack *side, struct fiber *self)
{
    ASSERT(side->driver == NULL && !side_stack_encloses(side, self));
    side->driver = self;
    side->drivers_stack = self->stack;
    cancel_node_move(&side->base, cancel_run_under(self, side->innermost));
    self->stack = &side->stack;
    context_switch(&side->drivers_stack->context, &side->stack.context);
    return !side->has_ended;
}

void side_stack_suspend(struct side_stack *side)
{
    context_switch(&side->stack.context, step_off(side));
}
