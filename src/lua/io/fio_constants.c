/* The numbers of fio.c, and those that the Lua files of fiber.fio need. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lua/io/parts.h"

struct constant {
    const char *name;
    int value;
};

/* clang-format off */
#define CONSTANT(name) {#name, name}
/* clang-format on */

static const struct constant flags[] = {
    CONSTANT(O_RDONLY),
    CONSTANT(O_WRONLY),
    CONSTANT(O_RDWR),
    CONSTANT(O_APPEND),
    CONSTANT(O_CLOEXEC),
    CONSTANT(O_CREAT),
    CONSTANT(O_DIRECTORY),
    CONSTANT(O_EXCL),
    CONSTANT(O_NOCTTY),
    CONSTANT(O_NOFOLLOW),
    CONSTANT(O_NONBLOCK),
    CONSTANT(O_SYNC),
    CONSTANT(O_TRUNC),
#ifdef O_ASYNC
    CONSTANT(O_ASYNC),
#endif
#ifdef O_DIRECT
    CONSTANT(O_DIRECT),
#endif
#ifdef O_LARGEFILE
    CONSTANT(O_LARGEFILE),
#endif
#ifdef O_NDELAY
    CONSTANT(O_NDELAY),
#endif
#ifdef O_NOATIME
    CONSTANT(O_NOATIME),
#endif
#ifdef O_PATH
    CONSTANT(O_PATH),
#endif
#ifdef O_TMPFILE
    CONSTANT(O_TMPFILE),
#endif
    {NULL, 0},
};

static const struct constant modes[] = {
    CONSTANT(S_IRWXU), CONSTANT(S_IRUSR), CONSTANT(S_IWUSR), CONSTANT(S_IXUSR), CONSTANT(S_IRWXG),
    CONSTANT(S_IRGRP), CONSTANT(S_IWGRP), CONSTANT(S_IXGRP), CONSTANT(S_IRWXO), CONSTANT(S_IROTH),
    CONSTANT(S_IWOTH), CONSTANT(S_IXOTH), {NULL, 0},
};

static const struct constant origins[] = {
    CONSTANT(SEEK_SET),  CONSTANT(SEEK_CUR), CONSTANT(SEEK_END),
#ifdef SEEK_DATA
    CONSTANT(SEEK_DATA),
#endif
#ifdef SEEK_HOLE
    CONSTANT(SEEK_HOLE),
#endif
    {NULL, 0},
};

static const struct constant kinds[] = {
    CONSTANT(S_IFREG), CONSTANT(S_IFDIR), CONSTANT(S_IFCHR),  CONSTANT(S_IFBLK),
    CONSTANT(S_IFIFO), CONSTANT(S_IFLNK), CONSTANT(S_IFSOCK), {NULL, 0},
};

static const struct constant failures[] = {
    CONSTANT(EEXIST), CONSTANT(EINPROGRESS), CONSTANT(EINVAL), CONSTANT(EISDIR),
    CONSTANT(ENOENT), CONSTANT(ENOTDIR),     {NULL, 0},
};

static void set_group(lua_State *L, const char *name, const struct constant *constant)
{
    lua_newtable(L);
    for (; constant->name != NULL; constant++) {
        lua_pushinteger(L, constant->value);
        lua_setfield(L, -2, constant->name);
    }
    lua_setfield(L, -2, name);
}

/* file_constants() -> groups. On demand, since most states have no use for them. */
static int file_constants(lua_State *L)
{
    lua_newtable(L);
    set_group(L, "flag", flags);
    set_group(L, "mode", modes);
    set_group(L, "seek", origins);
    set_group(L, "kind", kinds);
    set_group(L, "errno", failures);
    return 1;
}

void fio_constants_open(lua_State *L, struct runtime *runtime)
{
    runtime_push_function(L, runtime, file_constants);
    lua_setfield(L, -2, "file_constants");
}
