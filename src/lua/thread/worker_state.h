/* The life of a worker's Lua state. What it does in between is in executor/worker.lua. */
#pragma once

#include "thread/pool.h"

/* The `serve` of a pool whose setup has package.path, package.cpath and the arguments of
 * worker.lua. */
struct answer worker_state_serve(struct pool_end *worker);
