#include "core/strand.h"

#include <string.h>

void strand_pool_create(struct strand_pool *pool, size_t stack_size)
{
    stack_pool_create(&pool->stacks, stack_size);
    list_create(&pool->strands);
}

void strand_pool_destroy(struct strand_pool *pool, struct strand *running)
{
    while (!list_is_empty(&pool->strands)) {
        struct strand *strand = container_of(list_shift(&pool->strands), struct strand, in_pool);
        if (strand != running)
            context_destroy(&strand->context);
    }
    stack_pool_destroy(&pool->stacks, &running->stack);
}

void *strand_new(struct strand_pool *pool, size_t owner_size, void (*entry)(struct context *))
{
    struct stack stack;
    if (!stack_acquire(&pool->stacks, &stack))
        return NULL;
    char *owner = stack.top - (owner_size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    struct strand *strand = memset(owner, 0, owner_size);
    strand->stack = stack;
    list_append(&pool->strands, &strand->in_pool);
    context_create(&strand->context, stack.bottom, owner, entry);
    return strand;
}

void strand_delete(struct strand_pool *pool, struct strand *strand)
{
    list_remove(&strand->in_pool);
    context_destroy(&strand->context);
    stack_release(&pool->stacks, strand->stack);
}
