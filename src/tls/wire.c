#include "tls/wire.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

bool wire_has_input(const struct wire *wire)
{
    return (wire->early != NULL && BIO_pending(wire->early) > 0) || wire->layer->lower->has_input;
}

static ssize_t read_lower(struct wire *wire, char *bytes, size_t room)
{
    struct transport *lower = wire->layer->lower;
    if (wire->early != NULL && BIO_pending(wire->early) > 0)
        return BIO_read(wire->early, bytes, (int)room);
    /* A descriptor that is still readable ends the wait at once, after other fibers' turns. */
    if (wire->reads_left-- <= 0 && !lower->has_input) {
        wire->layer->awaited = TRANSPORT_READ;
        return -EAGAIN;
    }
    ssize_t count = lower->methods->read(lower, bytes, room);
    wire->layer->awaited = lower->awaited;
    return count;
}

static int read_bio(BIO *bio, char *bytes, size_t room, size_t *size)
{
    struct wire *wire = BIO_get_data(bio);
    ssize_t count = read_lower(wire, bytes, room);
    wire->is_drained = count < (ssize_t)room;
    wire->read_result = count > 0 ? -EAGAIN : (int)count;
    BIO_clear_retry_flags(bio);
    if (count <= 0)
        BIO_set_retry_read(bio);
    *size = count > 0 ? (size_t)count : 0;
    return count > 0 ? 1 : -1;
}

static int write_bio(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    BUF_MEM *output = &((struct wire *)BIO_get_data(bio))->output;
    BIO_clear_retry_flags(bio);
    if (BUF_MEM_grow(output, output->length + size) == 0)
        return 0;
    memcpy(output->data + output->length - size, bytes, size);
    *written = size;
    return 1;
}

int wire_send(struct wire *wire)
{
    struct transport *lower = wire->layer->lower;
    ssize_t count = 0;
    for (size_t sent = 0; count >= 0 && sent < wire->output.length; sent += (size_t)count)
        count = lower->methods->write(lower, wire->output.data + sent, wire->output.length - sent);
    OPENSSL_free(wire->output.data);
    wire->output = (BUF_MEM){0};
    return count < 0 ? (int)count : 0;
}

static long control_bio(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Never freed, as the library is never unloaded. */
static BIO_METHOD *bio_method;

static void define_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "fiber.stream");
    if (bio_method == NULL)
        return;
    BIO_meth_set_read_ex(bio_method, read_bio);
    BIO_meth_set_write_ex(bio_method, write_bio);
    BIO_meth_set_ctrl(bio_method, control_bio);
}

BIO *wire_new_bio(struct wire *wire)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, define_bio_method);
    BIO *bio = bio_method != NULL ? BIO_new(bio_method) : NULL;
    if (bio != NULL)
        BIO_set_data(bio, wire);
    return bio;
}
