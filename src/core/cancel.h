/* Cancellation, as a tree.
 *
 * Every fiber has a root node, and runs under the innermost node that it has entered: a deadline,
 * a scope or a shield. The root of a scope's child hangs from that scope's node.
 * Invariant: a node's `pending` is its own causes plus, unless it is a shield, its parent's
 * `pending`. So a wait tests one word, however deep the tree is. Causes are never cleared. */
#pragma once

#include "base/list.h"
#include "core/timer.h"

struct fiber;

enum cancel_cause {
    /* fiber:cancel(), which by Tarantool's rules does not end a join. */
    CANCEL_FIBER = 1,
    /* A deadline or a scope. */
    CANCEL_SCOPE = 2,
    /* Shutdown. */
    CANCEL_DISMISSAL = 4,
    CANCEL_ANY = 7,
};

/* The layer above has the other bits. */
enum mark { MARK_CANCELLED_PART = 1 };

enum cancel_node_kind {
    CANCEL_NODE_ROOT,
    CANCEL_NODE_PLAIN,
    /* The only kind that other fibers hang from, but for those in the background. */
    CANCEL_NODE_SCOPE,
    CANCEL_NODE_SHIELD,
    /* At the bottom of a side stack. No fiber hangs from it. */
    CANCEL_NODE_BASE,
};

struct cancel_node {
    uint8_t pending;
    uint8_t causes;
    /* Inherited like `pending`, but through shields, and kept when the node is cut loose. */
    bool is_daemon;
    /* Whether it is a shield, or is under one. */
    bool is_shielded;
    /* The layer above may give a node a label other than 0. The rest have their parent's. */
    bool has_own_label;
    /* Of a root: its fiber only serves the others under its parent, and comes before them there. */
    bool is_background;
    /* What has happened under it: `enum mark` bits. A node that leaves hands them to its parent. */
    uint8_t marks;
    int label;
    enum cancel_node_kind kind;
    /* No running deadline at or above the node is due before this, which is never later than its
     * parent's. It may be too early: only cancel_check_deadlines puts it off. */
    nanos due_from;
    /* The fiber whose innermost node this is, if any. */
    struct fiber *fiber;
    struct cancel_node *parent;
    struct list children;
    struct list in_parent;
    /* Set in the node of a cancel_deadline. */
    struct timer *deadline;
};

/* A node that cancels itself. */
struct cancel_deadline {
    struct cancel_node node;
    struct timer timer;
};

void cancel_node_create(struct cancel_node *node, enum cancel_node_kind kind);

/* Adds a cause and ends the waits under `node` that it reaches. Never switches. */
void cancel_node_cancel(struct cancel_node *node, enum cancel_cause cause);

/* Restores the invariants at and under `node`. */
void cancel_node_refresh(struct cancel_node *node);

/* Moves `node`, with all that is under it, to `parent`, which may be NULL. */
void cancel_node_move(struct cancel_node *node, struct cancel_node *parent);

/* Makes `node` the one that `fiber` runs under, and returns the one before. */
struct cancel_node *cancel_run_under(struct fiber *fiber, struct cancel_node *node);

/* Cancels the fibers that hang from a node that ends. Those in the background move to its parent,
 * so that a scope further out waits for their clean-up. */
void cancel_node_orphan_children(struct cancel_node *node);

/* Enter and leave nest. Fibers that still hang from a node that is left are cancelled. */
void cancel_enter(struct fiber *self, struct cancel_node *node, enum cancel_node_kind kind);
void cancel_leave(struct fiber *self, struct cancel_node *node);

void cancel_enter_deadline(struct fiber *self, struct cancel_deadline *deadline, nanos timeout);

/* Lets the deadlines over a fiber that does not wait take effect. */
void cancel_check_deadlines(struct fiber *self);

/* Time to the nearest deadline in force, which is 0 once it has passed; or FOREVER. */
nanos cancel_time_left(struct fiber *self);

/* Whether `node` is cancelled and nothing around it is, so that the cancellation stops there. */
bool cancel_node_absorbs(const struct cancel_node *node);

/* The fiber that entered `node`, or NULL if that was on a side stack that is suspended now. */
struct fiber *cancel_node_owner(struct cancel_node *node);

/* The last fiber that was hung from `node`, which must be some fiber's innermost; or NULL. */
struct fiber *cancel_node_youngest_fiber(const struct cancel_node *node);
