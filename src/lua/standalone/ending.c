#include "lua/standalone/ending.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "io/child.h"
#include "io/delivery.h"
#include "io/descriptor.h"
#include "io/loss.h"

#define TIME_LIMIT (10 * SECOND)
#define TIME_LIMIT_MESSAGE "fiber: the script did not finish its clean-up within 10 s\n"
#define GRACE_MESSAGE "fiber.main: the grace is over, and the work that is left is not done\n"

/* timeout(1) signals its child and then the whole group, and a terminal that closes sends SIGHUP
 * twice. So the same signal again within this time is no second one. */
#define REPEAT_TIME (50 * MILLISECOND)

/* After ending_open, only the script's own thread changes it. */
static struct {
    pid_t pid;
    pthread_t thread;
    bool runs_script;
    /* NULL once the state has closed. */
    void (*volatile interrupt)(void);
    volatile sig_atomic_t has_begun;
    volatile sig_atomic_t signal;
    volatile sig_atomic_t was_ctrl_c_pressed;
    bool is_status_scripts;
    /* Of fiber.main. `ask_to_stop` is NULL without it. */
    void (*volatile ask_to_stop)(void);
    nanos grace;
    volatile sig_atomic_t stop_signal;
    bool has_status;
    int status;
    struct {
        int number;
        pid_t sender;
        nanos came_at;
    } last;
    /* What the time limit has displaced. */
    struct sigaction users_alarm;
    struct itimerval users_timer;
} ending;

static _Noreturn void die(int number)
{
    if (number != 0) {
        sigset_t only;
        sigemptyset(&only);
        sigaddset(&only, number);
        signal(number, SIG_DFL);
        pthread_sigmask(SIG_UNBLOCK, &only, NULL);
        raise(number);
    }
    /* Process 1, as in a container, is deaf to its own signals. */
    _exit(number != 0 ? 128 + number : EXIT_FAILURE);
}

/* The thread may be anywhere, so this does only what a signal handler can. */
static _Noreturn void end_by_force(int number)
{
    delivery_flush_in_signal_handler();
    if (ending.runs_script)
        child_kill_all();
    die(number);
}

static void on_time_limit(int number)
{
    (void)number;
    (void)!write(STDERR_FILENO, TIME_LIMIT_MESSAGE, sizeof(TIME_LIMIT_MESSAGE) - 1);
    end_by_force(ending.signal);
}

void ending_begin(int number)
{
    if (ending.signal == 0)
        ending.signal = number;
    if (ending.has_begun)
        return;
    ending.has_begun = true;
    if (!ending.runs_script)
        return;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_time_limit}, &ending.users_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = TIME_LIMIT / SECOND},
              &ending.users_timer);
}

void ending_call_off(void)
{
    if (ending.runs_script) {
        setitimer(ITIMER_REAL, &ending.users_timer, NULL);
        sigaction(SIGALRM, &ending.users_alarm, NULL);
    }
    ending.has_begun = false;
    ending.signal = 0;
}

bool ending_can_be_caught(void)
{
    return ending.signal == SIGINT && ending.ask_to_stop == NULL;
}

bool ending_has_begun(void)
{
    return ending.has_begun;
}

int ending_signal(void)
{
    return ending.signal;
}

static bool is_repeat(int number, pid_t sender)
{
    nanos now = clock_now();
    if (number == ending.last.number && now - ending.last.came_at < REPEAT_TIME &&
        (number != SIGINT || sender == ending.last.sender))
        return true;
    ending.last.number = number;
    ending.last.sender = sender;
    ending.last.came_at = now;
    return false;
}

static void install(int number);

static bool is_ours(int number);

static void on_end_of_grace(int number)
{
    (void)number;
    if (!pthread_equal(pthread_self(), ending.thread)) {
        pthread_kill(ending.thread, SIGALRM);
    } else if (!ending.has_begun) {
        (void)!write(STDERR_FILENO, GRACE_MESSAGE, sizeof(GRACE_MESSAGE) - 1);
        ending_begin(ending.stop_signal);
        if (ending.interrupt != NULL)
            ending.interrupt();
    }
}

/* Whether a blocking call goes on after a signal depends on what the signal will do. */
static void reinstall(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < length_of(signals); i++) {
        if (is_ours(signals[i]))
            install(signals[i]);
    }
}

static void begin_grace(int number)
{
    nanos grace = nanos_min(ending.grace, SECOND * 86400 * 365) + 1000;
    ending.stop_signal = number;
    ending.ask_to_stop();
    reinstall();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_end_of_grace}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {grace / SECOND, grace % SECOND / 1000}},
              NULL);
}

