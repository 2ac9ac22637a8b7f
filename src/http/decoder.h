/* Undoes a body's Content-Encoding. libcurl could, but it takes a stream that is cut short for a
 * whole one, and cannot stop halfway through a piece that expands a thousandfold. */
#pragma once

#include <curl/curl.h>

#include "io/buffer.h"

/* A chain of layers, one for each coding. */
struct decoder;

/* Bounds on the work, since a small body can keep a decoder busy for long and give nothing. */
struct allowance {
    /* Counted down. A step takes and gives at most 16 KiB. */
    int steps;
    /* A layer that takes more than this many bytes fails with CURLE_FILESIZE_EXCEEDED. */
    uint64_t layer_input;
};

/* The codings that it knows, as the value of an Accept-Encoding header. */
const char *decoder_codings(void);

/* Adds the codings in a header's value to `*decoder`, which starts as NULL and stays so if none
 * needs undoing. Returns whether it could. */
bool decoder_add(struct decoder **decoder, const char *codings);

void decoder_free(struct decoder *decoder);

/* Moves bytes from `input` to `output` until that has `enough`, more input is needed, or the steps
 * have run out. */
CURLcode decoder_run(struct decoder *decoder, struct buffer *input, struct buffer *output,
                     size_t enough, struct allowance *allowance);

/* Whether every layer has met the end of its stream, and has passed on all that it gave. */
bool decoder_has_ended(const struct decoder *decoder);
