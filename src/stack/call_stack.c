#include "stack/call_stack.h"

#include <string.h>

/* What an idle stack keeps in memory. */
enum { IDLE_DEPTH = 16 * 1024 };

static struct call_stack *idle_at(struct list *link)
{
    return container_of(link, struct call_stack, in_idle);
}

void call_stacks_create(struct call_stacks *stacks, size_t stack_size)
{
    *stacks = (struct call_stacks){0};
    stack_pool_create(&stacks->memory, stack_size);
    list_create(&stacks->all);
    spares_create(&stacks->idle);
}

void call_stacks_destroy(struct call_stacks *stacks, struct call_stack *running)
{
    while (!list_is_empty(&stacks->all)) {
        struct call_stack *stack =
            container_of(list_shift(&stacks->all), struct call_stack, in_owner);
        if (stack != running)
            context_destroy(&stack->context);
    }
    stack_pool_destroy(&stacks->memory, &running->stack);
}

void call_stacks_resize(struct call_stacks *stacks, size_t stack_size)
{
    stack_pool_resize(&stacks->memory, stack_size);
    while (stacks->idle.count > 0 && call_stack_is_outdated(idle_at(stacks->idle.items.next)))
        call_stack_delete(call_stack_take(stacks));
}

void call_stacks_sweep(struct call_stacks *stacks)
{
    for (struct list *link; (link = spares_take_unneeded(&stacks->idle)) != NULL;)
        call_stack_delete(idle_at(link));
    list_each (link, &stacks->idle.items) {
        if (idle_at(link)->is_touched)
            stack_trim(&idle_at(link)->stack, IDLE_DEPTH);
        idle_at(link)->is_touched = false;
    }
}

void *call_stack_new(struct call_stacks *stacks, size_t size, void (*entry)(struct context *))
{
    struct stack memory;
    if (!stack_acquire(&stacks->memory, &memory))
        return NULL;
    char *start = memory.top - (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    struct call_stack *stack = memset(start, 0, size);
    stack->stack = memory;
    stack->owner = stacks;
    list_append(&stacks->all, &stack->in_owner);
    stacks->count++;
    context_create(&stack->context, memory.bottom, start, entry);
    return stack;
}

void call_stack_delete(struct call_stack *stack)
{
    list_remove(&stack->in_owner);
    stack->owner->count--;
    context_destroy(&stack->context);
    stack_release(&stack->owner->memory, stack->stack);
}

void call_stack_give_back(struct call_stack *stack)
{
    struct call_stacks *stacks = stack->owner;
    if (likely(!call_stack_is_outdated(stack))) {
        spares_put(&stacks->idle, &stack->in_idle);
        return;
    }
    if (stacks->outdated != NULL)
        call_stack_delete(stacks->outdated);
    stacks->outdated = stack;
}

struct call_stack *call_stack_take(struct call_stacks *stacks)
{
    struct call_stack *stack = idle_at(spares_take(&stacks->idle));
    stack->is_touched = true;
    return stack;
}
