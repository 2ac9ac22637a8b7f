/* What a file call can do. A comment gives the texts and then the numbers that each takes. */
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/file_call.h"
#include "os/files.h"

enum { PIECE = 64 * 1024, MOST_READ_IN_PLACE = 1024 * 1024, LARGEST_ACCOUNT = 16 * 1024 * 1024 };

static int fail(int failure)
{
    errno = failure;
    return -1;
}

static const char *path(const struct file_call *call)
{
    return call->texts[0].bytes;
}

static const char *other_path(const struct file_call *call)
{
    return call->texts[1].bytes;
}

/* Each name of a list is followed by a NUL. */
static int add_bytes(struct file_call *call, const char *bytes, size_t size)
{
    if (!buffer_reserve(&call->bytes, size + 1))
        return fail(ENOMEM);
    memcpy(call->bytes.memory + call->bytes.end, bytes, size);
    call->bytes.end += size;
    return 0;
}

/* path; flags, mode */
static int open_any(struct file_call *call)
{
    int fd = open(path(call), (int)call->numbers[0] | O_CLOEXEC, (mode_t)call->numbers[1]);
    if (fd < 0)
        return -1;
    call->opened = open_file_new(fd, false);
    return call->opened != NULL ? 0 : fail(ENOMEM);
}

/* A named pipe opens only when its other end does, and a terminal when its line is up. EINPROGRESS
 * sends the caller to `open_pipe`, which it may leave at any time. */
static int open_unless_pipe(struct file_call *call)
{
    bool may_block = stat(path(call), &call->status) == 0 &&
                     (S_ISFIFO(call->status.st_mode) || S_ISCHR(call->status.st_mode));
    return may_block ? fail(EINPROGRESS) : open_any(call);
}

static int judge_effect_of_open(struct file_call *call)
{
    call->has_effect = (int)call->numbers[0] & (O_CREAT | O_TRUNC);
    return fail(EAGAIN);
}

static int choose_lane_of_pipes(struct file_call *call)
{
    call->call.lane = BLOCKING_PIPES;
    return fail(EAGAIN);
}

static int close_file(struct file_call *call)
{
    int failure = open_file_release(call->file);
    call->file = NULL;
    return failure == 0 ? 0 : fail(failure);
}

/* The loop may know a pipe, so its own thread closes that. This never blocks. */
static int close_if_pipe(struct file_call *call)
{
    return call->file->is_pipe ? close_file(call) : fail(EAGAIN);
}

/* Goes on from the bytes that the call has, until it has `most` or the file ends. The buffer grows
 * with what comes, since callers ask for far more than there is. */
static int read_range(struct file_call *call, ssize_t (*read_at)(int, void *, size_t, off_t),
                      size_t most)
{
    struct buffer *bytes = &call->bytes;
    while (bytes->end < most) {
        size_t room = bytes->end > PIECE ? bytes->end : PIECE;
        room = room < most - bytes->end ? room : most - bytes->end;
        if (!buffer_reserve(bytes, room))
            return fail(ENOMEM);
        ssize_t count = read_at(call->file->fd, bytes->memory + bytes->end, room,
                                (off_t)call->numbers[1] + (off_t)bytes->end);
        if (count <= 0)
            return (int)count;
        bytes->end += (size_t)count;
    }
    return 0;
}

/* size, offset */
static int read_at(struct file_call *call)
{
    return read_range(call, pread, (size_t)call->numbers[0]);
}

static int read_cached_at(struct file_call *call)
{
    size_t size = (size_t)call->numbers[0];
    if (call->numbers[1] < 0 || call->file->is_pipe)
        return fail(call->file->is_pipe ? ESPIPE : EINVAL);
    int result =
        read_range(call, os_read_cached, size < MOST_READ_IN_PLACE ? size : MOST_READ_IN_PLACE);
    return call->bytes.end == MOST_READ_IN_PLACE && size > MOST_READ_IN_PLACE ? fail(EAGAIN)
                                                                              : result;
}

/* At the position, if `offset` is NULL. */
static int write_all(int fd, const char *bytes, size_t size, const off_t *offset)
{
    size_t done = 0;
    do {
        ssize_t count = offset == NULL
                            ? write(fd, bytes + done, size - done)
                            : pwrite(fd, bytes + done, size - done, *offset + (off_t)done);
        if (count < 0)
            return -1;
        done += (size_t)count;
    } while (done < size);
    return 0;
}

/* data */
static int write_here(struct file_call *call)
{
    return write_all(call->file->fd, call->texts[0].bytes, call->texts[0].size, NULL);
}

