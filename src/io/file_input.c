#include "io/file_input.h"

#include <stdlib.h>
#include <unistd.h>

#include "io/system_call.h"
#include "os/files.h"

/* Enough to make the trip to another thread cheap. */
enum { FETCH_SIZE = 256 * 1024 };

struct file_input {
    struct transport transport;
    struct loop *loop;
    struct open_file *file;
    /* A pread, under way or with bytes left; or NULL. */
    struct system_call *fetch;
    /* Where in the file its next byte is. */
    off_t position;
};

static struct file_input *input_of(struct transport *transport)
{
    return container_of(transport, struct file_input, transport);
}

static void on_fetched(struct completion *completion)
{
    struct transport *transport =
        container_of(completion, struct system_call, call.completion)->owner;
    transport->wake(transport);
}

/* Its waiters may not have heard of it yet, and now never would. */
static void drop_fetch(struct file_input *input)
{
    system_call_release(input->fetch);
    input->fetch = NULL;
    input->transport.wake(&input->transport);
}

/* Returns false if the read had better be made in place. A file of size 0 is empty, or one of those
 * in /proc, which have no disk and may have no position. */
static bool start_fetch(struct file_input *input)
{
    struct stat status;
    input->position = lseek(input->file->fd, 0, SEEK_CUR);
    if (input->position < 0 || fstat(input->file->fd, &status) != 0 ||
        input->position >= status.st_size)
        return false;
    struct system_arguments given = {input->file, .numbers = {FETCH_SIZE, (double)input->position}};
    struct system_call *fetch = system_call_new(system_operation_find("pread"), &given);
    if (fetch == NULL)
        return false;
    fetch->owner = &input->transport;
    fetch->call.completion.on_done = on_fetched;
    input->fetch = system_call_start(fetch, input->loop) == 0 ? fetch : NULL;
    return input->fetch != NULL;
}

static ssize_t take_fetched(struct file_input *input, char *bytes, size_t size)
{
    struct buffer *fetched = &input->fetch->bytes;
    size = size < buffer_size(fetched) ? size : buffer_size(fetched);
    ssize_t result = size > 0 ? (ssize_t)size : -input->fetch->failure;
    memcpy(bytes, buffer_bytes(fetched), size);
    fetched->start += size;
    input->position = lseek(input->file->fd, (off_t)size, SEEK_CUR);
    if (buffer_size(fetched) == 0)
        drop_fetch(input);
    return result;
}

static ssize_t read_file(struct transport *transport, char *bytes, size_t size)
{
    struct file_input *input = input_of(transport);
    transport->awaited = 0;
    if (input->fetch != NULL) {
        bool is_done = completion_is_done(&input->fetch->call.completion);
        if (!is_done && !transport->is_impatient)
            return -EAGAIN;
        /* A process that shares the descriptor may have moved the position. */
        if (is_done && lseek(input->file->fd, 0, SEEK_CUR) == input->position)
            return take_fetched(input, bytes, size);
        drop_fetch(input);
    }
    ssize_t count = os_read_cached(input->file->fd, bytes, size, -1);
    if (count >= 0 || errno != EAGAIN)
        return count >= 0 ? count : -errno;
    if (!transport->is_impatient && start_fetch(input))
        return -EAGAIN;
    count = transport->lower->methods->read(transport->lower, bytes, size);
    transport->awaited = transport->lower->awaited;
    return count;
}

static void close_input(struct transport *transport)
{
    struct file_input *input = input_of(transport);
    system_call_release(input->fetch);
    open_file_release(input->file);
    free(input);
}

int file_input_add(struct stream *stream)
{
    static const struct transport_methods methods = {.read = read_file, .close = close_input};
    struct descriptor *descriptor = &stream->descriptor;
    struct file_input *input = malloc(sizeof(*input));
    struct open_file *file =
        input != NULL ? open_file_new(descriptor->fd, descriptor->is_foreign) : NULL;
    if (file == NULL) {
        free(input);
        return ENOMEM;
    }
    descriptor->is_foreign = true;
    *input = (struct file_input){
        .transport = {.methods = &methods, .has_input = true},
        .loop = descriptor->watch.loop,
        .file = file,
    };
    stream_add_layer(stream, &input->transport);
    return 0;
}
