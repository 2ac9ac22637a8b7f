#include "http/decoder.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

enum { MOST_LAYERS = 5, PIECE_SIZE = 16 * 1024 };

/* Brotli and Zstandard are optional in libcurl. They are declared weak, so they are at hand exactly
 * when libcurl has brought them in. Their headers are packages that libcurl's does not bring. */
#define OPTIONAL __attribute__((weak, visibility("default")))

enum { BROTLI_FAILED, BROTLI_ENDED };
OPTIONAL void *BrotliDecoderCreateInstance(void *allocate, void *release, void *context);
OPTIONAL void BrotliDecoderDestroyInstance(void *state);
OPTIONAL int BrotliDecoderDecompressStream(void *state, size_t *input_size, const uint8_t **input,
                                           size_t *room, uint8_t **output, size_t *total);

struct zstd_buffer {
    const void *bytes;
    size_t size;
    size_t position;
};
OPTIONAL void *ZSTD_createDStream(void);
OPTIONAL size_t ZSTD_freeDStream(void *state);
OPTIONAL size_t ZSTD_decompressStream(void *state, struct zstd_buffer *output,
                                      struct zstd_buffer *input);
OPTIONAL unsigned ZSTD_isError(size_t result);

enum coding { GZIP, DEFLATE, BROTLI, ZSTD };

struct decoder {
    enum coding coding;
    /* The coding that was applied after this one, and what undoing it has given. */
    struct decoder *outer;
    struct buffer from_outer;
    /* Made by the first step. */
    void *state;
    z_stream zlib;
    bool has_ended;
};

/* What is left of a step's input, and of its room for output. */
struct step {
    const uint8_t *input;
    size_t input_size;
    uint8_t *output;
    size_t room;
};

