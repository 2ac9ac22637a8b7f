#include "http/driver.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Options of libcurl 8.20, by number: the library may be newer than the headers of the build. */
enum { OPTION_RESOLVE_THREADS_MAX = 20, OPTION_QUICK_EXIT = 21 };

/* A lookup that is given up on keeps its thread, and libcurl's own 20 are soon taken. */
enum { MOST_RESOLVER_THREADS = 1024 };

enum { LONGEST_CONNECT_SECONDS = 2000000 };

static void end_job(struct job *job, CURLcode result)
{
    driver_stop(job);
    job->on_end(job, result);
}

/* Returns whether a job has ended. */
static bool act(struct driver *driver, curl_socket_t fd, int mask)
{
    int count;
    bool has_ended_any = false;
    CURLMcode code = curl_multi_socket_action(driver->multi, fd, mask, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(driver->multi, &count)) != NULL;) {
        char *job = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &job);
        end_job((struct job *)job, message->data.result);
        has_ended_any = true;
    }
    /* No event may ever come for the others. */
    while (code != CURLM_OK && driver->jobs != NULL)
        end_job(driver->jobs, CURLE_OUT_OF_MEMORY);
    return has_ended_any;
}

static void on_ready(void *context, int fd, int events)
{
    struct driver *driver = context;
    bool has_ended_any = act(driver, fd,
                             (events & FIBER_READABLE ? CURL_CSELECT_IN : 0) |
                                 (events & FIBER_WRITABLE ? CURL_CSELECT_OUT : 0));
    /* As HTTP/2 streams end, libcurl 8.23 may read the replies of others and not wake those. */
    while (has_ended_any && driver->sockets[fd].is_awaited)
        has_ended_any = act(driver, fd, CURL_CSELECT_IN);
}

void driver_run_due(void *driver)
{
    act(driver, CURL_SOCKET_TIMEOUT, 0);
}

static struct socket_state *find_socket(struct driver *driver, size_t fd)
{
    if (fd >= driver->socket_count) {
        size_t count = fd * 2 + 1;
        struct socket_state *grown = realloc(driver->sockets, count * sizeof(*grown));
        if (grown == NULL)
            return NULL;
        memset(grown + driver->socket_count, 0, (count - driver->socket_count) * sizeof(*grown));
        driver->sockets = grown;
        driver->socket_count = count;
    }
    return &driver->sockets[fd];
}

static void unwatch(struct driver *driver, struct socket_state *state)
{
    if (state->watch != NULL)
        driver->api->watch_free(state->watch);
    state->watch = NULL;
    state->is_awaited = false;
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *context, void *unused)
{
    (void)easy, (void)unused;
    struct driver *driver = context;
    struct socket_state *state = find_socket(driver, (size_t)fd);
    if (state == NULL)
        return -1;
    state->is_awaited = what != CURL_POLL_REMOVE;
    if (!state->is_awaited && (!state->is_connection || state->watch == NULL)) {
        unwatch(driver, state);
        return 0;
    }
    if (state->watch == NULL)
        state->watch = driver->api->watch_new(driver->loop, fd, on_ready, driver);
    if (state->watch == NULL)
        return -1;
    int events =
        (what & CURL_POLL_IN ? FIBER_READABLE : 0) | (what & CURL_POLL_OUT ? FIBER_WRITABLE : 0);
    driver->api->watch_set(state->watch, events);
    return 0;
}

/* libcurl's own sockets would stay open in the children of io.popen and os.execute. */
static int open_private_socket(const struct curl_sockaddr *address)
{
#ifdef SOCK_CLOEXEC
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
#else
    int fd = socket(address->family, address->socktype, address->protocol);
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
#endif
}

int driver_open_socket(struct driver *driver, const struct curl_sockaddr *address)
{
    int fd = open_private_socket(address);
    struct socket_state *state = fd >= 0 ? find_socket(driver, (size_t)fd) : NULL;
    if (state != NULL) {
        state->is_connection = true;
        state->port = address->family == AF_UNIX ? 0 : -1;
        return fd;
    }
    if (fd >= 0)
        close(fd);
    return -1;
}

static int close_socket(void *context, curl_socket_t fd)
{
    struct driver *driver = context;
    unwatch(driver, &driver->sockets[fd]);
    driver->sockets[fd].is_connection = false;
    return close(fd);
}

/* Returns -1 for a socket that has none yet. */
static int find_port(int fd)
{
    /* The port is at the same place in an IPv4 address. */
    struct sockaddr_in6 own = {0};
    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof(own)});
    return own.sin6_port != 0 ? ntohs(own.sin6_port) : -1;
}

