#include "lua/thread/shared_object.h"

#include "lua/vm/errors.h"

const struct class_tag shared_object_tag = {sizeof(struct shared_object)};

/* In the registry, by these addresses: the `struct shared_objects`, to which a weak table from
 * channel to object is attached; and the metatable of the second finalizers. */
static const char all_key, reprieve_key;

static void push_registered(lua_State *L, const char *key)
{
    lua_pushlightuserdata(L, (void *)key);
    lua_rawget(L, LUA_REGISTRYINDEX);
}

struct shared_object *shared_object_push(lua_State *L, struct runtime *runtime,
                                         struct shared_channel *channel, uint32_t capacity)
{
    push_registered(L, &all_key);
    struct shared_objects *all = lua_touserdata(L, -1);
    vm_push_attached(L, -1);
    lua_remove(L, -2);
    lua_pushlightuserdata(L, channel);
    lua_rawget(L, -2);
    struct shared_object *object = lua_touserdata(L, -1);
    if (object == NULL) {
        lua_pop(L, 1);
        object = object_new(L, &shared_object_tag);
        *object = (struct shared_object){.tag = &shared_object_tag, .runtime = runtime, .all = all};
        object_set_class(L, &shared_object_tag);
        if (all->is_closed)
            error_raise(L, runtime, "FiberError", "shared channel: the Lua state is closing");
        struct shared_channel *target = channel != NULL ? channel : shared_channel_new(capacity);
        object->handle = target != NULL ? shared_handle_new(&runtime->scheduler, target) : NULL;
        if (object->handle == NULL && target != channel)
            shared_channel_delete(target);
        if (object->handle == NULL)
            error_raise(L, runtime, "OutOfMemory", "shared channel: not enough memory");
        list_append(&all->handles, &object->handle->in_owner);
        lua_pushlightuserdata(L, target);
        lua_pushvalue(L, -2);
        lua_rawset(L, -4);
    }
    lua_remove(L, -2);
    return object;
}

static void delete_handle(struct shared_handle *handle)
{
    list_remove(&handle->in_owner);
    shared_handle_delete(handle);
}

/* The finalizer of whatever owned the channel may come next, to close it or put a last message. So
 * this only ties a second finalizer to the object, which runs once that is garbage again. */
static int reprieve(lua_State *L)
{
    if (object_test(L, 1, &shared_object_tag) == NULL)
        return 0;
    lua_createtable(L, 2, 0);
    lua_pushvalue(L, 1);
    lua_rawseti(L, -2, 1);
    vm_new_userdata(L, 0);
    lua_pushvalue(L, -2);
    vm_attach(L, lua_gettop(L) - 1);
    push_registered(L, &reprieve_key);
    lua_setmetatable(L, -2);
    lua_rawseti(L, -2, 2);
    vm_attach(L, 1);
    return 0;
}

static int collect(lua_State *L)
{
    vm_push_attached(L, 1);
    lua_rawgeti(L, -1, 1);
    struct shared_object *object = lua_touserdata(L, -1);
    struct shared_handle *handle = shared_object_handle(object);
    /* A fiber that a finalizer has given it to may be waiting there. The state's end will do. */
    if (handle == NULL || !list_is_empty(&handle->cases))
        return 0;
    object->handle = NULL;
    delete_handle(handle);
    return 0;
}

/* It is older than the objects and younger than the runtime, so lua_close runs it between them. */
static int close_all(lua_State *L)
{
    struct shared_objects *all = lua_touserdata(L, 1);
    all->is_closed = true;
    while (!list_is_empty(&all->handles))
        delete_handle(container_of(all->handles.next, struct shared_handle, in_owner));
    return 0;
}

static void push_finalizing_metatable(lua_State *L, lua_CFunction finalizer)
{
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalizer);
    lua_setfield(L, -2, "__gc");
}

void shared_object_open(lua_State *L)
{
    lua_pushcfunction(L, reprieve);
    lua_setfield(L, -2, "__gc");
    lua_pushlightuserdata(L, (void *)&reprieve_key);
    push_finalizing_metatable(L, collect);
    lua_rawset(L, LUA_REGISTRYINDEX);

    lua_pushlightuserdata(L, (void *)&all_key);
    struct shared_objects *all = vm_new_userdata(L, sizeof(*all));
    *all = (struct shared_objects){0};
    list_create(&all->handles);
    push_weak_table(L, "v");
    vm_attach(L, lua_gettop(L) - 1);
    push_finalizing_metatable(L, close_all);
    lua_setmetatable(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}
