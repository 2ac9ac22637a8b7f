#include "io/backlog.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/blocking.h"
#include "io/buffer.h"

#define GATHERING_TIME (2 * MILLISECOND)

enum { WORTH_A_CALL = 64 * 1024, FULL = 256 * 1024, LARGEST_PIECE = 1024 * 1024 };

struct backlog {
    int fd;
    dev_t device;
    ino_t inode;
    const char *name;
    struct loop *loop;
    struct inbox *inbox;
    struct letter letter;
    void (*wake)(void *);
    void *context;

    /* Under the lock of `all`. */
    struct list in_all;
    int references;

    /* The rest is under this lock. */
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    /* The older bytes are `leaving`. While `is_writing`, that is the writing thread's alone. */
    struct buffer leaving;
    struct buffer filling;
    bool is_writing;
    /* A blocking call is queued or running, and will write all that is added meanwhile. */
    bool has_call;
    /* When that call stops waiting for more bytes, by the wall clock; 0 for at once. */
    nanos due_at;
    bool must_wake;
    /* Some of the bytes are taken by their writer to be in the file. */
    bool has_gathered;
    int failure;
    bool is_failure_known;
};

struct backlog_call {
    struct blocking_call call;
    struct backlog *backlog;
};

/* Its lock is never held while a disk works. */
static struct {
    pthread_mutex_t lock;
    struct list backlogs;
    /* Those with `has_gathered`. */
    atomic_int gathering_count;
    pid_t process;
} all = {.lock = PTHREAD_MUTEX_INITIALIZER, .backlogs = {&all.backlogs, &all.backlogs}};

/* With the lock of `all`. */
static void drop_reference(struct backlog *backlog)
{
    if (--backlog->references > 0)
        return;
    list_remove(&backlog->in_all);
    pthread_mutex_destroy(&backlog->lock);
    pthread_cond_destroy(&backlog->has_changed);
    free(backlog);
}

static void release(struct backlog *backlog)
{
    pthread_mutex_lock(&all.lock);
    drop_reference(backlog);
    pthread_mutex_unlock(&all.lock);
}

/* The caller of these has the backlog's lock, unless they take it. */
static bool is_empty(const struct backlog *backlog)
{
    return !backlog->is_writing &&
           buffer_size(&backlog->leaving) + buffer_size(&backlog->filling) == 0;
}

static void set_gathered(struct backlog *backlog, bool has_gathered)
{
    if (backlog->has_gathered != has_gathered)
        atomic_fetch_add(&all.gathering_count, has_gathered ? 1 : -1);
    backlog->has_gathered = has_gathered;
}

static int write_buffer(int fd, struct buffer *buffer)
{
    while (buffer_size(buffer) > 0) {
        ssize_t count = write(fd, buffer_bytes(buffer), buffer_size(buffer));
        if (count < 0 && errno != EINTR)
            return errno;
        buffer_take(buffer, count > 0 ? (size_t)count : 0);
    }
    return 0;
}

/* Writes the oldest bytes once no other thread is writing, and drops the lock meanwhile. */
static void write_some(struct backlog *backlog)
{
    while (backlog->is_writing)
        pthread_cond_wait(&backlog->has_changed, &backlog->lock);
    if (backlog->failure != 0 || is_empty(backlog))
        return;
    if (buffer_size(&backlog->leaving) == 0) {
        backlog->leaving = backlog->filling;
        backlog->filling = (struct buffer){0};
    }
    backlog->is_writing = true;
    pthread_mutex_unlock(&backlog->lock);
    int failure = write_buffer(backlog->fd, &backlog->leaving);
    pthread_mutex_lock(&backlog->lock);
    backlog->is_writing = false;
    backlog->failure = failure;
    if (is_empty(backlog))
        set_gathered(backlog, false);
    pthread_cond_broadcast(&backlog->has_changed);
    if (backlog->must_wake)
        inbox_post(backlog->inbox, &backlog->letter);
    backlog->must_wake = false;
}

/* Once for each buffer, so that an owner who goes on adding cannot keep another thread here. */
static void write_in_place(struct backlog *backlog)
{
    write_some(backlog);
    write_some(backlog);
}

