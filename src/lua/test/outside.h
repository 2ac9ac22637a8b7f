/* For a virtual clock: whether an answer from outside the scheduler may be on its way. A socket
 * whose peer is in this process has none coming while all fibers wait. */
#pragma once

#include "loop/fd.h"

enum { MOST_USED_SOCKETS = 16 };

struct outside {
    /* Whether anything is awaited that another process or thread may bring about. */
    bool is_awaited;
    /* When the latest such wait began, or such a descriptor was last used. */
    nanos asked_at;

    /* Those two hold until a wait for the outside begins, or one of the next two changes. So idle
     * sockets cost a jump of the clock nothing. */
    bool is_current;
    size_t wait_count;
    bool has_children;

    /* The last local sockets that were used since all bytes were taken to have arrived. */
    int used[MOST_USED_SOCKETS];
    unsigned used_count;
};

void outside_note_use(struct outside *outside, struct fd_watch *watch);

/* For when all fibers wait: wakes those whose answer has come, or is on its way on loopback. */
void outside_take_answers(struct outside *outside, struct scheduler *scheduler);

/* Brings `is_awaited` and `asked_at` up to date. */
void outside_survey(struct outside *outside, struct scheduler *scheduler);
