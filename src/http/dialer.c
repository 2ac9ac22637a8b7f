#include "http/dialer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "http/log.h"
#include "http/tls.h"

/* RFC 8305's Connection Attempt Delay. */
#define STALL_SECONDS 0.25

struct tried_address {
    const struct attempt *by;
    size_t size;
    struct sockaddr_storage address;
};

static bool refuses_repeat(struct dialer *dialer)
{
    if (dialer->is_answered || (dialer->has_sent && dialer->sends_once && !dialer->may_repeat))
        dialer->has_refused_repeat = true;
    return dialer->has_refused_repeat;
}

/* Returns false if another attempt has had that address. */
static bool claim_address(struct attempt *attempt, const struct curl_sockaddr *address)
{
    struct buffer *tried = &attempt->dialer->tried;
    struct tried_address claim = {.by = attempt, .size = address->addrlen};
    memcpy(&claim.address, &address->addr, claim.size);
    const struct tried_address *earlier = (const struct tried_address *)tried->memory;
    for (size_t i = 0; i < buffer_size(tried) / sizeof(claim); i++) {
        if (earlier[i].size == claim.size &&
            memcmp(&earlier[i].address, &claim.address, claim.size) == 0)
            return earlier[i].by == attempt;
    }
    return buffer_append(tried, &claim, sizeof(claim));
}

/* libcurl goes on to the next address if this gives no socket. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct attempt *attempt = context;
    struct dialer *dialer = attempt->dialer;
    if (refuses_repeat(dialer))
        return CURL_SOCKET_BAD;
    if (dialer->is_chosen && attempt == dialer->current) {
        /* Its connection has ended, and the race starts again. */
        dialer->is_chosen = false;
        buffer_clear(&dialer->tried);
    }
    if (dialer->is_chosen || !claim_address(attempt, address))
        return CURL_SOCKET_BAD;
    int fd = driver_open_socket(dialer->driver, address);
    /* A system without IPv6 is no cause of failure. */
    attempt->socket_failure = fd < 0 && errno != EAFNOSUPPORT ? errno : 0;
    if (fd >= 0) {
        attempt->fd = fd;
        dialer->driver->api->timer_set(dialer->timer, STALL_SECONDS);
    }
    return fd;
}

/* libcurl takes bytes that are waiting on a kept connection for the next reply. And recent versions
 * do not look whether one has ended if they have used it lately. */
static bool is_stale(const struct attempt *attempt, int source_port)
{
    return driver_has_idle_input(attempt->dialer->driver, source_port > 0 ? source_port : 0) ||
           tls_has_unread_bytes(attempt->job.easy);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's. */
static int before_sending(void *context, char *peer, char *source, int peer_port, int source_port)
{
    (void)source;
    struct attempt *attempt = context;
    struct dialer *dialer = attempt->dialer;
    if ((dialer->is_chosen && attempt != dialer->current) || refuses_repeat(dialer))
        return CURL_PREREQFUNC_ABORT;
    bool is_reused = attempt->fd < 0;
    attempt->is_stale = is_reused && is_stale(attempt, source_port);
    if (attempt->is_stale)
        return CURL_PREREQFUNC_ABORT;
    attempt->source_port = source_port;
    attempt->peer_port = peer_port;
    strncpy(attempt->peer, peer, sizeof(attempt->peer) - 1);
    attempt->stream = 0;
    dialer->current = attempt;
    dialer->is_chosen = true;
    dialer->has_sent = true;
    dialer->may_repeat = false;
    /* The rivals cannot be stopped from inside libcurl. */
    dialer->driver->api->timer_set(dialer->timer,
                                   dialer->attempts->next != NULL ? 0 : FIBER_FOREVER);
    dialer->on_send(dialer);
    return CURL_PREREQFUNC_OK;
}

static struct attempt *find_running(const struct dialer *dialer)
{
    struct attempt *attempt = dialer->attempts;
    while (attempt != NULL && attempt->job.driver == NULL)
        attempt = attempt->next;
    return attempt;
}

static CURLcode start_attempt(struct dialer *dialer, CURL *easy, bool is_extra);

/* Begins the race anew, on a new connection. */
static CURLcode redial(struct dialer *dialer, const struct attempt *stale)
{
    for (struct attempt *rival = dialer->attempts; rival != NULL; rival = rival->next)
        driver_stop(&rival->job);
    dialer->is_chosen = false;
    buffer_clear(&dialer->tried);
    curl_easy_setopt(stale->job.easy, CURLOPT_FRESH_CONNECT, 1L);
    CURLcode code = start_attempt(dialer, curl_easy_duphandle(stale->job.easy), false);
    dialer->current = dialer->attempts;
    return code;
}

/* Tells the owner how the current attempt has ended. */
static void conclude(struct dialer *dialer, CURLcode result)
{
    struct attempt *attempt = dialer->current;
    const char *problem = attempt->message[0] != '\0' ? attempt->message : NULL;
    long number = 0;
    curl_easy_getinfo(attempt->job.easy, CURLINFO_OS_ERRNO, &number);
    if (dialer->has_refused_repeat) {
        result = dialer->is_answered ? CURLE_OK : CURLE_GOT_NOTHING;
        problem = "the connection ended before the response, and the request is not one to repeat";
    } else if (result == CURLE_ABORTED_BY_CALLBACK) {
        problem = "the HTTP client is closed";
    } else if (result == CURLE_COULDNT_CONNECT && attempt->socket_failure != 0) {
        number = attempt->socket_failure;
        snprintf(attempt->message, sizeof(attempt->message), "cannot open a socket: %s",
                 strerror(attempt->socket_failure));
        problem = attempt->message;
    } else if (result == CURLE_PEER_FAILED_VERIFICATION &&
               tls_has_refused_common_name(attempt->job.easy)) {
        problem = "the certificate names its host in no subjectAltName, and a common name does not "
                  "count";
    }
    dialer->on_end(dialer, result, problem, (int)number);
}

static void on_attempt_end(struct job *job, CURLcode result)
{
    struct attempt *attempt = (struct attempt *)job;
    struct dialer *dialer = attempt->dialer;
    if (dialer->is_chosen && attempt != dialer->current)
        return;
    if (attempt->is_stale && (result = redial(dialer, attempt)) == CURLE_OK)
        return;
    bool is_unreachable = result == CURLE_COULDNT_CONNECT || result == CURLE_OPERATION_TIMEDOUT;
    /* A rival that found no address to try has nothing to tell. */
    bool is_futile = job->is_extra && attempt->fd < 0;
    if (!dialer->is_chosen && (is_unreachable || is_futile) && find_running(dialer) != NULL) {
        dialer->current = is_futile ? dialer->current : attempt;
        return;
    }
    if (!is_futile || !is_unreachable)
        dialer->current = attempt;
    conclude(dialer, result);
}

static CURLcode start_attempt(struct dialer *dialer, CURL *easy, bool is_extra)
{
    struct attempt *attempt = easy != NULL ? malloc(sizeof(*attempt)) : NULL;
    if (attempt == NULL) {
        curl_easy_cleanup(easy);
        return CURLE_OUT_OF_MEMORY;
    }
    *attempt = (struct attempt){
        .job = {.easy = easy, .on_end = on_attempt_end, .is_extra = is_extra},
        .dialer = dialer,
        .next = dialer->attempts,
        .fd = -1,
    };
    dialer->attempts = attempt;
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, attempt->message);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, attempt);
    curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, log_read);
    curl_easy_setopt(easy, CURLOPT_DEBUGDATA, attempt);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_sending);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, attempt);
    return driver_start(dialer->driver, &attempt->job, dialer->jar);
}

