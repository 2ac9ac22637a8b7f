#include "io/open_file.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct open_file *open_file_new(int fd, bool is_foreign)
{
    struct open_file *file = malloc(sizeof(*file));
    if (file == NULL) {
        if (!is_foreign)
            close(fd);
        return NULL;
    }
    atomic_init(&file->references, 1);
    file->fd = fd;
    file->is_foreign = is_foreign;
    file->is_pipe = lseek(fd, 0, SEEK_CUR) < 0 && errno == ESPIPE;
    return file;
}

int open_file_release(struct open_file *file)
{
    if (file == NULL || atomic_fetch_sub(&file->references, 1) > 1)
        return 0;
    int failure = file->is_foreign || close(file->fd) == 0 ? 0 : errno;
    free(file);
    return failure;
}
