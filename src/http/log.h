/* All that is read from libcurl's debug log, whose wording no release promises.
 *
 * An HTTP/2 server that renews a connection says which streams it has not acted on, and those are
 * safe to repeat. libcurl tells that only in its log. A line that is not understood costs an error,
 * never a repeat. */
#pragma once

#include <curl/curl.h>

/* A CURLOPT_DEBUGFUNCTION, whose context is a struct attempt. Sets the dialers' `may_repeat`. */
int log_read(CURL *easy, curl_infotype kind, char *text, size_t size, void *context);