/* data; offset */
static int write_at(struct file_call *call)
{
    off_t offset = (off_t)call->numbers[0];
    return write_all(call->file->fd, call->texts[0].bytes, call->texts[0].size, &offset);
}

/* offset, whence */
static int seek(struct file_call *call)
{
    call->number = lseek(call->file->fd, (off_t)call->numbers[0], (int)call->numbers[1]);
    return call->number < 0 ? -1 : 0;
}

static int seek_without_disk(struct file_call *call)
{
    int whence = (int)call->numbers[1];
    return whence == SEEK_SET || whence == SEEK_CUR ? seek(call) : fail(EAGAIN);
}

/* The next two take a file or else a path. */
static int get_status(struct file_call *call)
{
    return call->file != NULL ? fstat(call->file->fd, &call->status)
                              : stat(path(call), &call->status);
}

/* size */
static int set_size(struct file_call *call)
{
    off_t size = (off_t)call->numbers[0];
    return call->file != NULL ? ftruncate(call->file->fd, size) : truncate(path(call), size);
}

static int sync_file(struct file_call *call)
{
    return fsync(call->file->fd);
}

static int sync_data(struct file_call *call)
{
    return os_sync_data(call->file->fd);
}

static int sync_all(struct file_call *call)
{
    (void)call;
    sync();
    return 0;
}

static int get_link_status(struct file_call *call)
{
    return lstat(path(call), &call->status);
}

static int get_status_if_readable(struct file_call *call)
{
    return faccessat(AT_FDCWD, path(call), R_OK, AT_EACCESS) != 0 ? -1 : get_status(call);
}

static int change_directory(struct file_call *call)
{
    return chdir(path(call));
}

/* path; mode */
static int make_directory(struct file_call *call)
{
    return mkdir(path(call), (mode_t)call->numbers[0]);
}

/* a path that ends in XXXXXX */
static int make_temporary_directory(struct file_call *call)
{
    if (add_bytes(call, path(call), call->texts[0].size + 1) != 0)
        return -1;
    call->bytes.end--;
    return mkdtemp(call->bytes.memory) != NULL ? 0 : -1;
}

static int remove_directory(struct file_call *call)
{
    return rmdir(path(call));
}

static int remove_name(struct file_call *call)
{
    return unlink(path(call));
}

/* The next three take the path that there is, and the new one. */
static int change_name(struct file_call *call)
{
    return rename(path(call), other_path(call));
}

static int make_link(struct file_call *call)
{
    return link(path(call), other_path(call));
}

static int make_symbolic_link(struct file_call *call)
{
    return symlink(path(call), other_path(call));
}

static int read_link(struct file_call *call)
{
    char target[PATH_MAX];
    ssize_t size = readlink(path(call), target, sizeof(target));
    return size < 0 ? -1 : add_bytes(call, target, (size_t)size);
}

static int resolve_path(struct file_call *call)
{
    char whole[PATH_MAX];
    return realpath(path(call), whole) == NULL ? -1 : add_bytes(call, whole, strlen(whole));
}

/* a file or else a path; mode */
static int change_mode(struct file_call *call)
{
    mode_t mode = (mode_t)call->numbers[0];
    return call->file != NULL ? fchmod(call->file->fd, mode) : chmod(path(call), mode);
}

/* Sets the number to the id of the user or the group whose name is the path. */
static int find_account(struct file_call *call, bool is_group)
{
    int failure = ERANGE;
    for (size_t room = PIECE; failure == ERANGE && room <= LARGEST_ACCOUNT; room *= 4) {
        if (!buffer_reserve(&call->bytes, room))
            return fail(ENOMEM);
        struct passwd user;
        struct passwd *found_user = NULL;
        struct group group;
        struct group *found_group = NULL;
        failure = is_group ? getgrnam_r(path(call), &group, call->bytes.memory, room, &found_group)
                           : getpwnam_r(path(call), &user, call->bytes.memory, room, &found_user);
        if (found_user != NULL || found_group != NULL) {
            call->number = found_group != NULL ? found_group->gr_gid : found_user->pw_uid;
            return 0;
        }
    }
    return fail(failure != 0 ? failure : EINVAL);
}

static int find_user(struct file_call *call)
{
    return find_account(call, false);
}

static int find_group(struct file_call *call)
{
    return find_account(call, true);
}

/* path; user, group */
static int change_owner(struct file_call *call)
{
    return chown(path(call), (uid_t)(int64_t)call->numbers[0], (gid_t)(int64_t)call->numbers[1]);
}

