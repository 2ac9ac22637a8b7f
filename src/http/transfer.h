/* One request and its response: the bytes between libcurl and the fibers that wait on a cond.
 * libcurl is paused while `body` is full, and while `upload` is empty. Its handle is given up as
 * soon as it is done, so all that is wanted from it later is copied here. */
#pragma once

#include "http/decoder.h"
#include "http/dialer.h"

/* As lua/fiber/types/curl.lua has them. */
enum stage { STAGE_CONNECTING, STAGE_SENDING, STAGE_RECEIVING, STAGE_ENDED };

/* Lives in memory that does not move. It starts as zeros, but for `api`, `cond` and STAGE_ENDED. */
struct transfer {
    /* First, so that a pointer to it is one to the transfer. */
    struct dialer dialer;

    const struct fiber_api *api;
    /* Broadcast at the end; if `is_streamed`, at all progress. */
    struct fiber_cond *cond;
    /* The owner sets these between transfer_renew and transfer_start. */
    bool is_streamed;
    bool decodes;
    uint64_t body_limit;
    /* How much `body` is to hold before libcurl is paused. */
    size_t window;
    struct curl_slist *request_headers;

    /* For the cookies that are set on the way, if the client keeps none; or NULL. While it is
     * empty it serves one request after another. */
    CURLSH *own_jar;
    bool has_cookies;
    /* Whether any byte of this request, or of one that was redirected here, may have left. */
    bool has_sent;

    enum stage stage;
    /* The last response's status line and headers; from `head_size` on, its trailers. */
    struct buffer head;
    size_t head_size;
    /* How many bytes have come for it, those of interim responses included. */
    size_t head_total;
    /* These are set with `head_size`. */
    char *url;
    long status;
    struct buffer encoded;
    struct decoder *decoder;
    struct allowance allowance;
    /* Renews the allowance of steps, after the fibers have had a turn. */
    struct fiber_timer *decoding_timer;
    struct buffer body;
    struct buffer upload;
    bool has_upload_ended;
    /* libcurl has been told of that end. It does not ask past a Content-Length. */
    bool is_upload_end_taken;
    /* CURLPAUSE_RECV and CURLPAUSE_SEND. */
    int paused;
    /* libcurl is done, though `encoded` may not be. */
    bool has_arrived;
    /* The first failure, with its words and its errno or 0. */
    CURLcode result;
    char problem[CURL_ERROR_SIZE];
    int error_number;
};

/* Closes it, and makes it ready for another request. One that continues the last, as after a
 * redirect, keeps its cookies and `has_sent`. */
void transfer_renew(struct transfer *transfer, bool is_continued);

/* Takes over `easy`, which has the request's options. A transfer that cannot start ends. */
void transfer_start(struct transfer *transfer, struct driver *driver, CURL *easy);

/* To be called after a change to `body`, `window`, `upload` or `has_upload_ended`. */
void transfer_resume(struct transfer *transfer);

/* Ends it with that failure, unless it has ended. What has arrived stays. */
void transfer_abort(struct transfer *transfer, CURLcode code, const char *problem);

/* Ends it and frees its bytes. It fails if any of its body is lost. May be repeated. */
void transfer_close(struct transfer *transfer);

void transfer_destroy(struct transfer *transfer);
