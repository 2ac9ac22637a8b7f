#include "io/tail.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/files.h"

enum { PIECE = 64 * 1024, LONGEST_LOOK_BACK = 16 * 1024 * 1024 };

static int open_regular(struct tail *tail, const char *path, struct stat *status)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    if (fstat(fd, status) != 0 || !S_ISREG(status->st_mode)) {
        close(fd);
        return S_ISDIR(status->st_mode) ? EISDIR : ESPIPE;
    }
    struct open_file *file = open_file_new(fd, false);
    if (file == NULL)
        return ENOMEM;
    open_file_release(tail->file);
    tail->file = file;
    return 0;
}

static void restart(struct tail *tail)
{
    tail->offset = 0;
    tail->mark_size = 0;
    tail->has_restarted = true;
}

/* Reads the mark before `offset`. A file that has shrunk meanwhile is read from its start. */
static void move_to(struct tail *tail, off_t offset)
{
    size_t size = offset < TAIL_MARK ? (size_t)offset : TAIL_MARK;
    tail->offset = offset;
    tail->mark_size = size;
    if (pread(tail->file->fd, tail->mark, size, offset - (off_t)size) != (ssize_t)size)
        restart(tail);
}

int tail_open(struct tail *tail, const char *path, bool from_start)
{
    struct stat status = {0};
    int failure = open_regular(tail, path, &status);
    if (failure != 0 || from_start)
        return failure == ENOENT && path[0] != '\0' ? 0 : failure;
    for (off_t end = status.st_size; end > 0; end = tail->offset - (off_t)tail->mark_size) {
        move_to(tail, end);
        size_t kept = tail->mark_size;
        while (kept > 0 && tail->mark[kept - 1] != '\n')
            kept--;
        if (kept > 0 || status.st_size - end > LONGEST_LOOK_BACK) {
            move_to(tail, kept > 0 ? end - (off_t)(tail->mark_size - kept) : status.st_size);
            return 0;
        }
    }
    restart(tail);
    return 0;
}

/* The mark comes in the same call as the new bytes, so no truncation can fall between the two.
 * Returns 0, an errno, or ESTALE if the mark is not there. */
static int read_after_mark(struct tail *tail, ssize_t (*read_at)(int, void *, size_t, off_t))
{
    struct buffer *bytes = &tail->bytes;
    ASSERT(buffer_size(bytes) == 0);
    buffer_take(bytes, 0);
    if (!buffer_reserve(bytes, PIECE))
        return ENOMEM;
    size_t old = tail->mark_size;
    ssize_t count = read_at(tail->file->fd, bytes->memory, PIECE, tail->offset - (off_t)old);
    int failure = count < 0                                                            ? errno
                  : (size_t)count < old || memcmp(bytes->memory, tail->mark, old) != 0 ? ESTALE
                                                                                       : 0;
    if (failure == 0) {
        bytes->end = (size_t)count;
        tail->offset += count - (off_t)old;
        tail->mark_size = count < TAIL_MARK ? (size_t)count : TAIL_MARK;
        memcpy(tail->mark, bytes->memory + count - tail->mark_size, tail->mark_size);
    }
    buffer_take(bytes, failure == 0 ? old : 0);
    return failure;
}

bool tail_read_cached(struct tail *tail)
{
    return tail->file != NULL && read_after_mark(tail, os_read_cached) == 0 &&
           buffer_size(&tail->bytes) > 0;
}

static int read_on(struct tail *tail)
{
    int failure = tail->file != NULL ? read_after_mark(tail, pread) : 0;
    if (failure != ESTALE)
        return failure;
    restart(tail);
    return read_after_mark(tail, pread);
}

static bool is_current(const struct tail *tail, const struct stat *named)
{
    struct stat own;
    return tail->file != NULL && fstat(tail->file->fd, &own) == 0 && own.st_dev == named->st_dev &&
           own.st_ino == named->st_ino;
}

int tail_read(struct tail *tail, const char *path)
{
    struct stat named;
    tail->is_elsewhere = lstat(path, &named) != 0 || !is_current(tail, &named);
    /* A writer goes on in the renamed file until it opens the new one. So that is left only once
     * the new one has bytes, and is read to its end after those were seen. */
    bool has_successor = tail->is_elsewhere && stat(path, &named) == 0 && S_ISREG(named.st_mode) &&
                         named.st_size > 0 && !is_current(tail, &named);
    int failure = read_on(tail);
    /* A successor that cannot be opened yet is tried again, as its mode may be about to change. */
    if (failure != 0 || buffer_size(&tail->bytes) > 0 || !has_successor ||
        open_regular(tail, path, &named) != 0)
        return failure;
    restart(tail);
    return read_on(tail);
}

void tail_close(struct tail *tail)
{
    open_file_release(tail->file);
    free(tail->bytes.memory);
}
