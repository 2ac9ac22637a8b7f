/* The calls of the system that may block. The Lua modules check their arguments. */
#include "io/system_call.h"

#include "lua/io/address.h"
#include "lua/io/call.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"
#include "os/files.h"

/* An open file; or a call that must be given back if its caller raises, or the state closes. */
struct holder {
    const struct class_tag *tag;
    struct open_file *file;
    struct system_call *call;
};

static const struct class_tag holder_tag = {sizeof(struct holder)};

static void release(struct holder *holder)
{
    open_file_release(holder->file);
    system_call_release(holder->call);
    *holder = (struct holder){.tag = &holder_tag};
}

static int collect(lua_State *L)
{
    struct holder *holder = object_test(L, 1, &holder_tag);
    if (holder != NULL)
        release(holder);
    return 0;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static void set_time(lua_State *L, const char *name, struct timespec time)
{
    lua_pushnumber(L, (double)time.tv_sec + nanos_to_seconds(time.tv_nsec));
    lua_setfield(L, -2, name);
}

static void push_status(lua_State *L, const struct stat *status)
{
    lua_createtable(L, 0, 13);
    set_integer(L, "dev", (lua_Integer)status->st_dev);
    set_integer(L, "inode", (lua_Integer)status->st_ino);
    set_integer(L, "mode", status->st_mode);
    set_integer(L, "nlink", (lua_Integer)status->st_nlink);
    set_integer(L, "uid", status->st_uid);
    set_integer(L, "gid", status->st_gid);
    set_integer(L, "rdev", (lua_Integer)status->st_rdev);
    set_integer(L, "size", status->st_size);
    set_integer(L, "blksize", status->st_blksize);
    set_integer(L, "blocks", status->st_blocks);
    struct file_times times = os_file_times(status);
    set_time(L, "atime", times.accessed);
    set_time(L, "mtime", times.modified);
    set_time(L, "ctime", times.changed);
}

/* A list; or false, the resolver's words, and the name of its code. */
static void push_addresses(lua_State *L, const struct system_call *call)
{
    if (call->addresses == NULL) {
        lua_pushboolean(L, false);
        lua_pushstring(L, gai_strerror((int)call->number));
        lua_pushstring(L, call->number == EAI_SERVICE ? "EAI_SERVICE"
                          : call->number == EAI_AGAIN ? "EAI_AGAIN"
                                                      : NULL);
        return;
    }
    /* musl names every entry, asked or not. */
    bool wants_name = (int)call->given.numbers[3] & AI_CANONNAME;
    int count = 0;
    lua_newtable(L);
    for (const struct addrinfo *entry = call->addresses; entry != NULL; entry = entry->ai_next) {
        address_push(L, entry->ai_addr, entry->ai_addrlen);
        address_add_kind(L, entry->ai_socktype, entry->ai_protocol);
        lua_pushstring(L, wants_name && count == 0 ? entry->ai_canonname : NULL);
        lua_setfield(L, -2, "canonname");
        lua_rawseti(L, -2, ++count);
    }
}

/* The call's holder is on top of the stack. It becomes that of a file which has been opened. */
static int conclude(lua_State *L, struct runtime *runtime, struct holder *holder)
{
    struct system_call *call = holder->call;
    int top = lua_gettop(L);
    int failure = call->failure;
    int result = failure == 0 ? (int)call->operation->result : GIVES_FILE;
    if (result == GIVES_TRUE)
        lua_pushboolean(L, true);
    else if (result == GIVES_NUMBER)
        lua_pushinteger(L, call->number);
    else if (result == GIVES_BYTES)
        lua_pushlstring(L, buffer_bytes(&call->bytes), buffer_size(&call->bytes));
    else if (result == GIVES_STATUS)
        push_status(L, &call->status);
    else if (result == GIVES_ADDRESSES)
        push_addresses(L, call);
    struct open_file *opened = call->opened;
    call->opened = NULL;
    release(holder);
    holder->file = opened;
    if (failure != 0)
        return call_return_failure(L, runtime, "fio", failure);
    return opened != NULL ? 1 : lua_gettop(L) - top;
}

/* A change that has begun cannot be called back, so a cancelled caller stays for the result. */
static enum wait_status await_despite_cancellation(lua_State *L, struct runtime *runtime,
                                                   struct completion *completion)
{
    static const struct wait_kind kind = {.name = "fio", .ended_by = 0};
    struct fiber *self = runtime->scheduler.current;
    if (completion_is_done(completion))
        return WAIT_DONE;
    waitq_add(&completion->waiters, self, &self->wait.own_waiter);
    wait_expect_outside(self);
    return driver_park(L, runtime, &kind, FOREVER);
}

static int step(lua_State *L, struct lua_call *call)
{
    struct holder *holder = call->object;
    struct blocking_call *blocking = &holder->call->call;
    if (call->core.status == WAIT_CANCELLED && holder->call->operation->kind == CHANGES &&
        !blocking_call_withdraw(blocking))
        call->core.status =
            await_despite_cancellation(L, call_runtime(call), &blocking->completion);
    int result = completion_await(&call->core, &blocking->completion);
    if (result == IO_WAIT)
        return IO_WAIT;
    if (result == 0)
        return conclude(L, call_runtime(call), holder);
    release(holder);
    return call_fail(L, call, result);
}

/* Pushes the holder of a new call. Its arguments are told apart by their types: a file comes first,
 * and then up to two texts and four numbers. Returns 0 or an errno. */
static int push_call(lua_State *L)
{
    const struct system_operation *operation = system_operation_find(luaL_checkstring(L, 1));
    luaL_argcheck(L, operation != NULL, 1, "unknown operation");
    struct system_arguments given = {0};
    for (size_t index = 2, texts = 0, numbers = 0; index <= (size_t)lua_gettop(L); index++) {
        if (lua_type(L, (int)index) == LUA_TSTRING && texts < length_of(given.texts)) {
            given.texts[texts] = lua_tolstring(L, (int)index, &given.sizes[texts]);
            texts++;
        } else if (lua_type(L, (int)index) == LUA_TNUMBER && numbers < length_of(given.numbers)) {
            given.numbers[numbers++] = lua_tonumber(L, (int)index);
        }
    }
    struct holder *holder = object_new(L, &holder_tag);
    object_set_class(L, &holder_tag);
    struct holder *subject = object_test(L, 2, &holder_tag);
    if (subject != NULL && subject != holder && (given.file = subject->file) == NULL)
        return EBADF;
    holder->call = system_call_new(operation, &given);
    if (operation->kind == CLOSES && subject != NULL)
        release(subject);
    return holder->call != NULL ? 0 : ENOMEM;
}

/* system_call_now(operation, ...) -> its result, or nil, err. It holds the thread. */
static int call_now(lua_State *L)
{
    int failure = push_call(L);
    if (failure != 0)
        return call_return_failure(L, runtime_of(L), "fio", failure);
    struct holder *holder = lua_touserdata(L, -1);
    holder->call->call.run(&holder->call->call);
    return conclude(L, runtime_of(L), holder);
}

/* system_call(operation, ...): the same, on the blocking pool. */
static int call_on_pool(lua_State *L)
{
    static const struct io_method methods[] = {IO_METHOD("fio", "", 0),
                                               IO_METHOD("socket.getaddrinfo", "", 0)};
    struct runtime *runtime = runtime_of(L);
    int failure = push_call(L);
    if (failure != 0)
        return call_return_failure(L, runtime, "fio", failure);
    struct holder *holder = lua_touserdata(L, -1);
    /* Before it starts, so that a call which raises here has done nothing. */
    if (runtime_check_cancellation(runtime) != 0 || !driver_can_wait(L, runtime)) {
        release(holder);
        driver_prepare(L, runtime);
        error_raise_cancelled(L, runtime);
    }
    struct lua_call call = {call_begin(L, runtime, FOREVER),
                            &methods[holder->call->operation->kind == RESOLVES], step,
                            .object = holder};
    if ((failure = system_call_start(holder->call, &runtime->loop)) != 0) {
        holder->call = NULL;
        return call_return_failure(L, runtime, "fio", failure);
    }
    return call_run(L, &call);
}

void system_call_open(lua_State *L, struct runtime *runtime)
{
    static const struct waiting_function waits[] = {
        {"system_call", call_on_pool, .parameters = 7, .results = 2}, {0}};
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    runtime_push_function(L, runtime, call_now);
    lua_setfield(L, -2, "system_call_now");
    driver_set_functions(L, runtime, waits);
    object_define_class(L, runtime, &holder_tag, "fiber.open_file", metamethods + 1, metamethods);
    lua_pop(L, 1);
}
