#include "thread/linger.h"

/* Long enough for a thread that was just answered to wake up and ask again. */
#define LINGERING (MILLISECOND / 20)

enum { MOST_TURNS_OFF = 127 };

void linger_for(struct linger *linger, const atomic_bool *is_ready, nanos least)
{
    if (linger->turns_off > 0) {
        linger->turns_off--;
        return;
    }
    nanos start = clock_now();
    for (nanos spent = 0; spent < least || !*is_ready; spent = clock_now() - start) {
        linger_relax();
        if (spent < LINGERING)
            continue;
        /* News is rare, or the other thread needs this very core. */
        linger->turns_off = linger->penalty;
        if (linger->penalty < MOST_TURNS_OFF)
            linger->penalty = 2 * linger->penalty + 1;
        return;
    }
    linger->penalty /= 2;
}
