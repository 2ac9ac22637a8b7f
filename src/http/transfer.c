#include "http/transfer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HEAD_LIMIT = 256 * 1024 };

/* More lines of one header than this are an attempt to waste our time. */
enum { MOST_LINES = 8 };

/* How much is decompressed before the fibers get a turn: at most a megabyte. */
enum { STEPS_PER_TURN = 64 };

/* libcurl 8.6 and later give this in place of CURLE_OUT_OF_MEMORY at a limit of their own. */
enum { TOO_LARGE_FOR_CURL = 100 };

static void announce_progress(struct transfer *transfer)
{
    if (transfer->is_streamed || transfer->stage == STAGE_ENDED)
        transfer->api->cond_broadcast(transfer->cond);
}

/* Without `problem`, the words are those of the code. Returns false, for a callback to pass on. */
static bool fail(struct transfer *transfer, CURLcode code, const char *problem)
{
    if (transfer->result != CURLE_OK)
        return false;
    transfer->result = code;
    if (problem == NULL && code == CURLE_FILESIZE_EXCEEDED) {
        snprintf(transfer->problem, sizeof(transfer->problem),
                 "the response body is larger than max_body_size, %" PRIu64 " bytes",
                 transfer->body_limit);
    } else {
        snprintf(transfer->problem, sizeof(transfer->problem), "%s",
                 problem != NULL ? problem : curl_easy_strerror(code));
    }
    return false;
}

static void on_send(struct dialer *dialer)
{
    struct transfer *transfer = (struct transfer *)dialer;
    buffer_clear(&transfer->head);
    transfer->has_sent = true;
    transfer->stage = STAGE_SENDING;
    announce_progress(transfer);
}

/* The value of that line of a header of the last response, or NULL. */
static char *find_header(const struct transfer *transfer, const char *name, size_t index)
{
    struct curl_header *header;
    CURL *easy = transfer->dialer.current->job.easy;
    CURLHcode code = curl_easy_header(easy, name, index, CURLH_HEADER | CURLH_1XX, -1, &header);
    return code == CURLHE_OK ? header->value : NULL;
}

/* libcurl takes the last of several lengths, and the digits with which that begins. */
static bool has_one_length(const struct transfer *transfer)
{
    unsigned long long length = 0;
    char *rest;
    for (size_t i = 0; (rest = find_header(transfer, "Content-Length", i)) != NULL; i++) {
        length = i == 0 ? strtoull(rest, NULL, 10) : length;
        do {
            if (i >= MOST_LINES || *rest < '0' || *rest > '9' ||
                strtoull(rest, &rest, 10) != length)
                return false;
            rest += strspn(rest, " \t");
            rest += *rest == ',' ? strspn(rest, ", \t") : 0;
        } while (*rest != '\0');
    }
    return true;
}

static bool end_head(struct transfer *transfer)
{
    CURL *easy = transfer->dialer.current->job.easy;
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    /* Another head follows an interim one, and a switch to HTTP/2. */
    const char *upgrade = status == 101 ? find_header(transfer, "Upgrade", 0) : NULL;
    if (status == 101 ? upgrade != NULL && strcasecmp(upgrade, "h2c") == 0 : status < 200) {
        buffer_clear(&transfer->head);
        return true;
    }
    transfer->dialer.is_answered = true;
    if (!has_one_length(transfer))
        return fail(transfer, CURLE_WEIRD_SERVER_REPLY, "the response's length is not one number");
    const char *url = "";
    curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url);
    if ((transfer->url = strdup(url)) == NULL)
        return fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    transfer->status = status;
    transfer->head_size = buffer_size(&transfer->head);
    transfer->stage = STAGE_RECEIVING;
    announce_progress(transfer);
    return true;
}

static bool add_head_line(struct transfer *transfer, const char *line, size_t size)
{
    struct buffer *head = &transfer->head;
    transfer->head_total += size;
    if (transfer->head_total > HEAD_LIMIT)
        return fail(transfer, CURLE_FILESIZE_EXCEEDED, "the response headers are over 256 KiB");
    if (size > 0 && (line[0] == ' ' || line[0] == '\t') &&
        buffer_size(head) > transfer->head_size) {
        /* It continues the line before, to which one space joins it. */
        for (; size > 1 && (line[1] == ' ' || line[1] == '\t'); size--)
            line++;
        head->end -= buffer_size(head) > 1 && head->memory[head->end - 2] == '\r' ? 2 : 1;
        return (buffer_append(head, " ", 1) && buffer_append(head, line + 1, size - 1)) ||
               fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    }
    transfer->has_cookies |= size > 10 && strncasecmp(line, "Set-Cookie", 10) == 0;
    if (!buffer_append(head, line, size))
        return fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    bool is_blank = size > 0 && size <= 2 && line[size - 1] == '\n' && line[0] <= '\r';
    return !is_blank || transfer->stage != STAGE_SENDING || end_head(transfer);
}

