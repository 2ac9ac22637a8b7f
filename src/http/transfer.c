#include "http/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static size_t on_bytes(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct sink *sink = context;
    if (size == 0)
        return 0;
    if (size > sink->limit - sink->size) {
        sink->has_overflowed = true;
        return CURL_WRITEFUNC_ERROR;
    }
    size_t needed = sink->size + size;
    if (needed > sink->capacity) {
        size_t capacity = needed < sink->limit / 2 ? needed * 2 : sink->limit;
        char *grown = realloc(sink->bytes, capacity);
        if (grown == NULL)
            return CURL_WRITEFUNC_ERROR;
        sink->bytes = grown;
        sink->capacity = capacity;
    }
    memcpy(sink->bytes + sink->size, bytes, size);
    sink->size = needed;
    return size;
}

/* libcurl's own sockets would stay open in the children of io.popen and os.execute. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct transfer *transfer = context;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    /* A system without IPv6 is no cause: libcurl goes on to the next address. */
    transfer->socket_failure = fd < 0 && errno != EAFNOSUPPORT ? errno : 0;
    return fd;
}

CURLcode transfer_create(struct transfer *transfer, size_t head_limit, size_t body_limit)
{
    CURL *easy = curl_easy_init();
    *transfer = (struct transfer){.easy = easy, .head.limit = head_limit, .body.limit = body_limit};
    if (easy == NULL)
        return CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->message);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_bytes);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, &transfer->head);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &transfer->body);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    /* Otherwise stopping a transfer joins its resolver thread. This way the thread is detached,
     * and frees what it holds when getaddrinfo returns. */
    CURLcode code = curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
    return code != CURLE_OK ? code : curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
}

void transfer_destroy(struct transfer *transfer)
{
    curl_easy_cleanup(transfer->easy);
    curl_slist_free_all(transfer->request_headers);
    free(transfer->head.bytes);
    free(transfer->body.bytes);
    *transfer = (struct transfer){0};
}

CURLcode transfer_add_header(struct transfer *transfer, const char *line)
{
    struct curl_slist *lines = curl_slist_append(transfer->request_headers, line);
    if (lines == NULL)
        return CURLE_OUT_OF_MEMORY;
    transfer->request_headers = lines;
    return curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, lines);
}

CURLcode transfer_set_body(struct transfer *transfer, const char *bytes, size_t size)
{
    curl_easy_setopt(transfer->easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    return curl_easy_setopt(transfer->easy, CURLOPT_COPYPOSTFIELDS, bytes);
}
