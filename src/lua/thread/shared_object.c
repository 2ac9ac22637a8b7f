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

/* The collector does not see a channel's messages, and any state that has dropped its object may be
 * what keeps them. So each state that makes objects works for all that any thread has sent. */
static atomic_size_t sent_bytes;

enum { NOTABLE_BYTES = 64 * 1024, MOST_BYTES_AT_ONCE = 1 << 30 };

void shared_object_note_sending(const struct shared_object *object, size_t size)
{
    object->all->uncounted_bytes += size;
    if (unlikely(object->all->uncounted_bytes >= NOTABLE_BYTES)) {
        sent_bytes += object->all->uncounted_bytes;
        object->all->uncounted_bytes = 0;
    }
}

static void tell_collector(lua_State *L, struct shared_objects *all)
{
    size_t growth = sent_bytes - all->told_bytes;
    all->told_bytes += growth;
    if (growth > 0 && lua_gc(L, LUA_GCISRUNNING, 0) > 0)
        vm_charge_collector(L, growth < MOST_BYTES_AT_ONCE ? growth : MOST_BYTES_AT_ONCE);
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
        tell_collector(L, all);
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
    *all = (struct shared_objects){.told_bytes = sent_bytes};
    list_create(&all->handles);
    push_weak_table(L, "v");
    vm_attach(L, lua_gettop(L) - 1);
    push_finalizing_metatable(L, close_all);
    lua_setmetatable(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}
