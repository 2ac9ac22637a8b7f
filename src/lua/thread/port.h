/* A Lua state's end of a pool: the owner's, or a worker's. The Lua modules under
 * fiber/internal/executor/ are its only users, and name tasks by light userdata. */
#pragma once

#include "lua/vm/arguments.h"
#include "thread/pool.h"

struct port {
    const struct class_tag *tag;
    /* NULL once the port is collected. */
    struct pool *pool;
    /* NULL at the owner's end. */
    struct worker *worker;
    ev_async async;
    /* The one fiber that calls `receive`. */
    struct waitq listener;
    /* The answered task that it was last given. */
    struct task *in_hand;
    /* The worker has stopped serving, and the pool answers for the tasks that it leaves. */
    bool has_stopped;
};

struct port *port_push_for_worker(lua_State *L, struct runtime *runtime, struct worker *worker);

/* Cancels the fibers of those of a worker's tasks that were cancelled. Never switches. */
void port_apply_cancellations(const struct port *port);

/* Pushes the values in a message of the codec, and returns their count. */
int port_push_values(lua_State *L, struct runtime *runtime, struct message message);