static void gather(struct backlog *backlog)
{
    struct timespec limit = {backlog->due_at / SECOND, backlog->due_at % SECOND};
    while (backlog->due_at != 0 &&
           pthread_cond_timedwait(&backlog->has_changed, &backlog->lock, &limit) == 0)
        continue;
    /* For the bytes that come during this write. */
    backlog->due_at = clock_read(CLOCK_REALTIME) + GATHERING_TIME;
}

static void hasten(struct backlog *backlog)
{
    if (backlog->due_at != 0)
        pthread_cond_broadcast(&backlog->has_changed);
    backlog->due_at = 0;
}

static void run(struct blocking_call *call)
{
    struct backlog *backlog = container_of(call, struct backlog_call, call)->backlog;
    pthread_mutex_lock(&backlog->lock);
    while (backlog->failure == 0 && !is_empty(backlog)) {
        gather(backlog);
        write_some(backlog);
    }
    backlog->has_call = false;
    pthread_mutex_unlock(&backlog->lock);
    release(backlog);
}

static void destroy_call(struct completion *completion)
{
    free(container_of(completion, struct backlog_call, call.completion));
}

/* Returns false if no thread is to be had. */
static bool ensure_call(struct backlog *backlog)
{
    struct backlog_call *call = backlog->has_call ? NULL : malloc(sizeof(*call));
    if (call == NULL)
        return backlog->has_call;
    *call = (struct backlog_call){{.completion.destroy = destroy_call, .run = run}, backlog};
    if (blocking_call_start(&call->call, backlog->loop) != 0)
        return false;
    /* Nobody waits for it, and it cannot end before we drop the lock. */
    completion_release(&call->call.completion);
    pthread_mutex_lock(&all.lock);
    backlog->references++;
    pthread_mutex_unlock(&all.lock);
    backlog->due_at = clock_read(CLOCK_REALTIME) + GATHERING_TIME;
    return backlog->has_call = true;
}

/* Returns a failure that is news. One that is known is forgotten, for the writing to go on. */
static int take_failure(struct backlog *backlog)
{
    if (likely(backlog->failure == 0))
        return 0;
    backlog->is_failure_known = !backlog->is_failure_known;
    if (!backlog->is_failure_known)
        backlog->failure = 0;
    return -backlog->failure;
}

/* Gets the writing on. Returns -EAGAIN, or what has come of it in place. */
static int push(struct backlog *backlog, enum backlog_manner manner)
{
    if (manner == BACKLOG_IN_PLACE || !ensure_call(backlog)) {
        write_in_place(backlog);
        return take_failure(backlog);
    }
    hasten(backlog);
    backlog->must_wake = true;
    return -EAGAIN;
}

static ssize_t add(struct backlog *backlog, const char *bytes, size_t size,
                   enum backlog_manner manner)
{
    struct buffer *filling = &backlog->filling;
    int result = take_failure(backlog);
    if (unlikely(result == 0 && buffer_size(filling) >= FULL))
        result = push(backlog, manner);
    if (unlikely(result != 0))
        return result;
    size = size < LARGEST_PIECE ? size : LARGEST_PIECE;
    if (unlikely(!buffer_reserve(filling, size)))
        return -ENOMEM;
    memcpy(filling->memory + filling->end, bytes, size);
    filling->end += size;
    if (manner != BACKLOG_GATHER)
        return (ssize_t)size;
    set_gathered(backlog, true);
    if (unlikely(!ensure_call(backlog)))
        write_in_place(backlog);
    else if (buffer_size(filling) >= WORTH_A_CALL)
        hasten(backlog);
    return (ssize_t)size;
}

ssize_t backlog_add(struct backlog *backlog, const char *bytes, size_t size,
                    enum backlog_manner manner)
{
    pthread_mutex_lock(&backlog->lock);
    ssize_t result = add(backlog, bytes, size, manner);
    pthread_mutex_unlock(&backlog->lock);
    return result;
}

int backlog_flush(struct backlog *backlog, enum backlog_manner manner)
{
    pthread_mutex_lock(&backlog->lock);
    int result = take_failure(backlog);
    if (result == 0 && !is_empty(backlog))
        result = push(backlog, manner);
    pthread_mutex_unlock(&backlog->lock);
    return result;
}

static size_t shorten(struct buffer *buffer, size_t size)
{
    size = size < buffer_size(buffer) ? size : buffer_size(buffer);
    buffer->end -= size;
    buffer_take(buffer, 0);
    return size;
}

