/* A child process. One thread, the reaper, waits for all of them, so each is reaped the moment it
 * ends, whether or not its owner is still there or the loop runs. That takes no descriptor, and
 * leaves SIGCHLD and other code's children alone. */
#pragma once

#include "io/completion.h"
#include "os/spawn.h"

struct child {
    struct completion completion;
    pid_t pid;
    /* Under the reaper's lock: it was started in a group of its own, which may still have members.
     */
    bool has_group;
    /* Under the reaper's lock. Empty once it is reaped, when the pid may become another's. */
    struct list in_reaper;
    /* How it ended, as waitpid tells, unless that gave this errno. */
    int status;
    int failure;
};

/* Returns NULL with errno set. The owner leaves by completion_release. */
struct child *child_start(struct loop *loop, const struct spawn_plan *plan);

/* Returns 0 or an errno: ESRCH once it has ended, and so has all of its group. */
int child_signal(struct child *child, int number);

/* Whether a child that any scheduler of the process has started is yet to be reaped. */
bool child_is_any_running(void);
