/* Undoes a body's Content-Encoding. libcurl could, but it takes a stream that is cut short for a
 * whole one, and cannot stop halfway through a piece that expands a thousandfold. */
#pragma once

#include <curl/curl.h>

#include "http/bytes.h"

/* A chain of layers, one for each coding. */
struct decoder;

/* The codings that it knows, as the value of an Accept-Encoding header. */
const char *decoder_codings(void);

/* Adds the codings in a header's value to `*decoder`, which starts as NULL and stays so if none
 * needs undoing. */
CURLcode decoder_add(struct decoder **decoder, const char *codings);

void decoder_free(struct decoder *decoder);

/* Moves bytes from `input` to `output` until that has `enough`, or more input is needed. */
CURLcode decoder_run(struct decoder *decoder, struct bytes *input, struct bytes *output,
                     size_t enough);

/* Whether every layer has met the end of its stream. */
bool decoder_has_ended(const struct decoder *decoder);