bool driver_has_idle_input(struct driver *driver, int port)
{
    for (int fd = 0; fd < (int)driver->socket_count; fd++) {
        struct socket_state *state = &driver->sockets[fd];
        if (!state->is_connection || state->is_awaited)
            continue;
        if (state->port < 0)
            state->port = find_port(fd);
        if (state->port == port && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0)
            return true;
    }
    return false;
}

static int on_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    const struct driver *driver = context;
    driver->api->timer_set(driver->timer, (double)milliseconds / 1000);
    return 0;
}

CURLSH *driver_new_jar(void)
{
    CURLSH *jar = curl_share_init();
    if (jar != NULL && curl_share_setopt(jar, CURLSHOPT_SHARE, CURL_LOCK_DATA_COOKIE) == CURLSHE_OK)
        return jar;
    curl_share_cleanup(jar);
    return NULL;
}

static void count_extra(struct driver *driver, long change)
{
    driver->extra_count += change;
    if (driver->connection_limit > 0) {
        curl_multi_setopt(driver->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS,
                          driver->connection_limit + driver->extra_count);
    }
}

bool driver_open(struct driver *driver, struct fiber_loop *loop)
{
    if ((driver->loop = loop) == NULL)
        return false;
    if (driver->timer == NULL)
        driver->timer = driver->api->timer_new(loop, driver_run_due, driver);
    if (driver->jar == NULL && driver->keeps_cookies && (driver->jar = driver_new_jar()) == NULL)
        return false;
    if (driver->timer == NULL || (driver->multi = curl_multi_init()) == NULL)
        return false;
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_MAXCONNECTS, driver->kept_connections);
    curl_multi_setopt(driver->multi, (CURLMoption)OPTION_RESOLVE_THREADS_MAX,
                      (long)MOST_RESOLVER_THREADS);
    /* Otherwise closing joins the resolver's threads. */
    curl_multi_setopt(driver->multi, (CURLMoption)OPTION_QUICK_EXIT, 1L);
    count_extra(driver, 0);
    return true;
}

void driver_close(struct driver *driver)
{
    while (driver->jobs != NULL)
        end_job(driver->jobs, CURLE_ABORTED_BY_CALLBACK);
    /* libcurl does not report every socket that its clean-up closes. */
    for (size_t fd = 0; fd < driver->socket_count; fd++)
        unwatch(driver, &driver->sockets[fd]);
    if (driver->multi != NULL) {
        curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, NULL);
        curl_multi_cleanup(driver->multi);
    }
    if (driver->timer != NULL)
        driver->api->timer_free(driver->timer);
    curl_share_cleanup(driver->jar);
    free(driver->sockets);
    *driver = (struct driver){.api = driver->api, .is_closed = true};
}

CURLcode driver_start(struct driver *driver, struct job *job, CURLSH *jar)
{
    curl_easy_setopt(job->easy, CURLOPT_PRIVATE, job);
    curl_easy_setopt(job->easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
    curl_easy_setopt(job->easy, CURLOPT_CLOSESOCKETDATA, driver);
    /* From 8.23 the time in the queue counts as connecting, which is limited to 300 s. */
    if (driver->connection_limit > 0)
        curl_easy_setopt(job->easy, CURLOPT_CONNECTTIMEOUT, (long)LONGEST_CONNECT_SECONDS);
    /* No file has this name. It only turns the engine on. */
    if (curl_easy_setopt(job->easy, CURLOPT_COOKIEFILE, "") != CURLE_OK ||
        curl_multi_add_handle(driver->multi, job->easy) != CURLM_OK)
        return CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(job->easy, CURLOPT_SHARE, jar);
    count_extra(driver, job->is_extra);
    job->driver = driver;
    job->previous = NULL;
    job->next = driver->jobs;
    if (job->next != NULL)
        job->next->previous = job;
    driver->jobs = job;
    return CURLE_OK;
}

void driver_stop(struct job *job)
{
    struct driver *driver = job->driver;
    if (driver == NULL)
        return;
    count_extra(driver, -(long)job->is_extra);
    curl_multi_remove_handle(driver->multi, job->easy);
    /* A jar cannot be freed while a handle has it, and this handle may outlive the driver. */
    curl_easy_setopt(job->easy, CURLOPT_SHARE, NULL);
    *(job->previous != NULL ? &job->previous->next : &driver->jobs) = job->next;
    if (job->next != NULL)
        job->next->previous = job->previous;
    job->driver = NULL;
}
