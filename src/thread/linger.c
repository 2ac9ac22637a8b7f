#include "thread/linger.h"

#include "core/clock.h"

/* Long enough for a thread that was just answered to wake up and ask again. */
#define LINGERING (MILLISECOND / 20)

enum { MOST_TURNS_OFF = 127 };

void linger_for(struct linger *linger, const atomic_bool *is_ready)
{
    if (linger->turns_off > 0) {
        linger->turns_off--;
        return;
    }
    nanos deadline = clock_now() + LINGERING;
    while (!*is_ready) {
        if (clock_now() < deadline)
            continue;
        /* News is rare, or the other thread needs this very core. */
        linger->turns_off = linger->penalty;
        if (linger->penalty < MOST_TURNS_OFF)
            linger->penalty = 2 * linger->penalty + 1;
        return;
    }
    linger->penalty /= 2;
}
