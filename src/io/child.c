#include "io/child.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#define SHORTEST_PAUSE (MILLISECOND / 4)
#define LONGEST_PAUSE (16 * MILLISECOND)

#define TIME_TO_FINISH SECOND

static struct {
    pthread_mutex_t lock;
    struct list children;
    bool is_running;
} reaper;

/* Also in the child of a fork, which has neither the thread nor the children. */
static void reset(void)
{
    pthread_mutex_init(&reaper.lock, NULL);
    list_create(&reaper.children);
    reaper.is_running = false;
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static bool try_to_reap(struct child *child)
{
    pid_t result = waitpid(child->pid, &child->status, WNOHANG);
    if (result == 0)
        return false;
    child->failure = result < 0 ? errno : 0;
    child->has_group = child->has_group && kill(-child->pid, 0) == 0;
    list_remove(&child->in_reaper);
    list_create(&child->in_reaper);
    completion_finish(&child->completion);
    return true;
}

/* Reaps the child with that pid, or for 0 all that have ended. Returns whether there was one. */
static bool reap(pid_t pid)
{
    bool has_reaped = false;
    for (struct list *link = reaper.children.next; link != &reaper.children;) {
        struct child *child = container_of(link, struct child, in_reaper);
        link = link->next;
        if (pid == child->pid)
            return try_to_reap(child);
        has_reaped |= pid == 0 && try_to_reap(child);
    }
    return has_reaped;
}

/* The pid of a child of the process that has ended, which stays unreaped; or 0. If the host
 * handles or ignores SIGCHLD, ours may vanish without ending the wait, so then it only looks. */
static pid_t await_any_end(void)
{
    struct sigaction action;
    sigaction(SIGCHLD, NULL, &action);
    bool may_block = action.sa_handler == SIG_DFL && !(action.sa_flags & SA_NOCLDWAIT);
    siginfo_t end = {0};
    waitid(P_ALL, 0, &end, WEXITED | WNOWAIT | (may_block ? 0 : WNOHANG));
    return end.si_pid;
}

static void *run_reaper(void *unused)
{
    nanos pause = 0;
    for (bool is_running = true; is_running;) {
        if (pause > 0)
            nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pid_t pid = await_any_end();
        pthread_mutex_lock(&reaper.lock);
        /* Another's child hides ours until its owner reaps it. Meanwhile ours are polled. */
        bool has_reaped = (pid != 0 && reap(pid)) || reap(0);
        pause = has_reaped ? 0 : nanos_min(pause * 2 + SHORTEST_PAUSE, LONGEST_PAUSE);
        is_running = reaper.is_running = !list_is_empty(&reaper.children);
        pthread_mutex_unlock(&reaper.lock);
    }
    return unused;
}

static int adopt(struct child *child)
{
    pthread_once(&once, set_up);
    pthread_mutex_lock(&reaper.lock);
    int failure = reaper.is_running ? 0 : completion_start_thread(run_reaper);
    if (failure == 0) {
        reaper.is_running = true;
        list_append(&reaper.children, &child->in_reaper);
    }
    pthread_mutex_unlock(&reaper.lock);
    if (failure != 0) {
        kill(child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    return failure;
}

static void destroy(struct completion *completion)
{
    free(container_of(completion, struct child, completion));
}

struct child *child_start(struct loop *loop, const struct spawn_plan *plan)
{
    struct child *child = malloc(sizeof(*child));
    if (child == NULL)
        return NULL;
    *child = (struct child){.completion.destroy = destroy, .has_group = plan->starts_group};
    int failure = completion_create(&child->completion, loop);
    if (failure != 0) {
        free(child);
    } else if ((failure = os_spawn(plan, &child->pid)) != 0 || (failure = adopt(child)) != 0) {
        completion_finish(&child->completion);
        completion_release(&child->completion);
    }
    errno = failure;
    return failure == 0 ? child : NULL;
}

static int send_signal(struct child *child, int number)
{
    bool is_reaped = list_is_empty(&child->in_reaper);
    /* A group's number is given to no process while the group has members. So if a process has it
     * after the child was reaped, the group has gone, and the number is a stranger's. */
    if (is_reaped && child->has_group && (kill(child->pid, 0) == 0 || errno != ESRCH))
        child->has_group = false;
    if (child->has_group && kill(-child->pid, number) == 0)
        return 0;
    if (is_reaped)
        return ESRCH;
    return kill(child->pid, number) == 0 ? 0 : errno;
}

int child_signal(struct child *child, int number)
{
    pthread_mutex_lock(&reaper.lock);
    int failure = send_signal(child, number);
    pthread_mutex_unlock(&reaper.lock);
    return failure;
}

bool child_is_any_running(void)
{
    pthread_once(&once, set_up);
    pthread_mutex_lock(&reaper.lock);
    bool has_any = !list_is_empty(&reaper.children);
    pthread_mutex_unlock(&reaper.lock);
    return has_any;
}

/* Under the lock. Signals the children that have had input, or the others. */
static void signal_some(int number, bool has_had_input)
{
    list_each (link, &reaper.children) {
        struct child *child = container_of(link, struct child, in_reaper);
        if (child->has_had_input == has_had_input)
            send_signal(child, number);
    }
}

void child_end_all(void)
{
    static const int signals[] = {0, SIGTERM, SIGKILL, SIGKILL};
    for (size_t step = 0; step + 1 < length_of(signals) && child_is_any_running(); step++) {
        pthread_mutex_lock(&reaper.lock);
        signal_some(signals[step], true);
        signal_some(signals[step + 1], false);
        pthread_mutex_unlock(&reaper.lock);
        for (nanos end = clock_now() + TIME_TO_FINISH; child_is_any_running() && clock_now() < end;)
            nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
}

void child_kill_all(void)
{
    /* If the interrupted code holds the lock, it never lets go. */
    for (int attempt = 0; attempt < 100 && reaper.children.next != NULL; attempt++) {
        if (pthread_mutex_trylock(&reaper.lock) == 0) {
            signal_some(SIGKILL, true);
            signal_some(SIGKILL, false);
            return;
        }
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    }
}
