/* A call stack is a C stack with its saved context: what a fiber or a resumable runs on.
 * Its struct lies at the top of that very stack, so the two cost one page and no allocation. */
#pragma once

#include "base/spares.h"
#include "stack/memory.h"
#include "stack/switch.h"

struct call_stack {
    struct context context;
    struct stack stack;
    struct call_stacks *owner;
    struct list in_owner;
    struct list in_idle;
    /* Whether it has run since its deep pages were last given back. */
    bool is_touched;
};

struct call_stacks {
    struct stack_pool memory;
    struct list all;
    size_t count;
    /* Stacks of the current size that wait for a fiber to run. */
    struct spares idle;
    /* One of an earlier size. No code can free the stack that it runs on, so that is done later. */
    struct call_stack *outdated;
};

void call_stacks_create(struct call_stacks *stacks, size_t stack_size);

/* Drops every call stack, except the memory of the one that is `running`. */
void call_stacks_destroy(struct call_stacks *stacks, struct call_stack *running);

/* Sets the size of the stacks to come, and frees the idle ones of another size. */
void call_stacks_resize(struct call_stacks *stacks, size_t stack_size);

/* Frees the idle stacks that were not needed, and the deep pages of the others. */
void call_stacks_sweep(struct call_stacks *stacks);

static inline size_t call_stacks_in_use(const struct call_stacks *stacks)
{
    return stacks->count - stacks->idle.count;
}

/* Returns a zeroed struct of `size` bytes that begins with the call stack, or NULL with
 * `stacks->memory.failure` set. */
void *call_stack_new(struct call_stacks *stacks, size_t size, void (*entry)(struct context *));

/* From another stack. */
void call_stack_delete(struct call_stack *stack);

static inline bool call_stack_is_outdated(const struct call_stack *stack)
{
    return stack_size(&stack->stack) != stack->owner->memory.stack_size;
}

/* Makes it idle, or frees it later if it is outdated. It may be the one that is running. */
void call_stack_give_back(struct call_stack *stack);

/* There must be an idle one. */
struct call_stack *call_stack_take(struct call_stacks *stacks);
