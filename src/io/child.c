#include "io/child.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

static void close_all(int fds[STANDARD_STREAMS])
{
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        if (fds[i] >= 0)
            close(fds[i]);
        fds[i] = -1;
    }
}

static int open_pipe(int number, int *parents_end, int *childs_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    *parents_end = ends[number == STDIN_FILENO];
    *childs_end = ends[number != STDIN_FILENO];
    return fcntl(*parents_end, F_SETFL, O_NONBLOCK) == 0 ? 0 : errno;
}

static int add_stream(posix_spawn_file_actions_t *actions, enum child_stream stream, int number,
                      int pipe)
{
    if (stream == CHILD_NULL)
        return posix_spawn_file_actions_addopen(actions, number, "/dev/null", O_RDWR, 0);
    if (stream == CHILD_INHERIT)
        return 0;
    return posix_spawn_file_actions_adddup2(actions, stream == CHILD_PIPE ? pipe : STDOUT_FILENO,
                                            number);
}

static int spawn(pid_t *pid, const struct child_plan *plan, const int pipes[STANDARD_STREAMS])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = 0;
    for (int i = 0; i < STANDARD_STREAMS && failure == 0; i++)
        failure = add_stream(&actions, plan->streams[i], i, pipes[i]);
    /* io.open and many libraries do not set O_CLOEXEC. */
    if (failure == 0)
        failure = posix_spawn_file_actions_addclosefrom_np(&actions, STANDARD_STREAMS);
    if (failure == 0 && plan->directory != NULL)
        failure = posix_spawn_file_actions_addchdir_np(&actions, plan->directory);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    if (failure == 0) {
        failure = posix_spawnp(pid, plan->arguments[0], &actions, &attributes, plan->arguments,
                               plan->environment != NULL ? plan->environment : environ);
    }
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static void reap(struct errand *errand)
{
    struct child *child = container_of(errand, struct child, errand);
    while (waitid(P_PID, (id_t)child->pid, &child->end, WEXITED | WNOWAIT) != 0) {
        if (errno != EINTR) {
            child->failure = errno;
            break;
        }
    }
    pthread_mutex_lock(&errand->lock);
    if (child->failure == 0)
        waitpid(child->pid, NULL, 0);
    child->is_reaped = true;
    pthread_mutex_unlock(&errand->lock);
}

static int launch(struct child *child, struct loop *loop, const struct child_plan *plan,
                  int pipes[STANDARD_STREAMS])
{
    int childs_ends[STANDARD_STREAMS] = {-1, -1, -1};
    int failure = loop_open(loop) != NULL ? 0 : errno;
    for (int i = 0; i < STANDARD_STREAMS && failure == 0; i++) {
        if (plan->streams[i] == CHILD_PIPE)
            failure = open_pipe(i, &pipes[i], &childs_ends[i]);
    }
    if (failure == 0)
        failure = spawn(&child->pid, plan, childs_ends);
    close_all(childs_ends);
    if (failure != 0)
        return failure;
    failure = errand_start(&child->errand, loop);
    if (failure != 0) {
        kill(child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    return failure;
}

struct child *child_start(struct loop *loop, const struct child_plan *plan,
                          int pipes[STANDARD_STREAMS])
{
    pipes[0] = pipes[1] = pipes[2] = -1;
    struct child *child = malloc(sizeof(*child));
    if (child == NULL)
        return NULL;
    *child = (struct child){.errand.run = reap};
    int failure = launch(child, loop, plan, pipes);
    if (failure == 0)
        return child;
    close_all(pipes);
    free(child);
    errno = failure;
    return NULL;
}

int child_signal(struct child *child, int number)
{
    pthread_mutex_lock(&child->errand.lock);
    int failure = child->is_reaped ? ESRCH : kill(child->pid, number) == 0 ? 0 : errno;
    pthread_mutex_unlock(&child->errand.lock);
    return failure;
}
