/* A region is a node of the cancellation tree that Lua code has entered: a deadline, a shield or a
 * cancel scope. It is on the heap, as the fiber may give its C stack back meanwhile. */
#pragma once

#include "lua/vm/runtime.h"

/* With `enum mark`: what the code in a region has done. docs/lowlevel.md describes each. */
enum { MARK_TOOK_MESSAGE = 2, MARK_CUT_SHORT = 4, MARK_BROKEN = 8, MARK_UNREPEATABLE = 16 };

static inline void region_mark(const struct runtime *runtime, unsigned marks)
{
    runtime->scheduler.current->innermost->marks |= marks;
}

/* Those that follow a result to whoever awaits it, on another fiber or thread. */
enum { EXCHANGE_MARKS = MARK_CUT_SHORT | MARK_BROKEN | MARK_UNREPEATABLE };

static inline unsigned region_take_marks(const struct runtime *runtime)
{
    struct cancel_node *node = runtime->scheduler.current->innermost;
    unsigned marks = node->marks & EXCHANGE_MARKS;
    node->marks ^= marks;
    return marks;
}

struct region {
    /* The timer is for a deadline only. */
    struct cancel_deadline core;
    struct list in_runtime;
    /* For a cancel scope: a registry reference to its userdata, and where that points back. */
    int anchor;
    struct region **owner;
    /* Whether a fiber that hung from it has failed, or was abandoned. */
    bool has_lost_child;
    /* If so, that does not cancel it. */
    bool isolates_children;
    /* Whether it counts in the runtime's `run_depth`. On Lua 5.4 that speeds the main fiber up. */
    bool delays_end;
};

static inline struct region *region_of(struct cancel_node *node)
{
    return container_of(node, struct region, core.node);
}

/* A region that is yet to be entered, with nothing that can raise in between. Pushes it as a light
 * userdata. */
struct region *region_push_new(lua_State *L, struct runtime *runtime);

/* Leaves and frees the region at index 1. Returns whether a cancellation stops at it. */
bool region_leave(lua_State *L, struct runtime *runtime);

/* For a fiber that is finishing inside regions, as an error has skipped their leaving. */
void region_leave_all(struct runtime *runtime, struct fiber *self);

/* Cancels the cancel scope that the fiber hangs from, if any. */
void region_lose_child(struct fiber *child);

/* For the userdata that lowlevel.cancel_scope gives. */
struct cancel_scope;
void cancel_scope_cancel(struct cancel_scope *scope);

/* As the state closes. */
void region_delete_all(struct runtime *runtime);
