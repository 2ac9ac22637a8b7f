/* The C API's posts. A struct fiber_mailbox is a handle of a shared channel that has no scheduler. */
#include "lua/capi/capi.h"
#include "lua/thread/shared_object.h"
#include "lua/thread/values.h"

struct fiber_mailbox *capi_mailbox_new(lua_State *L, int index)
{
    const struct shared_object *object = object_test(L, index, &shared_object_tag);
    struct shared_handle *own = object != NULL ? shared_object_handle(object) : NULL;
    struct message *passing = own != NULL ? message_new(0, 1) : NULL;
    if (passing == NULL)
        return NULL;
    /* As on the way to a task, which tells the fibers that wait that another thread may come. */
    shared_handle_share(own, &passing->references[0], NULL);
    struct shared_handle *handle = shared_handle_new(NULL, own->reference.target);
    message_release(passing);
    return (struct fiber_mailbox *)handle;
}

int capi_post(struct fiber_mailbox *mailbox, const char *bytes, size_t size)
{
    struct shared_handle *handle = (struct shared_handle *)mailbox;
    if (handle->reference.target->reference_count == 1)
        return FIBER_CLOSED;
    struct message *message = values_string_to_message(bytes, size);
    if (message == NULL)
        return FIBER_FAILED;
    enum shared_result result = shared_channel_put(shared_handle_lock(handle), message);
    shared_handle_unlock(handle);
    if (result != SHARED_DONE)
        message_release(message);
    return result == SHARED_DONE ? FIBER_OK : result == SHARED_CLOSED ? FIBER_CLOSED : FIBER_TIMED_OUT;
}

void capi_mailbox_free(struct fiber_mailbox *mailbox, int closes_channel)
{
    struct shared_handle *handle = (struct shared_handle *)mailbox;
    if (closes_channel) {
        shared_channel_close(shared_handle_lock(handle), NULL);
        shared_handle_unlock(handle);
    }
    shared_handle_delete(handle);
}
