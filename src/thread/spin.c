#include "thread/spin.h"

/* Long enough for a thread that was just answered to wake up and ask again. */
#define LONGEST_SPIN (MILLISECOND / 20)

enum { MOST_TURNS_OFF = 127 };

void spin_for(struct spin *spin, const atomic_bool *is_ready, nanos least)
{
    if (spin->turns_off > 0) {
        spin->turns_off--;
        return;
    }
    nanos start = clock_now();
    for (nanos spent = 0; spent < least || !*is_ready; spent = clock_now() - start) {
        spin_relax();
        if (spent < LONGEST_SPIN)
            continue;
        /* News is rare, or the other thread needs this very core. */
        spin->turns_off = spin->penalty;
        if (spin->penalty < MOST_TURNS_OFF)
            spin->penalty = 2 * spin->penalty + 1;
        return;
    }
    spin->penalty /= 2;
}
