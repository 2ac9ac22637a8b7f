#include "http/driver.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENTS_PER_ADVANCE = 128 };

static int watch(struct driver *driver, int operation, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.fd = fd};
    return epoll_ctl(driver->epoll_fd, operation, fd, &event);
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *context, void *unused)
{
    (void)easy;
    (void)unused;
    struct driver *driver = context;
    if (what == CURL_POLL_REMOVE) {
        watch(driver, EPOLL_CTL_DEL, fd, 0);
        return 0;
    }
    uint32_t events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
    if (watch(driver, EPOLL_CTL_ADD, fd, events) == 0)
        return 0;
    return watch(driver, EPOLL_CTL_MOD, fd, events);
}

static int on_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    const struct driver *driver = context;
    /* Zero disarms a timerfd, hence the nanosecond. */
    struct itimerspec setting = {0};
    if (milliseconds >= 0) {
        setting.it_value.tv_sec = milliseconds / 1000;
        setting.it_value.tv_nsec = milliseconds % 1000 * 1000000 + 1;
    }
    return timerfd_settime(driver->timer_fd, 0, &setting, NULL);
}

static void release(struct driver *driver)
{
    if (driver->multi != NULL)
        curl_multi_cleanup(driver->multi);
    driver->multi = NULL;
    if (driver->timer_fd >= 0)
        close(driver->timer_fd);
    if (driver->epoll_fd >= 0)
        close(driver->epoll_fd);
}

bool driver_create(struct driver *driver, long kept_connections, long connection_limit)
{
    list_create(&driver->transfers);
    driver->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    driver->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    bool can_wait = driver->epoll_fd >= 0 && driver->timer_fd >= 0 &&
                    watch(driver, EPOLL_CTL_ADD, driver->timer_fd, EPOLLIN) == 0;
    driver->multi = can_wait ? curl_multi_init() : NULL;
    if (driver->multi == NULL) {
        int failure = errno;
        release(driver);
        errno = failure;
        return false;
    }
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_MAXCONNECTS, kept_connections);
    curl_multi_setopt(driver->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, connection_limit);
    return true;
}

void driver_destroy(struct driver *driver)
{
    if (driver->multi == NULL)
        return;
    while (!list_is_empty(&driver->transfers))
        driver_stop(container_of(driver->transfers.next, struct transfer, in_driver));
    release(driver);
}

CURLMcode driver_start(struct driver *driver, struct transfer *transfer)
{
    CURLMcode code = curl_multi_add_handle(driver->multi, transfer->easy);
    if (code == CURLM_OK) {
        transfer->driver = driver;
        list_append(&driver->transfers, &transfer->in_driver);
    }
    return code;
}

void driver_stop(struct transfer *transfer)
{
    if (transfer->driver == NULL)
        return;
    curl_multi_remove_handle(transfer->driver->multi, transfer->easy);
    list_remove(&transfer->in_driver);
    transfer->driver = NULL;
}

static CURLMcode handle_event(struct driver *driver, const struct epoll_event *event)
{
    int running;
    if (event->data.fd == driver->timer_fd) {
        uint64_t expirations;
        /* An earlier event of the batch may have set the timer anew. */
        if (read(driver->timer_fd, &expirations, sizeof(expirations)) < 0)
            return CURLM_OK;
        return curl_multi_socket_action(driver->multi, CURL_SOCKET_TIMEOUT, 0, &running);
    }
    /* After an error, libcurl's own read or write tells the cause, and gets what came before. */
    uint32_t ready = event->events & (EPOLLERR | EPOLLHUP) ? EPOLLIN | EPOLLOUT : event->events;
    int mask = (ready & EPOLLIN ? CURL_CSELECT_IN : 0) | (ready & EPOLLOUT ? CURL_CSELECT_OUT : 0);
    return curl_multi_socket_action(driver->multi, event->data.fd, mask, &running);
}

CURLMcode driver_advance(struct driver *driver)
{
    struct epoll_event events[EVENTS_PER_ADVANCE];
    int count = epoll_wait(driver->epoll_fd, events, EVENTS_PER_ADVANCE, 0);
    CURLMcode code = CURLM_OK;
    for (int i = 0; i < count && code == CURLM_OK; i++)
        code = handle_event(driver, &events[i]);
    return code;
}

struct transfer *driver_take_ended(struct driver *driver)
{
    int remaining;
    const CURLMsg *message = curl_multi_info_read(driver->multi, &remaining);
    if (message == NULL)
        return NULL;
    char *context = NULL;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &context);
    struct transfer *transfer = (struct transfer *)context;
    transfer->result = message->data.result;
    driver_stop(transfer);
    return transfer;
}
