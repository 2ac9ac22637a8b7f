/* A child process. One thread, the reaper, waits for all of them, so each is reaped the moment it
 * ends, whether or not its owner is still there or the loop runs. That takes no descriptor, and
 * leaves SIGCHLD and other code's children alone. */
#pragma once

#include "io/completion.h"
#include "os/spawn.h"

struct child {
    struct completion completion;
    /* For the completion's `on_done`. */
    void *owner;
    pid_t pid;
    /* Under the reaper's lock: it was started in a group of its own, which may still have members.
     */
    bool has_group;
    /* Under the reaper's lock. Empty once it is reaped, when the pid may become another's. */
    struct list in_reaper;
    /* It was given input, and may need a moment after the end of that to finish with it. */
    atomic_bool has_had_input;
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

/* For a process that is about to exit, and has closed their pipes: sends the children SIGTERM, and
 * SIGKILL a second later. Those that have had input first get a second to finish. */
void child_end_all(void);

/* SIGKILL at once. A signal handler may call it. */
void child_kill_all(void);