void ending_allow_grace(void (*ask_to_stop)(void), nanos grace)
{
    ending.grace = grace;
    ending.ask_to_stop = ask_to_stop;
    reinstall();
}

void ending_set_status(int status)
{
    ending.has_status = true;
    ending.status = status;
}

int ending_status(void)
{
    return ending.status;
}

static void take_signal(int number, pid_t sender)
{
    /* The clean-up may well write to the closed output again. */
    if (number == SIGPIPE ? ending.has_begun : is_repeat(number, sender))
        return;
    if (ending.ask_to_stop != NULL && ending.stop_signal == 0 && !ending.has_begun &&
        number != SIGPIPE && ending.interrupt != NULL) {
        begin_grace(number);
        return;
    }
    bool is_second = ending.signal != 0 || (number == SIGINT && ending.was_ctrl_c_pressed);
    ending.was_ctrl_c_pressed |= number == SIGINT;
    if (is_second || ending.interrupt == NULL)
        end_by_force(number);
    bool had_begun = ending.has_begun;
    ending_begin(number);
    if (!had_begun)
        ending.interrupt();
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    int failure = errno;
    if (getpid() != ending.pid)
        die(number);
    if (pthread_equal(pthread_self(), ending.thread))
        take_signal(number, info->si_pid);
    else
        pthread_kill(ending.thread, number);
    errno = failure;
}

static bool is_ours(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_sigaction == on_signal;
}

/* A signal that cancels has no SA_RESTART, so that a blocking read of the script's own ends too. */
static void install(int number)
{
    bool only_asks = ending.ask_to_stop != NULL && ending.stop_signal == 0;
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | (only_asks ? SA_RESTART : 0)};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

void ending_claim_sigint(void)
{
    ending.was_ctrl_c_pressed = false;
    install(SIGINT);
}

static bool has_action(int number, void (*handler)(int))
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

/* LuaSocket ignores SIGPIPE for the sake of its sockets, so that is no choice about the output. */
static void on_closed_output(void)
{
    struct sigaction action;
    sigaction(SIGPIPE, NULL, &action);
    if (action.sa_handler == SIG_IGN)
        install(SIGPIPE);
    else if (action.sa_sigaction != on_signal)
        return;
    pthread_kill(ending.thread, SIGPIPE);
}

/* The C library would do it at the exit, and tell nobody of a failure. */
static void flush_stdout(void)
{
    if (fflush(stdout) == 0 || errno == EPIPE)
        return;
    char text[256];
    (void)snprintf(text, sizeof(text),
                   "fiber: not all that was written to stdout has arrived: %s\n", strerror(errno));
    loss_report(text);
}

static bool is_in_trouble(void)
{
    return ending.has_begun || ending.stop_signal != 0 || loss_has_occurred();
}

/* Registered when the module loads, and so called after the handlers that deliver output. */
static void take_last_step(void)
{
    if (ending.interrupt != NULL || ending.is_status_scripts || getpid() != ending.pid)
        return;
    if (!is_in_trouble())
        flush_stdout();
    if (!is_in_trouble())
        return;
    ending_begin(ending.stop_signal);
    flush_stdout();
    child_end_all();
    if (ending.ask_to_stop != NULL && ending.signal != SIGPIPE &&
        (ending.has_status || loss_has_occurred()))
        _exit(loss_has_occurred() ? EXIT_FAILURE : ending.status);
    die(ending.signal);
}

void ending_open(void (*interrupt)(void), bool runs_script)
{
    static const int signals[] = {SIGTERM, SIGHUP, SIGPIPE};
    ending.pid = getpid();
    ending.thread = pthread_self();
    ending.runs_script = runs_script;
    ending.interrupt = interrupt;
    /* While SIGCHLD is ignored, the system throws the children's exit codes away. */
    if (has_action(SIGCHLD, SIG_IGN))
        signal(SIGCHLD, SIG_DFL);
    if (!runs_script)
        return;
    for (size_t i = 0; i < length_of(signals); i++) {
        if (has_action(signals[i], SIG_DFL))
            install(signals[i]);
    }
    descriptor_on_closed_output = on_closed_output;
    (void)atexit(take_last_step);
}

void ending_leave_status_to_script(void)
{
    ending.is_status_scripts = true;
}

void ending_close(void)
{
    ending.interrupt = NULL;
}
