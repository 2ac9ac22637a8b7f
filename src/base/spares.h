/* Things that are kept for reuse. Their number follows demand: a sweep, once a second, lets go of
 * as many as were never needed since the sweep before. */
#pragma once

#include "base/list.h"

/* No sweep goes below this. */
enum { LASTING_SPARES = 16 };

struct spares {
    /* The last one used comes first, as it is the likeliest to be in the cache. */
    struct list items;
    size_t count;
    size_t fewest_since_sweep;
};

static inline void spares_create(struct spares *spares)
{
    *spares = (struct spares){0};
    list_create(&spares->items);
}

static inline void spares_put(struct spares *spares, struct list *item)
{
    list_prepend(&spares->items, item);
    spares->count++;
}

static inline struct list *spares_take(struct spares *spares)
{
    ASSERT(spares->count > 0);
    if (--spares->count < spares->fewest_since_sweep)
        spares->fewest_since_sweep = spares->count;
    return list_shift(&spares->items);
}

/* A sweep calls this until it gives NULL, and frees each item. */
static inline struct list *spares_take_unneeded(struct spares *spares)
{
    if (spares->fewest_since_sweep <= LASTING_SPARES) {
        spares->fewest_since_sweep = spares->count;
        return NULL;
    }
    struct list *oldest = spares->items.prev;
    list_remove(oldest);
    spares->count--;
    spares->fewest_since_sweep--;
    return oldest;
}
