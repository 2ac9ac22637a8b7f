#include "io/file_call.h"

#include <stdlib.h>
#include <string.h>

static void run(struct blocking_call *blocking)
{
    struct file_call *call = container_of(blocking, struct file_call, call);
    call->failure = call->operation->run(call) == 0 ? 0 : errno;
    /* Now, so that a file which is closed after the call has ended is closed at once. */
    open_file_release(call->file);
    call->file = NULL;
}

static void destroy(struct completion *completion)
{
    struct file_call *call = container_of(completion, struct file_call, call.completion);
    open_file_release(call->file);
    open_file_release(call->opened);
    free(call->bytes.memory);
    free(call);
}

struct file_call *file_call_new(const struct file_operation *operation, struct open_file *file,
                                const struct file_text *texts)
{
    size_t size = sizeof(struct file_call);
    for (int i = 0; texts != NULL && i < FILE_TEXTS; i++)
        size += texts[i].size + 1;
    struct file_call *call = malloc(size);
    if (call == NULL)
        return NULL;
    *call = (struct file_call){
        .call = {.completion.destroy = destroy, .run = run, .lane = BLOCKING_GENERAL},
        .operation = operation,
        .file = file != NULL ? open_file_retain(file) : NULL,
        .has_effect = operation->has_effect,
    };
    char *copy = (char *)(call + 1);
    for (int i = 0; texts != NULL && i < FILE_TEXTS; i++) {
        call->texts[i] = (struct file_text){copy, texts[i].size};
        memcpy(copy, texts[i].bytes, texts[i].size);
        copy += texts[i].size;
        *copy++ = '\0';
    }
    return call;
}

bool file_call_try(struct file_call *call)
{
    if (call->operation->try_now == NULL)
        return false;
    call->failure = call->operation->try_now(call) == 0 ? 0 : errno;
    return call->failure != EAGAIN;
}

int file_call_start(struct file_call *call, struct loop *loop)
{
    call->is_started = true;
    return blocking_call_start(&call->call, loop);
}

void file_call_release(struct file_call *call)
{
    if (call != NULL && call->is_started)
        blocking_call_release(&call->call);
    else if (call != NULL)
        destroy(&call->call.completion);
}
