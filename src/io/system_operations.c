/* What a system call can do. The table at the end has them all. */
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/system_call.h"
#include "os/files.h"

enum { PIECE = 64 * 1024, MOST_READ_IN_PLACE = 1024 * 1024, LARGEST_ACCOUNT = 16 * 1024 * 1024 };

/* The arguments of `call`. FD is -1 if it has no file. */
#define FD (call->given.file != NULL ? call->given.file->fd : -1)
#define PATH (call->given.texts[0])
#define OTHER_TEXT (call->given.texts[1])
#define NUMBER(index) ((int64_t)call->given.numbers[index])

static int fail(int failure)
{
    errno = failure;
    return -1;
}

static int add_bytes(struct system_call *call, const char *bytes, size_t size)
{
    return buffer_append(&call->bytes, bytes, size) ? 0 : fail(ENOMEM);
}

/* Passes on the failure of a call that has given NULL. */
static int add_text(struct system_call *call, const char *text)
{
    return text != NULL ? add_bytes(call, text, strlen(text)) : -1;
}

/* path, flags, mode */
static int open_any(struct system_call *call)
{
    int fd = open(PATH, (int)NUMBER(0) | O_CLOEXEC, (mode_t)NUMBER(1));
    if (fd < 0 || (call->opened = open_file_new(fd, false)) != NULL)
        return fd;
    close(fd);
    return fail(ENOMEM);
}

/* A named pipe opens only when its other end does, and a terminal when its line is up. EINPROGRESS
 * sends the caller to `open_pipe`, which it may leave at any time. */
static int open_unless_pipe(struct system_call *call)
{
    bool may_block = stat(PATH, &call->status) == 0 &&
                     (S_ISFIFO(call->status.st_mode) || S_ISCHR(call->status.st_mode));
    return may_block ? fail(EINPROGRESS) : open_any(call);
}

/* size, offset. The buffer grows with what comes, since callers ask for far more than there is.
 * Past `limit` it fails with EAGAIN. */
static int read_range(struct system_call *call, ssize_t (*read_at)(int, void *, size_t, off_t),
                      size_t limit)
{
    struct buffer *bytes = &call->bytes;
    for (size_t most = (size_t)NUMBER(0); bytes->end < most;) {
        size_t room = bytes->end > PIECE ? bytes->end : PIECE;
        room = room < most - bytes->end ? room : most - bytes->end;
        if (NUMBER(1) < 0 || bytes->end >= limit)
            return fail(NUMBER(1) < 0 ? EINVAL : EAGAIN);
        if (!buffer_reserve(bytes, room))
            return fail(ENOMEM);
        ssize_t count =
            read_at(FD, bytes->memory + bytes->end, room, NUMBER(1) + (off_t)bytes->end);
        if (count <= 0)
            return (int)count;
        bytes->end += (size_t)count;
    }
    return 0;
}

/* data, offset */
static int write_all(struct system_call *call, bool has_offset)
{
    size_t done = 0;
    do {
        const char *rest = call->given.texts[0] + done;
        size_t size = call->given.sizes[0] - done;
        ssize_t count =
            has_offset ? pwrite(FD, rest, size, NUMBER(0) + (off_t)done) : write(FD, rest, size);
        if (count < 0)
            return -1;
        done += (size_t)count;
    } while (done < call->given.sizes[0]);
    return 0;
}

static int read_link(struct system_call *call)
{
    char target[PATH_MAX];
    ssize_t size = readlink(PATH, target, sizeof(target));
    return size < 0 ? -1 : add_bytes(call, target, (size_t)size);
}