size_t backlog_take_back(struct backlog *backlog, size_t size)
{
    pthread_mutex_lock(&backlog->lock);
    size_t count = 0;
    if (backlog->failure != 0) {
        count = shorten(&backlog->filling, size);
        count += shorten(&backlog->leaving, size - count);
    }
    pthread_mutex_unlock(&backlog->lock);
    return count;
}

bool backlog_is_empty(struct backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    bool result = is_empty(backlog);
    pthread_mutex_unlock(&backlog->lock);
    return result;
}

static void write_the_last(struct backlog *backlog)
{
    write_in_place(backlog);
    if (backlog->failure == 0 || backlog->is_failure_known)
        return;
    backlog->is_failure_known = true;
    dprintf(STDERR_FILENO, "fiber: %zu bytes were not written to %s: %s\n",
            buffer_size(&backlog->leaving) + buffer_size(&backlog->filling), backlog->name,
            strerror(backlog->failure));
}

void backlog_close(struct backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    backlog->must_wake = false;
    write_the_last(backlog);
    ASSERT(!backlog->is_writing);
    shorten(&backlog->filling, SIZE_MAX);
    shorten(&backlog->leaving, SIZE_MAX);
    set_gathered(backlog, false);
    hasten(backlog);
    pthread_mutex_unlock(&backlog->lock);
    inbox_recall(backlog->inbox, &backlog->letter);
    inbox_release(backlog->inbox);
    release(backlog);
}

/* For each backlog, or only those of `file`. */
static void visit(void (*act)(struct backlog *), const struct stat *file)
{
    pthread_mutex_lock(&all.lock);
    for (struct list *link = all.backlogs.next; link != &all.backlogs;) {
        struct backlog *backlog = container_of(link, struct backlog, in_all);
        backlog->references++;
        if (file == NULL || (file->st_dev == backlog->device && file->st_ino == backlog->inode)) {
            pthread_mutex_unlock(&all.lock);
            pthread_mutex_lock(&backlog->lock);
            act(backlog);
            pthread_mutex_unlock(&backlog->lock);
            pthread_mutex_lock(&all.lock);
        }
        link = link->next;
        drop_reference(backlog);
    }
    pthread_mutex_unlock(&all.lock);
}

static void write_gathered(struct backlog *backlog)
{
    if (backlog->has_gathered)
        write_in_place(backlog);
}

void backlog_settle(const char *path)
{
    struct stat file;
    if (atomic_load(&all.gathering_count) > 0 && (path == NULL || stat(path, &file) == 0))
        visit(write_gathered, path != NULL ? &file : NULL);
}

static void before_exit(void)
{
    /* The child of a fork has copies of the bytes, and of locks that nobody will release. */
    if (getpid() == all.process)
        visit(write_the_last, NULL);
}

static void set_up(void)
{
    all.process = getpid();
    (void)atexit(before_exit);
}

static void deliver(struct letter *letter)
{
    struct backlog *backlog = container_of(letter, struct backlog, letter);
    backlog->wake(backlog->context);
}

struct backlog *backlog_new(struct loop *loop, int fd, const char *name, void (*wake)(void *),
                            void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    struct stat file;
    struct inbox *inbox = fstat(fd, &file) == 0 ? inbox_acquire(loop) : NULL;
    size_t name_size = strlen(name) + 1;
    struct backlog *backlog = inbox != NULL ? malloc(sizeof(*backlog) + name_size) : NULL;
    if (backlog == NULL) {
        if (inbox != NULL)
            inbox_release(inbox);
        return NULL;
    }
    *backlog = (struct backlog){
        .fd = fd,
        .device = file.st_dev,
        .inode = file.st_ino,
        .name = memcpy(backlog + 1, name, name_size),
        .loop = loop,
        .inbox = inbox,
        .letter.deliver = deliver,
        .wake = wake,
        .context = context,
        .references = 1,
    };
    pthread_mutex_init(&backlog->lock, NULL);
    pthread_cond_init(&backlog->has_changed, NULL);
    pthread_mutex_lock(&all.lock);
    list_append(&all.backlogs, &backlog->in_all);
    pthread_mutex_unlock(&all.lock);
    return backlog;
}
