/* C stacks, cut from lazily mapped slabs. Each has a guard below it, so that an overflow faults
 * instead of reaching a neighbour. */
#pragma once

#include "base/list.h"

struct stack_slab;

struct stack {
    char *bottom;
    char *top;
    struct stack_slab *slab;
};

struct stack_pool {
    /* Slabs that can give a stack of `stack_size` come before those that cannot. */
    struct list slabs;
    size_t stack_size;
    size_t acquired_count;
    /* Why stack_acquire last failed. */
    const char *failure;
};

void stack_pool_create(struct stack_pool *pool, size_t stack_size);

/* Unmaps every stack, in use or not, except the slab of `spared`, which may be NULL. */
void stack_pool_destroy(struct stack_pool *pool, const struct stack *spared);

/* Sets the size of the stacks to come, rounded up to whole pages. */
void stack_pool_resize(struct stack_pool *pool, size_t stack_size);

/* Returns false, with `pool->failure` set, if no stack is to be had. */
bool stack_acquire(struct stack_pool *pool, struct stack *stack);

/* Gives the stack's memory back to the system. */
void stack_release(struct stack_pool *pool, struct stack stack);

/* Gives back all but the top `kept` bytes of a stack that stays in use. */
void stack_trim(const struct stack *stack, size_t kept);

size_t stack_size(const struct stack *stack);

/* `size` as stacks can have it: in whole pages. */
size_t stack_round_size(size_t size);

/* As much as the main thread may use. */
size_t stack_default_size(void);