static size_t on_head_line(char *line, size_t one, size_t size, void *transfer)
{
    (void)one;
    return add_head_line(transfer, line, size) ? size : CURL_WRITEFUNC_ERROR;
}

/* After `body` has grown: takes back whatever is past the limit. */
static bool limit_body(struct transfer *transfer)
{
    uint64_t total = transfer->body.taken + buffer_size(&transfer->body);
    if (total <= transfer->body_limit)
        return true;
    transfer->body.end -= (size_t)(total - transfer->body_limit);
    return fail(transfer, CURLE_FILESIZE_EXCEEDED, NULL);
}

/* Afterwards `body` is full, or nothing is left to decode, or the timer will go on with it. */
static bool decode(struct transfer *transfer)
{
    CURLcode code = decoder_run(transfer->decoder, &transfer->encoded, &transfer->body,
                                transfer->window, &transfer->allowance);
    if (transfer->allowance.steps == 0)
        transfer->api->timer_set(transfer->decoding_timer, 0);
    if (code == CURLE_BAD_CONTENT_ENCODING)
        fail(transfer, code, "the compressed response body is corrupt");
    return limit_body(transfer) && (code == CURLE_OK || fail(transfer, code, NULL));
}

static void on_next_turn(void *context)
{
    struct transfer *transfer = context;
    transfer->allowance.steps = STEPS_PER_TURN;
    transfer_resume(transfer);
    announce_progress(transfer);
}

static bool start_decoding(struct transfer *transfer)
{
    const char *codings;
    for (size_t i = 0; (codings = find_header(transfer, "Content-Encoding", i)) != NULL; i++) {
        if (i >= MOST_LINES || !decoder_add(&transfer->decoder, codings))
            return fail(transfer, CURLE_BAD_CONTENT_ENCODING,
                        "the response has a Content-Encoding that is not known");
    }
    /* Compression may add a little to a body, but padding could add any amount. */
    transfer->allowance = (struct allowance){STEPS_PER_TURN, 2 * transfer->body_limit + 65536};
    transfer->decoding_timer =
        transfer->api->timer_new(transfer->dialer.driver->loop, on_next_turn, transfer);
    return transfer->decoding_timer != NULL || fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
}

static bool is_full(const struct transfer *transfer)
{
    return buffer_size(&transfer->body) >= transfer->window;
}

static bool add_body(struct transfer *transfer, const char *bytes, size_t size)
{
    if (transfer->decodes && transfer->decoding_timer == NULL && !start_decoding(transfer))
        return false;
    if (!buffer_append(transfer->decoder ? &transfer->encoded : &transfer->body, bytes, size))
        return fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    announce_progress(transfer);
    return transfer->decoder != NULL ? decode(transfer) : limit_body(transfer);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    if (size == 0)
        return 0;
    if (is_full(transfer) || buffer_size(&transfer->encoded) > transfer->window) {
        transfer->paused |= CURLPAUSE_RECV;
        return CURL_WRITEFUNC_PAUSE;
    }
    return add_body(transfer, bytes, size) ? size : CURL_WRITEFUNC_ERROR;
}

static size_t on_upload(char *room, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    size_t unsent = buffer_size(&transfer->upload);
    if (unsent == 0 && !transfer->has_upload_ended) {
        transfer->paused |= CURLPAUSE_SEND;
        return CURL_READFUNC_PAUSE;
    }
    size_t count = size < unsent ? size : unsent;
    memcpy(room, buffer_bytes(&transfer->upload), count);
    buffer_take(&transfer->upload, count);
    transfer->is_upload_end_taken = count == 0;
    if (count == unsent)
        announce_progress(transfer);
    return count;
}

/* Ends the transfer once libcurl has, and the decoder has caught up. */
static void settle(struct transfer *transfer)
{
    if (!transfer->has_arrived || transfer->stage == STAGE_ENDED)
        return;
    bool has_decoded_all = decoder_has_ended(transfer->decoder);
    if (transfer->result == CURLE_OK && (!has_decoded_all || buffer_size(&transfer->encoded) > 0) &&
        (is_full(transfer) || transfer->allowance.steps == 0))
        return;
    if (!has_decoded_all)
        fail(transfer, CURLE_PARTIAL_FILE, "the compressed response body is cut short");
    decoder_free(transfer->decoder);
    if (transfer->decoding_timer != NULL)
        transfer->api->timer_free(transfer->decoding_timer);
    buffer_clear(&transfer->encoded);
    buffer_clear(&transfer->upload);
    transfer->stage = STAGE_ENDED;
    announce_progress(transfer);
}

