/* One request and its response: a libcurl easy handle and the memory that it points to. */
#pragma once

#include <curl/curl.h>

#include "core/list.h"

/* Grows up to `limit` bytes. */
struct sink {
    char *bytes;
    size_t size;
    size_t capacity;
    size_t limit;
    bool has_overflowed;
};

/* Lives in memory that does not move. All zeros is a destroyed transfer. */
struct transfer {
    CURL *easy;
    struct curl_slist *request_headers;
    struct sink head;
    struct sink body;
    /* NULL unless it is running, and so in a driver's list. */
    struct driver *driver;
    struct list in_driver;
    /* The owner's name for it. */
    long id;
    CURLcode result;
    /* Why its last socket could not be opened, which libcurl would not tell; or 0. */
    int socket_failure;
    char message[CURL_ERROR_SIZE];
};

CURLcode transfer_create(struct transfer *transfer, size_t head_limit, size_t body_limit);

/* It must not be running. May be called again. */
void transfer_destroy(struct transfer *transfer);

CURLcode transfer_add_header(struct transfer *transfer, const char *line);

/* Copies `bytes`. */
CURLcode transfer_set_body(struct transfer *transfer, const char *bytes, size_t size);
