#include "http/transfer.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "http/tls.h"

/* More lines of Content-Encoding than this are an attempt to waste our time. */
enum { MOST_CODING_LINES = 8 };
/* The same for Content-Length. */
enum { MOST_LENGTH_LINES = 8 };

/* How much is decompressed before the fibers get a turn: at most a megabyte. */
enum { STEPS_PER_TURN = 64 };

/* libcurl 8.6 and later give this in place of CURLE_OUT_OF_MEMORY at a limit of their own. */
enum { TOO_LARGE_FOR_CURL = 100 };

static void announce_progress(struct transfer *transfer)
{
    if (transfer->is_streamed || transfer->stage == STAGE_ENDED)
        transfer->api->cond_broadcast(transfer->cond);
}

/* Returns false, for a callback to pass on. */
static bool fail(struct transfer *transfer, CURLcode code, const char *problem)
{
    if (transfer->result == CURLE_OK) {
        transfer->result = code;
        transfer->problem = problem;
    }
    return false;
}

static void on_send(struct dialer *dialer)
{
    struct transfer *transfer = (struct transfer *)dialer;
    transfer->head.size = transfer->head_size = 0;
    transfer->stage = STAGE_SENDING;
    announce_progress(transfer);
}

/* Whether the head that has just ended is the last. After a switch to HTTP/2, another follows. */
static bool is_final_head(CURL *easy)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    if (status != 101)
        return status >= 200;
    struct curl_header *upgrade;
    return curl_easy_header(easy, "Upgrade", 0, CURLH_1XX, -1, &upgrade) != CURLHE_OK ||
           strcasecmp(upgrade->value, "h2c") != 0;
}

/* libcurl takes the last of several lengths, and the digits with which that begins. */
static bool has_one_length(CURL *easy)
{
    unsigned long long length = 0;
    struct curl_header *header;
    for (size_t i = 0;
         curl_easy_header(easy, "Content-Length", i, CURLH_HEADER, -1, &header) == CURLHE_OK; i++) {
        length = i == 0 ? strtoull(header->value, NULL, 10) : length;
        for (char *rest = header->value; rest == header->value || *rest != '\0';) {
            if (i >= MOST_LENGTH_LINES || *rest < '0' || *rest > '9' ||
                strtoull(rest, &rest, 10) != length)
                return false;
            rest += strspn(rest, " \t");
            rest += *rest == ',' ? strspn(rest, ", \t") : 0;
        }
    }
    return true;
}

static bool add_head_line(struct transfer *transfer, const char *line, size_t size)
{
    if (size > transfer->head_limit - transfer->head.size)
        return fail(transfer, CURLE_FILESIZE_EXCEEDED, "head");
    if (!bytes_append(&transfer->head, line, size))
        return fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    bool is_blank = size > 0 && size <= 2 && line[size - 1] == '\n' && line[0] <= '\r';
    if (is_blank && transfer->stage == STAGE_SENDING &&
        is_final_head(transfer->dialer.current->job.easy)) {
        transfer->dialer.is_answered = true;
        if (!has_one_length(transfer->dialer.current->job.easy))
            return fail(transfer, CURLE_WEIRD_SERVER_REPLY,
                        "the response's Content-Length is not one number");
        transfer->head_size = transfer->head.size;
        transfer->stage = STAGE_RECEIVING;
        announce_progress(transfer);
    }
    return true;
}

static size_t on_head_line(char *line, size_t one, size_t size, void *transfer)
{
    (void)one;
    return add_head_line(transfer, line, size) ? size : CURL_WRITEFUNC_ERROR;
}

static bool choose_decoder(struct transfer *transfer)
{
    CURL *easy = transfer->dialer.current->job.easy;
    struct curl_header *header;
    for (size_t i = 0;
         curl_easy_header(easy, "Content-Encoding", i, CURLH_HEADER, -1, &header) == CURLHE_OK;
         i++) {
        CURLcode code = i < MOST_CODING_LINES ? decoder_add(&transfer->decoder, header->value)
                                              : CURLE_BAD_CONTENT_ENCODING;
        if (code != CURLE_OK)
            return fail(transfer, code, "the response has a Content-Encoding that is not known");
    }
    return true;
}

/* Counts what `body` has gained, and takes back whatever is past the limit. */
static bool count_body(struct transfer *transfer, size_t gain)
{
    uint64_t room = transfer->body_limit - transfer->body_total;
    if (gain > room) {
        transfer->body.size -= gain - (size_t)room;
        transfer->body_total = transfer->body_limit;
        return fail(transfer, CURLE_FILESIZE_EXCEEDED, NULL);
    }
    transfer->body_total += gain;
    return true;
}

/* Afterwards `body` is full, or nothing is left to decode, or the timer will go on with it. */
static bool decode(struct transfer *transfer)
{
    size_t before = transfer->body.size;
    CURLcode code = decoder_run(transfer->decoder, &transfer->encoded, &transfer->body,
                                transfer->window, &transfer->allowance);
    if (transfer->allowance.steps == 0)
        transfer->api->timer_set(transfer->decoding_timer, 0);
    if (!count_body(transfer, transfer->body.size - before))
        return false;
    return code == CURLE_OK ||
           fail(transfer, code,
                code == CURLE_BAD_CONTENT_ENCODING ? "the compressed response body is corrupt"
                                                   : NULL);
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
    /* Compression may add a little to a body, but padding could add any amount. */
    transfer->allowance = (struct allowance){STEPS_PER_TURN, 2 * transfer->body_limit + 65536};
    transfer->decoding_timer =
        transfer->api->timer_new(transfer->dialer.driver->loop, on_next_turn, transfer);
    return transfer->decoding_timer != NULL ? choose_decoder(transfer)
                                            : fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
}

