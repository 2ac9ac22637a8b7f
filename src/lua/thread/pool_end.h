/* A Lua state's end of a thread pool: the owner's, or a worker's. The Lua modules under
 * fiber/executor/ are its only users, and name tasks by light userdata. */
#pragma once

#include "lua/vm/object.h"
#include "thread/pool.h"
#include "thread/spin.h"

struct lua_pool_end {
    const struct class_tag *tag;
    /* NULL once it is collected. */
    struct pool_end *end;
    /* NULL until a fiber has had to wait for the notice. */
    struct inbox *inbox;
    struct inbox_message notice;
    struct waitq listener;
    /* A worker also wakes when the last fiber of its tasks ends, and an owner after a fork. */
    struct waiter second_waiter;
    struct remote_cancellation remote_cancellation;
    struct runtime *runtime;
    struct spin spin;
    /* The answered task that `poll` gave last. */
    struct task *in_hand;
    /* How long the owner's end waits for tasks that ignore their cancellation. A stand-alone
     * interpreter's process is about to end, whereas a host's might unload the code they run. */
    nanos patience;
    /* Whether it counts as a duty of the shutdown that a child is running. */
    bool has_child;
    /* The worker has stopped serving, and the pool answers for the tasks that it leaves. */
    bool has_stopped;
};

/* With NULL, it is for an owner. */
struct lua_pool_end *pool_end_push(lua_State *L, struct runtime *runtime, struct pool_end *worker);

/* Returns false with errno set. */
bool pool_end_connect(struct lua_pool_end *self);