const char *decoder_codings(void)
{
    if (BrotliDecoderCreateInstance == NULL)
        return ZSTD_createDStream != NULL ? "deflate, gzip, zstd" : "deflate, gzip";
    return ZSTD_createDStream != NULL ? "deflate, gzip, br, zstd" : "deflate, gzip, br";
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static bool add_layer(struct decoder **end, const char *name, size_t length)
{
    enum coding coding;
    if (is_word(name, length, "gzip") || is_word(name, length, "x-gzip"))
        coding = GZIP;
    else if (is_word(name, length, "deflate"))
        coding = DEFLATE;
    else if (is_word(name, length, "br") && BrotliDecoderCreateInstance != NULL)
        coding = BROTLI;
    else if (is_word(name, length, "zstd") && ZSTD_createDStream != NULL)
        coding = ZSTD;
    else
        return is_word(name, length, "identity") || is_word(name, length, "none");

    int layers = 1;
    for (; *end != NULL; end = &(*end)->outer)
        layers++;
    if (layers > MOST_LAYERS || (*end = calloc(1, sizeof(**end))) == NULL)
        return false;
    (*end)->coding = coding;
    return true;
}

bool decoder_add(struct decoder **decoder, const char *codings)
{
    for (size_t length; *(codings += strspn(codings, ", \t")) != '\0'; codings += length) {
        length = strcspn(codings, ", \t");
        if (!add_layer(decoder, codings, length))
            return false;
    }
    return true;
}

void decoder_free(struct decoder *decoder)
{
    while (decoder != NULL) {
        struct decoder *outer = decoder->outer;
        if (decoder->state != NULL && decoder->coding == BROTLI)
            BrotliDecoderDestroyInstance(decoder->state);
        else if (decoder->state != NULL && decoder->coding == ZSTD)
            ZSTD_freeDStream(decoder->state);
        else if (decoder->state != NULL)
            inflateEnd(&decoder->zlib);
        buffer_clear(&decoder->from_outer);
        free(decoder);
        decoder = outer;
    }
}

static bool step_zlib(struct decoder *decoder, struct step *step)
{
    enum { GZIP_MAGIC = 0x1f, ANY_HEADER = MAX_WBITS + 32, NO_HEADER = -MAX_WBITS };
    z_stream *zlib = &decoder->zlib;
    if (decoder->state == NULL) {
        if (step->input_size < 2)
            return true;
        /* Some servers send `deflate` without the header that it should have. */
        bool has_header =
            decoder->coding == GZIP || ((step->input[0] & 0xf) == Z_DEFLATED &&
                                        (step->input[0] * 256 + step->input[1]) % 31 == 0);
        if (inflateInit2(zlib, has_header ? ANY_HEADER : NO_HEADER) != Z_OK)
            return false;
        decoder->state = zlib;
    } else if (decoder->has_ended) {
        /* gzip may have several members. Anything else after the end is padding. */
        if (decoder->coding != GZIP || step->input[0] != GZIP_MAGIC) {
            step->input_size = 0;
            return true;
        }
        inflateReset(zlib);
    }
    zlib->next_in = (Bytef *)step->input;
    zlib->avail_in = (uInt)step->input_size;
    zlib->next_out = step->output;
    zlib->avail_out = (uInt)step->room;
    int result = inflate(zlib, Z_NO_FLUSH);
    step->input_size = zlib->avail_in;
    step->room = zlib->avail_out;
    decoder->has_ended = result == Z_STREAM_END;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
}

static bool step_brotli(struct decoder *decoder, struct step *step)
{
    if (decoder->state == NULL)
        decoder->state = BrotliDecoderCreateInstance(NULL, NULL, NULL);
    if (decoder->state == NULL || decoder->has_ended)
        return false;
    int result = BrotliDecoderDecompressStream(decoder->state, &step->input_size, &step->input,
                                               &step->room, &step->output, NULL);
    decoder->has_ended = result == BROTLI_ENDED;
    return result != BROTLI_FAILED;
}

static bool step_zstd(struct decoder *decoder, struct step *step)
{
    if (decoder->state == NULL && (decoder->state = ZSTD_createDStream()) == NULL)
        return false;
    struct zstd_buffer input = {step->input, step->input_size, 0};
    struct zstd_buffer output = {step->output, step->room, 0};
    size_t result = ZSTD_decompressStream(decoder->state, &output, &input);
    step->input_size -= input.position;
    step->room -= output.position;
    decoder->has_ended = result == 0;
    return !ZSTD_isError(result);
}

/* It calls itself once for each layer. NOLINTNEXTLINE(misc-no-recursion) */
CURLcode decoder_run(struct decoder *decoder, struct buffer *input, struct buffer *output,
                     size_t enough, struct allowance *allowance)
{
    struct buffer *source = decoder->outer != NULL ? &decoder->from_outer : input;
    while (buffer_size(output) < enough) {
        CURLcode code = source != input
                            ? decoder_run(decoder->outer, input, source, PIECE_SIZE, allowance)
                            : CURLE_OK;
        size_t offered = buffer_size(source) < PIECE_SIZE ? buffer_size(source) : PIECE_SIZE;
        if (code != CURLE_OK || allowance->steps == 0 || (decoder->has_ended && offered == 0))
            return code;
        if (!buffer_reserve(output, PIECE_SIZE))
            return CURLE_OUT_OF_MEMORY;
        struct step step = {(const uint8_t *)buffer_bytes(source), offered,
                            (uint8_t *)output->memory + output->end, PIECE_SIZE};
        bool is_sound = decoder->coding == BROTLI ? step_brotli(decoder, &step)
                        : decoder->coding == ZSTD ? step_zstd(decoder, &step)
                                                  : step_zlib(decoder, &step);
        if (!is_sound)
            return CURLE_BAD_CONTENT_ENCODING;
        if (step.room == PIECE_SIZE && step.input_size == offered)
            break;
        output->end += PIECE_SIZE - step.room;
        buffer_take(source, offered - step.input_size);
        allowance->steps--;
        if (source->taken > allowance->layer_input)
            return CURLE_FILESIZE_EXCEEDED;
    }
    return CURLE_OK;
}

bool decoder_has_ended(const struct decoder *decoder)
{
    while (decoder != NULL && decoder->has_ended && buffer_size(&decoder->from_outer) == 0)
        decoder = decoder->outer;
    return decoder == NULL;
}
