#include "core/signal.h"

#include <dlfcn.h>

static struct signal_watch *find_watch(struct loop *loop, int number)
{
    list_each (link, &loop->signals) {
        struct signal_watch *watch = container_of(link, struct signal_watch, in_loop);
        if (watch->watcher.signum == number)
            return watch;
    }
    return NULL;
}

static bool is_handled_by_libev(int number)
{
    struct sigaction action;
    Dl_info handler;
    Dl_info libev;
    return sigaction(number, NULL, &action) == 0 && dladdr((void *)action.sa_handler, &handler) &&
           dladdr((void *)ev_run, &libev) && handler.dli_fbase == libev.dli_fbase;
}

const char *signal_find_obstacle(struct loop *loop, int number)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    if (sigismember(&blocked, number))
        return "it is blocked in this thread; signals stay with the main thread";
    /* libev aborts if two loops watch one signal. */
    if (find_watch(loop, number) == NULL && is_handled_by_libev(number))
        return "another Lua state or libev loop in this process watches it";
    return NULL;
}

void signal_watch_start(struct signal_watch *watch, struct loop *loop)
{
    int number = watch->watcher.signum;
    const struct signal_watch *sibling = find_watch(loop, number);
    if (sibling != NULL)
        watch->earlier = sibling->earlier;
    else
        sigaction(number, NULL, &watch->earlier);
    ev_signal_start(loop->ev, &watch->watcher);
    if (sibling != NULL)
        watch->installed = sibling->installed;
    else
        sigaction(number, NULL, &watch->installed);
    list_append(&loop->signals, &watch->in_loop);
    signal_reinstall(loop, number);
}

void signal_watch_stop(struct signal_watch *watch, struct loop *loop)
{
    if (!ev_is_active(&watch->watcher))
        return;
    int number = watch->watcher.signum;
    /* libev resets the signal to its default, which must not get the chance to act. */
    sigset_t only;
    sigset_t mask;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_BLOCK, &only, &mask);
    list_remove(&watch->in_loop);
    bool is_last = find_watch(loop, number) == NULL;
    /* Uses up libev's note of an undelivered signal, which a later watcher would get. */
    if (is_last)
        ev_feed_signal_event(loop->ev, number);
    ev_signal_stop(loop->ev, &watch->watcher);
    if (is_last)
        sigaction(number, &watch->earlier, NULL);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

bool signal_reinstall(struct loop *loop, int number)
{
    const struct signal_watch *watch = find_watch(loop, number);
    if (watch != NULL)
        sigaction(number, &watch->installed, NULL);
    return watch != NULL;
}

void signal_stop_all(struct loop *loop)
{
    while (!list_is_empty(&loop->signals))
        signal_watch_stop(container_of(loop->signals.next, struct signal_watch, in_loop), loop);
}
