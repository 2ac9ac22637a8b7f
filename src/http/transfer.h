/* One request and its response: the bytes between libcurl and the fibers that wait on a cond.
 * libcurl is paused while `body` is full, and while `upload` is empty. */
#pragma once

#include <stdint.h>

#include "http/decoder.h"
#include "http/dialer.h"

/* As lua/fiber/types/curl.lua has them. */
enum stage { STAGE_CONNECTING, STAGE_SENDING, STAGE_RECEIVING, STAGE_ENDED };

/* Lives in memory that does not move. All zeros is a destroyed transfer. */
struct transfer {
    /* First, so that a pointer to it is one to the transfer. */
    struct dialer dialer;

    /* The owner sets these before transfer_start. */
    const struct fiber_api *api;
    /* Broadcast at the end; if `is_streamed`, at all progress. */
    struct fiber_cond *cond;
    bool is_streamed;
    bool decodes;
    size_t head_limit;
    uint64_t body_limit;
    /* How much `body` is to hold before libcurl is paused. */
    size_t window;
    struct curl_slist *request_headers;
    /* Cookies that were set on the way here, or NULL. The transfer frees it. */
    CURLSH *own_jar;

    enum stage stage;
    /* The last response's status line and headers; from `head_size` on, its trailers. */
    struct bytes head;
    size_t head_size;
    struct bytes encoded;
    struct decoder *decoder;
    struct allowance allowance;
    /* Renews the allowance of steps, after the fibers have had a turn. */
    struct fiber_timer *decoding_timer;
    bool has_body;
    struct bytes body;
    uint64_t body_total;
    struct bytes upload;
    bool has_upload_ended;
    /* libcurl has been told of that end. It does not ask past a Content-Length. */
    bool is_upload_end_taken;
    /* CURLPAUSE_RECV and CURLPAUSE_SEND. */
    int paused;
    /* libcurl is done, though `encoded` may not be. */
    bool has_arrived;
    /* Once it is not CURLE_OK, it stays. */
    CURLcode result;
    /* The words for a failure that was found here, or NULL. */
    const char *problem;
};

/* An easy handle with the transfer's callbacks and `request_headers`, or NULL. */
CURL *transfer_new_easy(struct transfer *transfer);

/* Takes `easy` over, whatever the result. */
CURLcode transfer_start(struct transfer *transfer, struct driver *driver, CURL *easy);

/* To be called after a change to `body`, `window`, `upload` or `has_upload_ended`. */
void transfer_resume(struct transfer *transfer);

/* Ends it with that failure, unless it has ended. What has arrived stays. */
void transfer_abort(struct transfer *transfer, CURLcode code, const char *problem);

/* May be repeated. */
void transfer_destroy(struct transfer *transfer);
