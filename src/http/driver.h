/* Runs transfers on libcurl's multi-socket interface. Knows nothing of Lua or of fibers.
 *
 * libcurl's sockets and its timer are all in one epoll set, so the owner has a single descriptor
 * to wait for. The callbacks only edit that set. */
#pragma once

#include "http/transfer.h"

struct driver {
    /* NULL once destroyed. */
    CURLM *multi;
    /* Readable when driver_advance has work to do. */
    int epoll_fd;
    int timer_fd;
    struct list transfers;
};

/* Returns false, with errno set, and leaves the driver destroyed. A limit of 0 is none. */
bool driver_create(struct driver *driver, long kept_connections, long connection_limit);

/* Stops the transfers and closes the connections. May be called again. */
void driver_destroy(struct driver *driver);

CURLMcode driver_start(struct driver *driver, struct transfer *transfer);

/* Does nothing to a transfer that is not running. Never waits. */
void driver_stop(struct transfer *transfer);

/* Does a bounded share of the work that is due. Never waits. */
CURLMcode driver_advance(struct driver *driver);

/* Stops and returns a transfer that has ended, with its `result` set; NULL if there is none. */
struct transfer *driver_take_ended(struct driver *driver);
