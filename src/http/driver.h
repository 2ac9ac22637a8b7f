/* A client's connections: a libcurl multi handle, whose sockets and timer are on the fibers' loop.
 * No fiber drives it. libcurl runs in the loop's callbacks, and those signal conds. */
#pragma once

#include <curl/curl.h>
#include <fiber.h>
#include <stdbool.h>

/* An easy handle that is, or was, in a driver. */
struct job {
    CURL *easy;
    /* Called once it has left the driver, unless by driver_stop. */
    void (*on_end)(struct job *, CURLcode);
    /* It may open a connection beyond the limit. */
    bool is_extra;
    /* NULL unless it is running. */
    struct driver *driver;
    struct job *previous;
    struct job *next;
};

struct socket_state {
    /* A connection keeps it while it is idle, since a new one costs several system calls. */
    struct fiber_watch *watch;
    /* Whether libcurl is waiting for it. */
    bool is_awaited;
    /* Whether driver_open_socket made it. libcurl has other descriptors too. */
    bool is_connection;
    /* Its own port, which is 0 for a Unix socket; or -1 until that is needed. */
    int port;
};

struct driver {
    /* The owner sets these four in a zeroed struct. A limit of 0 is none. */
    const struct fiber_api *api;
    long kept_connections;
    long connection_limit;
    bool keeps_cookies;

    bool is_closed;
    struct fiber_loop *loop;
    /* NULL unless it is open. */
    CURLM *multi;
    /* The client's cookies, or NULL if it keeps none. */
    CURLSH *jar;
    struct fiber_timer *timer;
    /* By descriptor. */
    struct socket_state *sockets;
    size_t socket_count;
    struct job *jobs;
    long extra_count;
};

/* Returns false, with errno set, also if `loop` is NULL. It may then be tried again. */
bool driver_open(struct driver *driver, struct fiber_loop *loop);

/* Ends the jobs with CURLE_ABORTED_BY_CALLBACK, and closes the connections. May be repeated. */
void driver_close(struct driver *driver);

/* Gives new jobs their first turn now, and not at the next poll. Not for libcurl's callbacks. */
void driver_run_due(void *driver);

/* The job uses the cookies of `jar` while it runs. */
CURLcode driver_start(struct driver *driver, struct job *job, CURLSH *jar);

/* Does nothing to a job that is not running. Not for libcurl's callbacks. */
void driver_stop(struct job *job);

/* A socket for a job's connection; or -1, with errno set. */
int driver_open_socket(struct driver *driver, const struct curl_sockaddr *address);

/* Whether an idle connection from that port has bytes to read, or has ended. All Unix sockets have
 * the port 0, so one may be taken for another. */
bool driver_has_idle_input(struct driver *driver, int port);

/* An empty store for libcurl's cookie engine, or NULL. */
CURLSH *driver_new_jar(void);
