/* A strand is a C stack with its saved context: what a fiber or a resumable runs on.
 * Its owner's struct begins with it and lies at the top of that very stack, so the two cost one
 * page and no allocation. */
#pragma once

#include "core/context.h"
#include "core/stack.h"

struct strand {
    struct context context;
    struct stack stack;
    struct list in_pool;
    /* For the layer above: what it keeps on this stack about its innermost protected call. */
    void *innermost_call;
};

struct strand_pool {
    struct stack_pool stacks;
    struct list strands;
};

void strand_pool_create(struct strand_pool *pool, size_t stack_size);

/* Drops every strand, except the memory of the one that is `running`. */
void strand_pool_destroy(struct strand_pool *pool, struct strand *running);

/* Returns a zeroed struct of `owner_size` bytes that begins with the strand, or NULL with
 * `pool->stacks.failure` set. */
void *strand_new(struct strand_pool *pool, size_t owner_size, void (*entry)(struct context *));

/* Frees the strand and its owner, from another stack. */
void strand_delete(struct strand_pool *pool, struct strand *strand);