/* The id of the user or the group whose name is the path. */
static off_t find_account(struct system_call *call, bool is_group)
{
    int failure = ERANGE;
    for (size_t room = PIECE; failure == ERANGE && room <= LARGEST_ACCOUNT; room *= 4) {
        if (!buffer_reserve(&call->bytes, room))
            return fail(ENOMEM);
        struct passwd user;
        struct passwd *found_user = NULL;
        struct group group;
        struct group *found_group = NULL;
        failure = is_group ? getgrnam_r(PATH, &group, call->bytes.memory, room, &found_group)
                           : getpwnam_r(PATH, &user, call->bytes.memory, room, &found_user);
        if (found_user != NULL || found_group != NULL)
            return found_group != NULL ? found_group->gr_gid : found_user->pw_uid;
    }
    return fail(failure != 0 ? failure : EINVAL);
}

/* path, seconds of access, of modification */
static int set_times(struct system_call *call)
{
    struct timespec times[2];
    for (int i = 0; i < 2; i++) {
        double whole = floor(call->given.numbers[i]);
        long fraction = (long)((call->given.numbers[i] - whole) * (double)SECOND);
        times[i] = (struct timespec){(time_t)whole, (long)nanos_min(fraction, SECOND - 1)};
    }
    return utimensat(AT_FDCWD, PATH, times, 0);
}

/* Each name in these three lists is followed by a NUL. This one has '.' and '..' too. */
static int list_directory(struct system_call *call)
{
    DIR *directory = opendir(PATH);
    if (directory == NULL)
        return -1;
    const struct dirent *entry;
    do {
        errno = 0;
        entry = readdir(directory);
    } while (entry != NULL && add_bytes(call, entry->d_name, strlen(entry->d_name) + 1) == 0);
    int failure = errno;
    closedir(directory);
    return failure == 0 ? 0 : fail(failure);
}

static int list_matches(struct system_call *call)
{
    glob_t matches = {0};
    int status = glob(PATH, GLOB_NOESCAPE, NULL, &matches);
    for (size_t i = 0; status == 0 && i < matches.gl_pathc; i++)
        status = add_bytes(call, matches.gl_pathv[i], strlen(matches.gl_pathv[i]) + 1);
    globfree(&matches);
    return status == 0 || status == GLOB_NOMATCH ? 0 : fail(ENOMEM);
}

static int list_environment(struct system_call *call)
{
    extern char **environ;
    int result = 0;
    for (char **entry = environ; result == 0 && entry != NULL && *entry != NULL; entry++)
        result = add_bytes(call, *entry, strlen(*entry) + 1);
    return result;
}

/* service, host or none, family, type, protocol, flags */
static int resolve(struct system_call *call, int more_flags)
{
    struct addrinfo hints = {.ai_family = (int)NUMBER(0),
                             .ai_socktype = (int)NUMBER(1),
                             .ai_protocol = (int)NUMBER(2),
                             .ai_flags = (int)NUMBER(3) | more_flags};
    errno = 0;
    call->number = getaddrinfo(OTHER_TEXT, call->given.texts[0], &hints, &call->addresses);
    if (call->number == 0 || call->number == EAI_SYSTEM || more_flags != 0)
        return call->number == EAI_SYSTEM ? -1 : 0;
    /* A resolver that cannot open its files or sockets says that the name is unknown. */
    int spare = open("/", O_RDONLY | O_CLOEXEC);
    if (spare >= 0)
        close(spare);
    return errno == EMFILE || errno == ENFILE ? -1 : 0;
}

