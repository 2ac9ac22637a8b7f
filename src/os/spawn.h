/* Starting a program. posix_spawn has no standard way to close stray descriptors. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { STANDARD_STREAMS = 3 };

/* What a standard descriptor of the child is, if not a copy of one of the parent's. */
enum { SPAWN_INHERIT = -1, SPAWN_NULL = -2, SPAWN_STDOUT = -3 };

struct spawn_plan {
    /* The first is looked for on the parent's PATH. */
    char *const *arguments;
    /* NULL for the parent's, both. */
    char *const *environment;
    const char *directory;
    int descriptors[STANDARD_STREAMS];
    bool starts_group;
};

/* The child gets no other descriptor, and no blocked signal. Ignored ones stay so, as under nohup.
 * Returns 0 or an errno. */
int os_spawn(const struct spawn_plan *plan, pid_t *pid);
