/* A child process. An errand waits for it, so it is reaped the moment it ends, whether or not its
 * owner is still there. SIGCHLD and other children are left alone. */
#pragma once

#include <sys/wait.h>

#include "io/errand.h"

enum { STANDARD_STREAMS = 3 };

enum child_stream {
    CHILD_PIPE,
    CHILD_INHERIT,
    CHILD_NULL,
    /* For stderr: wherever stdout goes. */
    CHILD_STDOUT,
};

struct child_plan {
    char *const *arguments;
    /* NULL for the parent's, both. */
    char *const *environment;
    const char *directory;
    enum child_stream streams[STANDARD_STREAMS];
};

struct child {
    struct errand errand;
    pid_t pid;
    /* Under the errand's lock. From then on, the pid may be another process's. */
    bool is_reaped;
    /* How it ended, unless waitid gave this errno. */
    siginfo_t end;
    int failure;
};

/* `pipes` gets the parent's ends, with O_NONBLOCK, or -1. Returns NULL with errno set. */
struct child *child_start(struct loop *loop, const struct child_plan *plan,
                          int pipes[STANDARD_STREAMS]);

/* Returns 0 or an errno: ESRCH once it has ended. */
int child_signal(struct child *child, int number);