static bool is_full(const struct transfer *transfer)
{
    return transfer->body.size >= transfer->window;
}

/* Whether the decoder has stopped for another reason than a lack of input. */
static bool is_decoder_held_up(const struct transfer *transfer)
{
    return transfer->decoder != NULL && (is_full(transfer) || transfer->allowance.steps == 0);
}

static bool add_body(struct transfer *transfer, const char *bytes, size_t size)
{
    if (!transfer->has_body && transfer->decodes && !start_decoding(transfer))
        return false;
    transfer->has_body = true;
    if (!bytes_append(transfer->decoder ? &transfer->encoded : &transfer->body, bytes, size))
        return fail(transfer, CURLE_OUT_OF_MEMORY, NULL);
    announce_progress(transfer);
    return transfer->decoder != NULL ? decode(transfer) : count_body(transfer, size);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    if (size == 0)
        return 0;
    if (is_full(transfer) || transfer->encoded.size > transfer->window) {
        transfer->paused |= CURLPAUSE_RECV;
        return CURL_WRITEFUNC_PAUSE;
    }
    return add_body(transfer, bytes, size) ? size : CURL_WRITEFUNC_ERROR;
}

static size_t on_upload(char *room, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    struct bytes *upload = &transfer->upload;
    if (upload->size == 0 && !transfer->has_upload_ended) {
        transfer->paused |= CURLPAUSE_SEND;
        return CURL_READFUNC_PAUSE;
    }
    size_t count = size < upload->size ? size : upload->size;
    memcpy(room, bytes_front(upload), count);
    bytes_consume(upload, count);
    transfer->is_upload_end_taken = count == 0;
    if (upload->size == 0)
        announce_progress(transfer);
    return count;
}

/* Ends the transfer once libcurl has, and the decoder has caught up. */
static void settle(struct transfer *transfer)
{
    if (!transfer->has_arrived || transfer->stage == STAGE_ENDED)
        return;
    if (transfer->result == CURLE_OK && is_decoder_held_up(transfer) &&
        !(decoder_has_ended(transfer->decoder) && transfer->encoded.size == 0))
        return;
    if (!decoder_has_ended(transfer->decoder))
        fail(transfer, CURLE_PARTIAL_FILE, "the compressed response body is cut short");
    transfer->stage = STAGE_ENDED;
    announce_progress(transfer);
}

static void on_end(struct dialer *dialer, CURLcode result)
{
    struct transfer *transfer = (struct transfer *)dialer;
    if (dialer->has_refused_repeat) {
        if (!dialer->is_answered)
            fail(transfer, CURLE_GOT_NOTHING,
                 "the connection ended before the response, and the request is not one to repeat");
    } else if (result == CURLE_ABORTED_BY_CALLBACK) {
        fail(transfer, result, "the HTTP client is closed");
    } else if ((result == CURLE_OUT_OF_MEMORY || (int)result == TOO_LARGE_FOR_CURL) &&
               transfer->stage != STAGE_CONNECTING) {
        fail(transfer, CURLE_FILESIZE_EXCEEDED, "line");
    } else if (result == CURLE_PEER_FAILED_VERIFICATION &&
               tls_has_refused_common_name(dialer->current->job.easy)) {
        fail(transfer, result,
             "the certificate names its host in no subjectAltName, and a common name does not "
             "count");
    } else if (result != CURLE_OK) {
        fail(transfer, result, NULL);
    } else if (transfer->stage != STAGE_RECEIVING) {
        /* libcurl takes this for a response without a body. */
        fail(transfer, CURLE_PARTIAL_FILE, "the connection ended in the response headers");
    }
    transfer->has_arrived = true;
    settle(transfer);
}

CURL *transfer_new_easy(struct transfer *transfer)
{
    CURL *easy = curl_easy_init();
    if (easy == NULL)
        return NULL;
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, transfer->request_headers);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_upload);
    curl_easy_setopt(easy, CURLOPT_READDATA, transfer);
    return easy;
}

CURLcode transfer_start(struct transfer *transfer, struct driver *driver, CURL *easy)
{
    if (driver->jar == NULL && transfer->own_jar == NULL)
        transfer->own_jar = driver_new_jar();
    transfer->dialer.on_send = on_send;
    transfer->dialer.on_end = on_end;
    return dialer_start(&transfer->dialer, driver, easy,
                        driver->jar != NULL ? driver->jar : transfer->own_jar);
}

void transfer_resume(struct transfer *transfer)
{
    if (transfer->stage == STAGE_ENDED)
        return;
    if (transfer->decoder != NULL && !decode(transfer)) {
        transfer_abort(transfer, transfer->result, NULL);
        return;
    }
    settle(transfer);
    /* Waiting for half a window saves two system calls on each small read. */
    bool can_receive = transfer->body.size <= transfer->window / 2 || !transfer->is_streamed;
    can_receive &= transfer->encoded.size <= transfer->window / 2;
    bool can_send = transfer->upload.size > 0 || transfer->has_upload_ended;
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
    dialer_stop(&transfer->dialer);
    transfer->has_arrived = true;
    settle(transfer);
}

void transfer_destroy(struct transfer *transfer)
{
    dialer_destroy(&transfer->dialer);
    curl_share_cleanup(transfer->own_jar);
    curl_slist_free_all(transfer->request_headers);
    decoder_free(transfer->decoder);
    if (transfer->decoding_timer != NULL)
        transfer->api->timer_free(transfer->decoding_timer);
    bytes_free(&transfer->head);
    bytes_free(&transfer->encoded);
    bytes_free(&transfer->body);
    bytes_free(&transfer->upload);
    *transfer = (struct transfer){0};
}
