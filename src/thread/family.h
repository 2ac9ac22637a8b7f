/* A family is a Lua state's thread, those of its pools, and those of their pools. So are the C
 * API's mailboxes, which never park. Tasks and shared channels never leave it. So once all of them
 * are parked with no news, nothing can wake any. */
#pragma once

#include "loop/loop.h"

struct family_member {
    /* For the member's loop, which parks it. */
    struct loop_peers peers;
    struct family *family;
    struct list in_family;
    /* While it is parked: what a waker sets, and its loop if it sleeps in one. */
    const atomic_bool *has_news;
    struct loop *loop;
    /* Its fibers are running to their end. A deadlock is then for it to break, by cancelling them.
     */
    atomic_bool is_ending;
};

/* The member for the loop's thread, which founds a family if it has none. NULL for no memory. */
struct family_member *family_member_of(struct loop *loop);

/* For a thread that is about to start, and one that ends. */
void family_join(struct family_member *member, const struct family_member *relative);
void family_leave(struct family_member *member);

/* Around a sleep that only a relative can end. Clear `has_news` only afterwards. */
void family_park(struct family_member *member, const atomic_bool *has_news);
void family_unpark(struct family_member *member);

/* Whether all others are parked, with no news. */
bool family_is_quiet(const struct family_member *member);

/* If `member` is the founder: calls `visit` for each scheduler of a parked relative, which stays
 * parked meanwhile. */
void family_visit(const struct family_member *member, void (*visit)(struct scheduler *, void *),
                  void *data);