/* path; seconds of access, of modification */
static int set_times(struct file_call *call)
{
    struct timespec times[2];
    for (int i = 0; i < 2; i++) {
        double whole = floor(call->numbers[i]);
        long fraction = (long)((call->numbers[i] - whole) * (double)SECOND);
        times[i] = (struct timespec){(time_t)whole, (long)nanos_min(fraction, SECOND - 1)};
    }
    return utimensat(AT_FDCWD, path(call), times, 0);
}

static int add_entries(struct file_call *call, DIR *directory)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (entry == NULL)
            return errno;
        const char *name = entry->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            add_bytes(call, name, strlen(name) + 1) != 0)
            return ENOMEM;
    }
}

static int list_directory(struct file_call *call)
{
    DIR *directory = opendir(path(call));
    if (directory == NULL)
        return -1;
    int failure = add_entries(call, directory);
    closedir(directory);
    return failure == 0 ? 0 : fail(failure);
}

/* pattern */
static int list_matches(struct file_call *call)
{
    glob_t matches = {0};
    int status = glob(path(call), GLOB_NOESCAPE, NULL, &matches);
    for (size_t i = 0; status == 0 && i < matches.gl_pathc; i++)
        status = add_bytes(call, matches.gl_pathv[i], strlen(matches.gl_pathv[i]) + 1) != 0
                     ? GLOB_NOSPACE
                     : 0;
    globfree(&matches);
    return status == 0 || status == GLOB_NOMATCH ? 0 : fail(ENOMEM);
}

enum { LOOKS, CHANGES };

static const struct file_operation operations[] = {
    {"open", open_unless_pipe, FILE_OPENED, CHANGES, judge_effect_of_open},
    {"open_pipe", open_any, FILE_OPENED, LOOKS, choose_lane_of_pipes},
    {"close", close_file, FILE_NOTHING, CHANGES, close_if_pipe},
    {"pread", read_at, FILE_BYTES, LOOKS, read_cached_at},
    {"write", write_here, FILE_NOTHING, CHANGES, NULL},
    {"pwrite", write_at, FILE_NOTHING, CHANGES, NULL},
    {"seek", seek, FILE_NUMBER, CHANGES, seek_without_disk},
    {"stat", get_status, FILE_STATUS, LOOKS, NULL},
    {"truncate", set_size, FILE_NOTHING, CHANGES, NULL},
    /* The system tells of a failure to write back only once. */
    {"fsync", sync_file, FILE_NOTHING, CHANGES, NULL},
    {"fdatasync", sync_data, FILE_NOTHING, CHANGES, NULL},
    {"sync", sync_all, FILE_NOTHING, LOOKS, NULL},
    {"lstat", get_link_status, FILE_STATUS, LOOKS, NULL},
    {"lstat_in_place", get_link_status, FILE_STATUS, LOOKS, get_link_status},
    {"stat_readable_in_place", get_status_if_readable, FILE_STATUS, LOOKS, get_status_if_readable},
    {"chdir", change_directory, FILE_NOTHING, CHANGES, change_directory},
    {"mkdir", make_directory, FILE_NOTHING, CHANGES, NULL},
    {"tempdir", make_temporary_directory, FILE_BYTES, CHANGES, NULL},
    {"rmdir", remove_directory, FILE_NOTHING, CHANGES, NULL},
    {"unlink", remove_name, FILE_NOTHING, CHANGES, NULL},
    {"rename", change_name, FILE_NOTHING, CHANGES, NULL},
    {"link", make_link, FILE_NOTHING, CHANGES, NULL},
    {"symlink", make_symbolic_link, FILE_NOTHING, CHANGES, NULL},
    {"readlink", read_link, FILE_BYTES, LOOKS, NULL},
    {"realpath", resolve_path, FILE_BYTES, LOOKS, NULL},
    {"chmod", change_mode, FILE_NOTHING, CHANGES, NULL},
    {"find_user", find_user, FILE_NUMBER, LOOKS, NULL},
    {"find_group", find_group, FILE_NUMBER, LOOKS, NULL},
    {"chown", change_owner, FILE_NOTHING, CHANGES, NULL},
    {"utime", set_times, FILE_NOTHING, CHANGES, NULL},
    {"listdir", list_directory, FILE_BYTES, LOOKS, NULL},
    {"glob", list_matches, FILE_BYTES, LOOKS, NULL},
};

const struct file_operation *file_operation_find(const char *name)
{
    for (size_t i = 0; i < length_of(operations); i++) {
        if (strcmp(operations[i].name, name) == 0)
            return &operations[i];
    }
    return NULL;
}