static void leave_libcurl(struct transfer *transfer)
{
    dialer_destroy(&transfer->dialer);
    curl_slist_free_all(transfer->request_headers);
    transfer->request_headers = NULL;
    transfer->has_arrived = true;
    settle(transfer);
}

static void on_end(struct dialer *dialer, CURLcode result, const char *problem, int error_number)
{
    struct transfer *transfer = (struct transfer *)dialer;
    transfer->error_number = error_number;
    if ((result == CURLE_OUT_OF_MEMORY || (int)result == TOO_LARGE_FOR_CURL) &&
        transfer->stage != STAGE_CONNECTING) {
        fail(transfer, CURLE_FILESIZE_EXCEEDED,
             "a header is past libcurl's limit of 100 KB for a line of the response, 4 KB for a "
             "trailer, or 1 MB for all of the request's");
    } else if (result != CURLE_OK) {
        fail(transfer, result, result == CURLE_FILESIZE_EXCEEDED ? NULL : problem);
    } else if (transfer->stage != STAGE_RECEIVING) {
        /* libcurl takes this for a response without a body. */
        fail(transfer, CURLE_PARTIAL_FILE, "the connection ended in the response headers");
    }
    leave_libcurl(transfer);
}

void transfer_start(struct transfer *transfer, struct driver *driver, CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, transfer->request_headers);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(easy, CURLOPT_READDATA, transfer);
    if (driver->jar == NULL && transfer->own_jar == NULL)
        transfer->own_jar = driver_new_jar();
    transfer->dialer.on_send = on_send;
    transfer->dialer.on_end = on_end;
    CURLcode code = dialer_start(&transfer->dialer, driver, easy,
                                 driver->jar != NULL ? driver->jar : transfer->own_jar);
    if (code != CURLE_OK)
        transfer_abort(transfer, code, NULL);
}

void transfer_resume(struct transfer *transfer)
{
    if (transfer->stage == STAGE_ENDED)
        return;
    if (transfer->decoder != NULL && !decode(transfer))
        leave_libcurl(transfer);
    settle(transfer);
    /* Waiting for half a window saves two system calls on each small read. */
    size_t half = transfer->window / 2;
    bool can_receive = (buffer_size(&transfer->body) <= half || !transfer->is_streamed) &&
                       buffer_size(&transfer->encoded) <= half;
    bool can_send = buffer_size(&transfer->upload) > 0 || transfer->has_upload_ended;
    int paused =
        transfer->paused & ((can_receive ? 0 : CURLPAUSE_RECV) | (can_send ? 0 : CURLPAUSE_SEND));
    if (paused == transfer->paused || transfer->has_arrived)
        return;
    transfer->paused = paused;
    /* This may call on_body. */
    CURLcode code = curl_easy_pause(transfer->dialer.current->job.easy, paused);
    if (code != CURLE_OK)
        transfer_abort(transfer, code, NULL);
}

void transfer_abort(struct transfer *transfer, CURLcode code, const char *problem)
{
    if (transfer->stage == STAGE_ENDED)
        return;
    fail(transfer, code, problem);
    leave_libcurl(transfer);
}

void transfer_close(struct transfer *transfer)
{
    if (transfer->stage != STAGE_ENDED || buffer_size(&transfer->body) > 0)
        fail(transfer, CURLE_ABORTED_BY_CALLBACK, "the response is closed");
    leave_libcurl(transfer);
    free(transfer->url);
    transfer->url = NULL;
    buffer_clear(&transfer->head);
    buffer_clear(&transfer->body);
}

void transfer_renew(struct transfer *transfer, bool is_continued)
{
    transfer_close(transfer);
    /* After a failure, libcurl may have stored a cookie whose line never came here. */
    if (!is_continued && (transfer->has_cookies || transfer->result != CURLE_OK)) {
        curl_share_cleanup(transfer->own_jar);
        transfer->own_jar = NULL;
    }
    *transfer = (struct transfer){
        .api = transfer->api,
        .cond = transfer->cond,
        .own_jar = transfer->own_jar,
        .has_cookies = is_continued && transfer->has_cookies,
        .has_sent = is_continued && transfer->has_sent,
    };
}

void transfer_destroy(struct transfer *transfer)
{
    transfer_close(transfer);
    curl_share_cleanup(transfer->own_jar);
    transfer->own_jar = NULL;
}
