/* Shared channels as Lua objects: one for each channel in each state. Their methods are in
 * shared_channel.c. */
#pragma once

#include "lua/vm/object.h"
#include "thread/shared_handle.h"

struct shared_object {
    const struct class_tag *tag;
    struct runtime *runtime;
    struct shared_objects *all;
    /* Read it with shared_object_handle. */
    struct shared_handle *handle;
    /* The last turn of a fiber in which it made transfers, and how many. */
    uint64_t turn;
    uint64_t transfers;
};

struct shared_objects {
    struct list handles;
    bool is_closed;
    /* What this state has sent and not yet added to the process's count, and that count when its
     * collector was last told. */
    size_t uncounted_bytes;
    size_t told_bytes;
};

extern const struct class_tag shared_object_tag;

/* Pushes the state's object for a channel that the caller has a reference to; or, for NULL, for a
 * new one with that capacity. */
struct shared_object *shared_object_push(lua_State *L, struct runtime *runtime,
                                         struct shared_channel *channel, uint32_t capacity);

void shared_object_note_sending(const struct shared_object *object, size_t size);

/* NULL if the object has been collected for good, which only a finalizer can see. */
static inline struct shared_handle *shared_object_handle(const struct shared_object *object)
{
    return object->all->is_closed ? NULL : object->handle;
}

/* Gives the class on top of the stack its finalizer. */
void shared_object_open(lua_State *L);
