#include "os/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptors.h"

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <sys/syscall.h>
/* fork copies the page tables, which takes as long as the heap is large. */
#define START_CHILD vfork
#else
#define START_CHILD fork
#endif

extern char **environ;

/* Where the child keeps the pipe on which it tells why it could not run the program. */
enum { REPORT_FD = STANDARD_STREAMS };

/* Down to run_child, this is the child. It may share the parent's memory, so it only makes system
 * calls. */

static void close_from(int first, int limit)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    /* The limit may be a million, and one poll tells which of many numbers are open. */
    enum { BATCH = 256 };
    struct pollfd batch[BATCH];
    for (int count; first < limit; first += count) {
        count = limit - first < BATCH ? limit - first : BATCH;
        for (int i = 0; i < count; i++)
            batch[i] = (struct pollfd){.fd = first + i};
        poll(batch, (nfds_t)count, 0);
        for (int i = 0; i < count; i++) {
            if (!(batch[i].revents & POLLNVAL))
                close(batch[i].fd);
        }
    }
}

/* A source may itself have one of the numbers that are about to be replaced. */
static int move_above_report(int fd)
{
    return fd < 0 || fd > REPORT_FD ? fd : fcntl(fd, F_DUPFD_CLOEXEC, REPORT_FD + 1);
}

static bool arrange_descriptors(const struct spawn_plan *plan, int *report)
{
    int sources[STANDARD_STREAMS];
    int moved = move_above_report(*report);
    if (moved < 0)
        return false;
    *report = moved;
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        int wanted = plan->descriptors[i];
        sources[i] = move_above_report(wanted == SPAWN_NULL ? open("/dev/null", O_RDWR | O_CLOEXEC)
                                                            : wanted);
        if (sources[i] == -1 && wanted != SPAWN_INHERIT)
            return false;
    }
    for (int i = 0; i < STANDARD_STREAMS; i++) {
        int source = sources[i] == SPAWN_STDOUT ? STDOUT_FILENO : sources[i];
        if (source >= 0 && dup2(source, i) < 0)
            return false;
    }
    *report = dup2(*report, REPORT_FD);
    return fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC) == 0;
}

/* As execvp, but with an environment, and a file that is no program never goes to a shell. */
static void execute(const struct spawn_plan *plan, const char *path)
{
    char *const *environment = plan->environment != NULL ? plan->environment : environ;
    const char *name = plan->arguments[0];
    if (name[0] == '\0' || strchr(name, '/') != NULL) {
        execve(name, plan->arguments, environment);
        return;
    }
    int failure = ENOENT;
    for (const char *next = path; next != NULL;) {
        char file[PATH_MAX];
        const char *directory = next;
        size_t size = strcspn(directory, ":");
        next = directory[size] != '\0' ? directory + size + 1 : NULL;
        if (size + strlen(name) + 2 > sizeof(file))
            continue;
        memcpy(file, directory, size);
        /* An empty entry is the working directory. */
        file[size] = '/';
        memcpy(file + size + (size > 0), name, strlen(name) + 1);
        execve(file, plan->arguments, environment);
        if (errno == EACCES)
            failure = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR)
            return;
    }
    errno = failure;
}

static _Noreturn void run_child(const struct spawn_plan *plan, int report, const char *path,
                                int limit)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    }
    if ((!plan->starts_group || setpgid(0, 0) == 0) && arrange_descriptors(plan, &report) &&
        (plan->directory == NULL || chdir(plan->directory) == 0)) {
        /* io.open and many libraries do not set O_CLOEXEC. */
        close_from(REPORT_FD + 1, limit);
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        execute(plan, path);
    }
    (void)!write(report, &(int){errno}, sizeof(int));
    _exit(EXIT_FAILURE);
}

/* Apart, because no local of the function that calls vfork may change in the child. */
static __attribute__((noinline)) pid_t start_child(const struct spawn_plan *plan, int report,
                                                   const char *path, int limit)
{
    pid_t pid = START_CHILD(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (pid == 0)
        run_child(plan, report, path, limit); // NOLINT(clang-analyzer-unix.Vfork)
    return pid;
}

int os_spawn(const struct spawn_plan *plan, pid_t *pid)
{
    int report[2];
    if (os_pipe(report) != 0)
        return errno;
    const char *path = getenv("PATH");
    long limit = sysconf(_SC_OPEN_MAX);
    /* None of the parent's handlers may run in the child. */
    sigset_t all;
    sigset_t mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    *pid = start_child(plan, report[1], path != NULL ? path : "/bin:/usr/bin",
                       limit > 0 && limit < INT_MAX ? (int)limit : 1 << 20);
    int failure = *pid < 0 ? errno : 0;
    close(report[1]);
    if (failure == 0 && read(report[0], &failure, sizeof(failure)) > 0)
        waitpid(*pid, NULL, 0);
    close(report[0]);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return failure;
}
