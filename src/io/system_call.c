#include "io/system_call.h"

#include <stdlib.h>
#include <unistd.h>

struct open_file *open_file_new(int fd, bool is_foreign)
{
    struct open_file *file = malloc(sizeof(*file));
    if (file != NULL)
        *file = (struct open_file){.references = 1, .fd = fd, .is_foreign = is_foreign};
    return file;
}

int open_file_release(struct open_file *file)
{
    if (file == NULL || atomic_fetch_sub(&file->references, 1) > 1)
        return 0;
    int failure = file->is_foreign || close(file->fd) == 0 ? 0 : errno;
    free(file);
    return failure;
}

static void run(struct blocking_call *blocking)
{
    struct system_call *call = container_of(blocking, struct system_call, call);
    off_t number = call->operation->run(call);
    call->failure = number < 0 ? errno : 0;
    call->number = call->operation->result == GIVES_NUMBER ? number : call->number;
    /* Now, so that a file which is closed after the call has ended is closed at once. */
    int failure = open_file_release(call->given.file);
    call->given.file = NULL;
    if (call->operation->kind == CLOSES)
        call->failure = failure;
}

static void destroy(struct completion *completion)
{
    struct system_call *call = container_of(completion, struct system_call, call.completion);
    open_file_release(call->given.file);
    open_file_release(call->opened);
    if (call->addresses != NULL)
        freeaddrinfo(call->addresses);
    free(call->bytes.memory);
    free(call);
}

struct system_call *system_call_new(const struct system_operation *operation,
                                    const struct system_arguments *given)
{
    struct system_call *call = malloc(sizeof(*call) + given->sizes[0] + given->sizes[1] + 2);
    if (call == NULL)
        return NULL;
    *call = (struct system_call){
        .call = {.completion.destroy = destroy, .run = run},
        .operation = operation,
        .given = *given,
    };
    call->call.lane = operation->kind == RESOLVES      ? BLOCKING_LOOKUPS
                      : operation->kind == AWAITS_PEER ? BLOCKING_PIPES
                                                       : BLOCKING_GENERAL;
    if (given->file != NULL)
        atomic_fetch_add(&given->file->references, 1);
    char *copy = (char *)(call + 1);
    for (int i = 0; i < 2 && given->texts[i] != NULL; copy += given->sizes[i++] + 1)
        call->given.texts[i] = memcpy(copy, given->texts[i], given->sizes[i] + 1);
    return call;
}

int system_call_start(struct system_call *call, struct loop *loop)
{
    call->is_started = true;
    return blocking_call_start(&call->call, loop);
}

void system_call_release(struct system_call *call)
{
    if (call != NULL && call->is_started)
        blocking_call_release(&call->call);
    else if (call != NULL)
        destroy(&call->call.completion);
}
