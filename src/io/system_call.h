/* One call of the system that may block, on a file, a path or a name. It owns all that it uses and
 * all that it makes, so its caller may leave while the blocking pool runs it. */
#pragma once

#include <netdb.h>
#include <sys/stat.h>

#include "io/blocking.h"
#include "io/buffer.h"

/* A descriptor that is counted, because a call may outlast its caller, and must never meet a number
 * that has been closed and given to another file. */
struct open_file {
    atomic_int references;
    int fd;
    /* If so, the last reference leaves `fd` open. */
    bool is_foreign;
};

/* Returns NULL if there is no memory. */
struct open_file *open_file_new(int fd, bool is_foreign);

/* From any thread. Takes NULL too. Returns 0, or the errno of closing. */
int open_file_release(struct open_file *file);

struct system_call;

struct system_operation {
    const char *name;
    /* May block. Returns a number, or -1 with errno set. */
    off_t (*run)(struct system_call *);
    /* Which field of the call has the result. */
    enum {
        GIVES_TRUE,
        GIVES_NUMBER,
        GIVES_BYTES,
        GIVES_STATUS,
        GIVES_FILE,
        GIVES_ADDRESSES
    } result;
    /* One that CHANGES leaves a trace, so a caller who is cancelled must still learn its outcome.
     * CLOSES gives the caller's file up. The last two may never end, and have lanes of their own.
     */
    enum { LOOKS, CHANGES, CLOSES, RESOLVES, AWAITS_PEER } kind;
};

struct system_arguments {
    struct open_file *file;
    /* Each is NULL, or is followed by a NUL. */
    const char *texts[2];
    size_t sizes[2];
    double numbers[4];
};

struct system_call {
    struct blocking_call call;
    const struct system_operation *operation;
    struct system_arguments given;
    /* For the completion's `on_done`. */
    void *owner;
    bool is_started;

    int failure;
    off_t number;
    struct buffer bytes;
    struct stat status;
    struct open_file *opened;
    /* NULL if the resolver has refused, whose code is then `number`. */
    struct addrinfo *addresses;
};

/* The operation of that name, or NULL. system_operations.c lists them. */
const struct system_operation *system_operation_find(const char *name);

/* Retains the file and copies the texts. Returns NULL if there is no memory. */
struct system_call *system_call_new(const struct system_operation *operation,
                                    const struct system_arguments *given);

/* Hands it to the blocking pool. Returns 0, or an errno having freed it. */
int system_call_start(struct system_call *call, struct loop *loop);

/* Whether or not it has been started. Takes NULL too. */
void system_call_release(struct system_call *call);