static bool is_connected(const struct attempt *attempt)
{
    struct sockaddr_storage peer;
    return attempt->job.driver != NULL &&
           getpeername(attempt->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0;
}

/* Before 8.4 libcurl sets no timer for the next address when one has failed, and so may never end
 * the attempt. The end of a pause has it look again. */
static void prod(const struct attempt *attempt)
{
    if (attempt->job.driver != NULL && attempt->fd >= 0 &&
        curl_easy_pause(attempt->job.easy, CURLPAUSE_RECV) == CURLE_OK)
        curl_easy_pause(attempt->job.easy, CURLPAUSE_CONT);
}

static void on_timer(void *context)
{
    struct dialer *dialer = context;
    /* If the newest has opened no socket, it is about to, or no address is left. */
    bool needs_rival = dialer->attempts->fd >= 0;
    for (struct attempt *attempt = dialer->attempts; attempt != NULL; attempt = attempt->next) {
        if (!dialer->is_chosen) {
            /* No other address would mend a slow TLS handshake. */
            needs_rival = needs_rival && !is_connected(attempt);
            prod(attempt);
        } else if (attempt != dialer->current) {
            driver_stop(&attempt->job);
        }
    }
    const struct attempt *model = find_running(dialer);
    if (dialer->is_chosen || model == NULL)
        return;
    dialer->driver->api->timer_set(dialer->timer, STALL_SECONDS);
    if (needs_rival)
        start_attempt(dialer, curl_easy_duphandle(model->job.easy), true);
}

CURLcode dialer_start(struct dialer *dialer, struct driver *driver, CURL *easy, CURLSH *jar)
{
    dialer->driver = driver;
    dialer->jar = jar;
    dialer->timer = driver->api->timer_new(driver->loop, on_timer, dialer);
    if (dialer->timer == NULL) {
        curl_easy_cleanup(easy);
        return CURLE_OUT_OF_MEMORY;
    }
    CURLcode code = start_attempt(dialer, easy, false);
    dialer->current = dialer->attempts;
    return code;
}

void dialer_destroy(struct dialer *dialer)
{
    for (struct attempt *attempt; (attempt = dialer->attempts) != NULL; free(attempt)) {
        dialer->attempts = attempt->next;
        driver_stop(&attempt->job);
        curl_easy_cleanup(attempt->job.easy);
    }
    if (dialer->timer != NULL)
        dialer->driver->api->timer_free(dialer->timer);
    buffer_clear(&dialer->tried);
    *dialer = (struct dialer){0};
}
