/* What fiber.fio stands on. Its Lua files check the arguments. */
#include <limits.h>
#include <unistd.h>

#include "io/file_call.h"
#include "lua/io/call.h"
#include "lua/io/parts.h"
#include "lua/vm/errors.h"
#include "os/files.h"

enum { AT_OPERATION = 1, AT_FILE, AT_TEXTS, AT_NUMBERS = AT_TEXTS + FILE_TEXTS };

/* An open file; or a call that must be given back if its caller raises, or the state closes. */
struct holder {
    const struct class_tag *tag;
    struct open_file *file;
    struct file_call *call;
};

static const struct class_tag holder_tag = {sizeof(struct holder)};

static struct holder *push_holder(lua_State *L)
{
    struct holder *holder = object_new(L, &holder_tag);
    object_set_class(L, &holder_tag);
    return holder;
}

static void release(struct holder *holder)
{
    open_file_release(holder->file);
    file_call_release(holder->call);
    *holder = (struct holder){.tag = &holder_tag};
}

static int collect(lua_State *L)
{
    struct holder *holder = object_test(L, 1, &holder_tag);
    if (holder != NULL)
        release(holder);
    return 0;
}

static int return_failure(lua_State *L, struct runtime *runtime, int failure)
{
    lua_pushnil(L);
    error_push_system(L, runtime, "fio", failure);
    return 2;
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

/* The call's holder is on top of the stack. It becomes that of a file which has been opened. */
static int conclude(lua_State *L, struct runtime *runtime, struct holder *holder)
{
    struct file_call *call = holder->call;
    int failure = call->failure;
    enum file_result result = call->operation->result;
    struct open_file *opened = call->opened;
    call->opened = NULL;
    if (failure == 0 && result == FILE_NOTHING)
        lua_pushboolean(L, true);
    else if (failure == 0 && result == FILE_NUMBER)
        lua_pushinteger(L, call->number);
    else if (failure == 0 && result == FILE_BYTES)
        lua_pushlstring(L, buffer_bytes(&call->bytes), buffer_size(&call->bytes));
    else if (failure == 0 && result == FILE_STATUS)
        push_status(L, &call->status);
    release(holder);
    holder->file = opened;
    return failure == 0 ? 1 : return_failure(L, runtime, failure);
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
    if (call->core.status == WAIT_CANCELLED && holder->call->has_effect &&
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

static int run(lua_State *L, struct runtime *runtime, struct holder *holder)
{
    static const struct io_method method = IO_METHOD("fio", "", 0);
    /* Before it starts, so that a call which raises here has done nothing. */
    if (runtime_check_cancellation(runtime) != 0 || !driver_can_wait(L, runtime)) {
        release(holder);
        driver_prepare(L, runtime);
        error_raise_cancelled(L, runtime);
    }
    struct lua_call call = {call_begin(L, runtime, FOREVER), &method, step, .object = holder};
    int failure = file_call_start(holder->call, &runtime->loop);
    if (failure == 0)
        return call_run(L, &call);
    holder->call = NULL;
    return return_failure(L, runtime, failure);
}

/* Pushes the holder of a new call. Returns 0 or an errno. */
static int push_call(lua_State *L)
{
    const struct file_operation *operation = file_operation_find(luaL_checkstring(L, AT_OPERATION));
    luaL_argcheck(L, operation != NULL, AT_OPERATION, "unknown operation");
    lua_settop(L, AT_NUMBERS + FILE_NUMBERS - 1);
    struct file_text texts[FILE_TEXTS];
    for (int i = 0; i < FILE_TEXTS; i++)
        texts[i].bytes = luaL_optlstring(L, AT_TEXTS + i, "", &texts[i].size);
    struct holder *holder = push_holder(L);
    const struct holder *subject = object_test(L, AT_FILE, &holder_tag);
    if (!lua_isnil(L, AT_FILE) && (subject == NULL || subject->file == NULL))
        return EBADF;
    holder->call = file_call_new(operation, subject != NULL ? subject->file : NULL, texts);
    if (holder->call == NULL)
        return ENOMEM;
    for (int i = 0; i < FILE_NUMBERS; i++)
        holder->call->numbers[i] = lua_tonumber(L, AT_NUMBERS + i);
    return 0;
}

/* file_call(operation, file or nil, text, text, number, number) -> its result, or nil, err */
static int file_call(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    int failure = push_call(L);
    if (failure != 0)
        return return_failure(L, runtime, failure);
    struct holder *holder = lua_touserdata(L, -1);
    return file_call_try(holder->call) ? conclude(L, runtime, holder) : run(L, runtime, holder);
}

/* close_file(file) -> true, or nil, err. Where no fiber may wait, it closes in place. */
static int close_file(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct holder *holder = push_holder(L);
    struct holder *subject = object_test(L, 1, &holder_tag);
    bool can_wait = driver_can_wait(L, runtime);
    if (subject == NULL || subject->file == NULL)
        return return_failure(L, runtime, EBADF);
    holder->call = file_call_new(file_operation_find("close"), subject->file, NULL);
    release(subject);
    if (holder->call == NULL)
        return return_failure(L, runtime, ENOMEM);
    if (file_call_try(holder->call))
        return conclude(L, runtime, holder);
    if (can_wait)
        return run(L, runtime, holder);
    holder->call->call.run(&holder->call->call);
    return conclude(L, runtime, holder);
}

/* describe_file(file) -> descriptor, is_pipe */
static int describe_file(lua_State *L)
{
    const struct holder *holder = object_test(L, 1, &holder_tag);
    luaL_argcheck(L, holder != NULL && holder->file != NULL, 1, "not an open file");
    lua_pushinteger(L, holder->file->fd);
    lua_pushboolean(L, holder->file->is_pipe);
    return 2;
}

static int get_directory(lua_State *L)
{
    char path[PATH_MAX];
    if (getcwd(path, sizeof(path)) == NULL)
        return return_failure(L, runtime_of(L), errno);
    lua_pushstring(L, path);
    return 1;
}

/* swap_umask([mask]) -> the mask before */
static int swap_umask(lua_State *L)
{
    /* Only setting it tells it. A file that another thread makes meanwhile is at worst private. */
    mode_t before = umask((mode_t)luaL_optinteger(L, 1, S_IRWXG | S_IRWXO));
    if (lua_isnoneornil(L, 1))
        umask(before);
    lua_pushinteger(L, before);
    return 1;
}

void fio_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"describe_file", describe_file},
        {"get_directory", get_directory},

        {"swap_umask", swap_umask},
        {NULL, NULL},
    };
    static const struct waiting_function waits[] = {
        {"file_call", file_call, .parameters = 6, .results = 2},
        {"close_file", close_file, .parameters = 1, .results = 2},
        {0}};
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    driver_set_functions(L, runtime, waits);
    object_define_class(L, runtime, &holder_tag, "fiber.open_file", metamethods + 1, metamethods);
    lua_pop(L, 1);
}
