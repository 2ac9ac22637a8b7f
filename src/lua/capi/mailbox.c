/* The C API's posts to shared channels. */
#include <stdlib.h>

#include "lua/capi/capi.h"
#include "lua/thread/shared_object.h"
#include "lua/thread/values.h"
#include "thread/family.h"

struct fiber_mailbox {
    /* It has no scheduler. */
    struct shared_handle *handle;
    /* It is never parked, so a wait for its post is no deadlock. */
    struct family_member member;
};

struct fiber_mailbox *capi_mailbox_new(lua_State *L, int index)
{
    const struct shared_object *object = object_test(L, index, &shared_object_tag);
    const struct shared_handle *own = object != NULL ? shared_object_handle(object) : NULL;
    struct family_member *owner = own != NULL ? family_member_of(&object->runtime->loop) : NULL;
    struct fiber_mailbox *mailbox = owner != NULL ? malloc(sizeof(*mailbox)) : NULL;
    if (mailbox == NULL ||
        (mailbox->handle = shared_handle_new(NULL, own->reference.target)) == NULL) {
        free(mailbox);
        return NULL;
    }
    family_join(&mailbox->member, owner);
    return mailbox;
}

int capi_post(struct fiber_mailbox *mailbox, const char *bytes, size_t size)
{
    struct shared_handle *handle = mailbox->handle;
    if (handle->reference.target->reference_count == 1)
        return FIBER_CLOSED;
    struct message *message = values_string_to_message(bytes, size);
    if (message == NULL)
        return FIBER_FAILED;
    enum shared_result result = shared_channel_put(shared_handle_lock(handle), message);
    shared_handle_unlock(handle);
    if (result != SHARED_DONE)
        message_release(message);
    return result == SHARED_DONE     ? FIBER_OK
           : result == SHARED_CLOSED ? FIBER_CLOSED
                                     : FIBER_TIMED_OUT;
}

void capi_mailbox_free(struct fiber_mailbox *mailbox, int closes_channel)
{
    struct shared_handle *handle = mailbox->handle;
    if (closes_channel) {
        shared_channel_close(shared_handle_lock(handle), NULL);
        shared_handle_unlock(handle);
    }
    shared_handle_delete(handle);
    family_leave(&mailbox->member);
    free(mailbox);
}
