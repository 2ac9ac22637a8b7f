/* Gets one request onto a connection: at the first of a host's addresses that answers, and once.
 *
 * Before 8.16 libcurl races only IPv6 against IPv4, and waits minutes for a silent address within
 * a family. So when a connection stalls, a copy of the request is started that refuses the
 * addresses tried so far (RFC 8305). The first attempt that is ready to send is chosen.
 *
 * libcurl also sends any request again if a kept-alive connection ends before the reply. That is
 * refused here for a request that may not be repeated. */
#pragma once

#include "http/driver.h"
#include "io/buffer.h"

struct attempt {
    /* First, so that a pointer to it is one to the attempt. */
    struct job job;
    struct dialer *dialer;
    struct attempt *next;
    /* The last socket that it opened, or -1. */
    int fd;
    /* Why its last socket could not be opened, which libcurl would not tell; or 0. */
    int socket_failure;
    /* It was given a kept connection that had ended or had input, and has sent nothing on it. */
    bool is_stale;
    /* For log.c, these name its HTTP/2 stream: the ports and the peer, and the stream's number. */
    int source_port;
    int peer_port;
    char peer[48];
    long stream;
    char message[CURL_ERROR_SIZE];
};

struct dialer {
    /* The owner sets these. `on_send` is a callback of libcurl's. `on_end` must destroy the
     * dialer; its `problem` may be NULL. */
    void (*on_send)(struct dialer *);
    void (*on_end)(struct dialer *, CURLcode, const char *problem, int error_number);
    bool sends_once;
    bool is_verbose;
    /* A final response has come. After a 417 libcurl would send the request again, without end. */
    bool is_answered;

    /* The server cannot have acted on what was sent, or has said that it did not. */
    bool may_repeat;
    /* Whether any byte of the request may have left. */
    bool has_sent;
    bool has_refused_repeat;
    /* The one that sends; before that, the one whose failure says the most. */
    struct attempt *current;
    bool is_chosen;
    struct attempt *attempts;
    /* An array of struct tried_address. */
    struct buffer tried;
    struct driver *driver;
    struct fiber_timer *timer;
    CURLSH *jar;
};

/* Takes `easy` over, whatever the result. */
CURLcode dialer_start(struct dialer *dialer, struct driver *driver, CURL *easy, CURLSH *jar);

/* Stops it without a call of `on_end`, and leaves it zeroed. May be repeated. */
void dialer_destroy(struct dialer *dialer);