/* The name, what it gives, its kind, and what it does. */
// clang-format off
#define OPERATIONS(X) \
    X(open, FILE, LOOKS, open_unless_pipe(call)) \
    X(create, FILE, CHANGES, open_unless_pipe(call)) \
    X(open_pipe, FILE, AWAITS_PEER, open_any(call)) \
    X(fd, NUMBER, LOOKS, FD) \
    X(close, TRUE, CLOSES, FD) \
    X(pread, BYTES, LOOKS, read_range(call, pread, SIZE_MAX)) \
    X(pread_cached, BYTES, LOOKS, read_range(call, os_read_cached, MOST_READ_IN_PLACE)) \
    X(write, TRUE, CHANGES, write_all(call, false)) \
    X(pwrite, TRUE, CHANGES, write_all(call, true)) \
    X(seek, NUMBER, CHANGES, lseek(FD, NUMBER(0), (int)NUMBER(1))) \
    X(stat, STATUS, LOOKS, PATH ? stat(PATH, &call->status) : fstat(FD, &call->status)) \
    X(lstat, STATUS, LOOKS, lstat(PATH, &call->status)) \
    X(may_read, TRUE, LOOKS, faccessat(AT_FDCWD, PATH, R_OK, AT_EACCESS)) \
    X(truncate, TRUE, CHANGES, PATH ? truncate(PATH, NUMBER(0)) : ftruncate(FD, NUMBER(0))) \
    X(chmod, TRUE, CHANGES, PATH ? chmod(PATH, (mode_t)NUMBER(0)) : fchmod(FD, (mode_t)NUMBER(0))) \
    /* The system tells of a failure to write back only once. */ \
    X(fsync, TRUE, CHANGES, fsync(FD)) \
    X(fdatasync, TRUE, CHANGES, os_sync_data(FD)) \
    X(sync, TRUE, LOOKS, ((void)call, sync(), 0)) \
    X(cwd, BYTES, LOOKS, add_text(call, getcwd((char[PATH_MAX]){0}, PATH_MAX))) \
    X(chdir, TRUE, CHANGES, chdir(PATH)) \
    X(umask, NUMBER, CHANGES, umask((mode_t)NUMBER(0))) \
    X(mkdir, TRUE, CHANGES, mkdir(PATH, (mode_t)NUMBER(0))) \
    X(tempdir, BYTES, CHANGES, add_text(call, mkdtemp((char *)PATH))) \
    X(rmdir, TRUE, CHANGES, rmdir(PATH)) \
    X(unlink, TRUE, CHANGES, unlink(PATH)) \
    X(rename, TRUE, CHANGES, rename(PATH, OTHER_TEXT)) \
    X(link, TRUE, CHANGES, link(PATH, OTHER_TEXT)) \
    X(symlink, TRUE, CHANGES, symlink(PATH, OTHER_TEXT)) \
    X(readlink, BYTES, LOOKS, read_link(call)) \
    X(realpath, BYTES, LOOKS, add_text(call, realpath(PATH, (char[PATH_MAX]){0}))) \
    X(find_owner, NUMBER, LOOKS, find_account(call, false)) \
    X(find_group, NUMBER, LOOKS, find_account(call, true)) \
    X(chown, TRUE, CHANGES, chown(PATH, (uid_t)NUMBER(0), (gid_t)NUMBER(1))) \
    X(utime, TRUE, CHANGES, set_times(call)) \
    X(listdir, BYTES, LOOKS, list_directory(call)) \
    X(glob, BYTES, LOOKS, list_matches(call)) \
    X(environment, BYTES, LOOKS, list_environment(call)) \
    X(inotify_open, NUMBER, CHANGES, ((void)call, os_inotify_open())) \
    X(inotify_watch, NUMBER, CHANGES, os_inotify_watch((int)NUMBER(0), PATH, (int)NUMBER(1))) \
    X(parse_address, ADDRESSES, LOOKS, resolve(call, AI_NUMERICHOST | AI_NUMERICSERV)) \
    X(resolve, ADDRESSES, RESOLVES, resolve(call, 0))

#define DEFINE(name, result, kind, body) \
    static off_t run_##name(struct system_call *call) { return body; }
#define LIST(name, result, kind, body) {#name, run_##name, GIVES_##result, kind},

OPERATIONS(DEFINE)
static const struct system_operation operations[] = {OPERATIONS(LIST)};
// clang-format on

const struct system_operation *system_operation_find(const char *name)
{
    for (size_t i = 0; i < length_of(operations); i++) {
        if (operations[i].name[0] == name[0] && strcmp(operations[i].name, name) == 0)
            return &operations[i];
    }
    return NULL;
}
