#include "io/follow.h"

#include <stdlib.h>
#include <string.h>

#include "io/blocking.h"
#include "io/tail.h"

/* ev_stat misses some changes: those of a file that is not the path's own, and on some file systems
 * all but what its timer finds, which wakes no host. So a reader also looks now and then. */
#define LOOK_INTERVAL SECOND
#define LOOK_INTERVAL_ELSEWHERE (100 * MILLISECOND)

/* An unfinished line that is longer is passed on, and meets the limit of its reader. */
enum { LONGEST_HELD = 16 * 1024 * 1024 };

struct follower;

/* tail_read, as a blocking call. It has the follower's tail until it is done. */
struct look {
    struct blocking_call call;
    struct follower *follower;
    struct tail tail;
    int failure;
    char path[];
};

struct follower {
    struct transport transport;
    /* Its `loop` is NULL once the loop, with its watchers and timers, is gone. */
    const struct fd_watch *watch;
    ev_stat changes;
    struct timer next_look;
    struct tail tail;
    struct look *look;
    /* The file may have changed since the last look began. */
    bool is_stale;
    nanos looked_at;
    int failure;
    /* Its first `ready` bytes are whole lines. */
    struct buffer held;
    size_t ready;
    char path[];
};

static struct timers *timers_of(const struct follower *follower)
{
    return &container_of(follower->watch->loop, struct scheduler, loop)->timers;
}

static void note_change(struct follower *follower)
{
    follower->is_stale = true;
    follower->transport.wake(&follower->transport);
}

static void on_change(struct ev_loop *ev, ev_stat *changes, int events)
{
    (void)ev, (void)events;
    note_change(container_of(changes, struct follower, changes));
}

static void on_time(struct timer *timer)
{
    note_change(container_of(timer, struct follower, next_look));
}

/* Moves the tail's bytes to `held`. The last line of a file that is left gets its newline. */
static int hold_bytes(struct follower *follower)
{
    struct buffer *held = &follower->held;
    struct tail *tail = &follower->tail;
    size_t size = buffer_size(&tail->bytes);
    if (!buffer_reserve(held, size + 1))
        return ENOMEM;
    if (tail->has_restarted && buffer_size(held) > 0) {
        held->memory[held->end++] = '\n';
        follower->ready = buffer_size(held);
    }
    tail->has_restarted = false;
    memcpy(held->memory + held->end, buffer_bytes(&tail->bytes), size);
    size_t whole = size;
    while (whole > 0 && held->memory[held->end + whole - 1] != '\n')
        whole--;
    if (whole > 0 || buffer_size(held) + size > LONGEST_HELD)
        follower->ready = buffer_size(held) + (whole > 0 ? whole : size);
    held->end += size;
    buffer_take(held, 0);
    buffer_take(&tail->bytes, size);
    /* There may be more, or a successor, and no further event would tell. */
    follower->is_stale |= size > 0;
    return 0;
}

static void run_look(struct blocking_call *call)
{
    struct look *look = container_of(call, struct look, call);
    look->failure = tail_read(&look->tail, look->path);
}

static void destroy_look(struct completion *completion)
{
    struct look *look = container_of(completion, struct look, call.completion);
    tail_close(&look->tail);
    free(look);
}

static void on_looked(struct completion *completion)
{
    struct transport *transport =
        &container_of(completion, struct look, call.completion)->follower->transport;
    transport->wake(transport);
}

static void begin_look(struct follower *follower)
{
    follower->is_stale = false;
    follower->looked_at = timers_now(timers_of(follower));
    size_t path_size = strlen(follower->path) + 1;
    struct look *look = malloc(sizeof(*look) + path_size);
    if (look != NULL) {
        *look = (struct look){
            .call = {.completion = {.destroy = destroy_look, .on_done = on_looked},
                     .run = run_look},
            .follower = follower,
            .tail = follower->tail,
        };
        memcpy(look->path, follower->path, path_size);
        if (look->tail.file != NULL)
            open_file_retain(look->tail.file);
    }
    if (look != NULL && blocking_call_start(&look->call, follower->watch->loop) == 0)
        follower->look = look;
    else
        follower->failure = tail_read(&follower->tail, follower->path);
}

static void end_look(struct follower *follower)
{
    struct look *look = follower->look;
    tail_close(&follower->tail);
    follower->tail = look->tail;
    follower->failure = look->failure;
    look->tail = (struct tail){0};
    blocking_call_release(&look->call);
    follower->look = NULL;
    /* Other waiters may not have heard of it yet, and now never would. */
    follower->transport.wake(&follower->transport);
}

/* Returns 0 if there may be new bytes in the tail, or else minus an errno. */
static int advance(struct follower *follower)
{
    if (follower->look != NULL) {
        if (!completion_is_done(&follower->look->call.completion))
            return -EAGAIN;
        end_look(follower);
        return 0;
    }
    if (follower->failure != 0) {
        int failure = follower->failure;
        follower->failure = 0;
        follower->is_stale = true;
        return -failure;
    }
    if (tail_read_cached(&follower->tail))
        return 0;
    struct timers *timers = timers_of(follower);
    nanos interval = follower->tail.is_elsewhere ? LOOK_INTERVAL_ELSEWHERE : LOOK_INTERVAL;
    nanos left = follower->looked_at + interval - timers_now(timers);
    timer_stop(timers, &follower->next_look);
    if (follower->is_stale || left <= 0) {
        begin_look(follower);
        return 0;
    }
    if (!follower->transport.is_impatient)
        timer_start(timers, &follower->next_look, left);
    return -EAGAIN;
}

static ssize_t read_lines(struct transport *transport, char *bytes, size_t size)
{
    struct follower *follower = container_of(transport, struct follower, transport);
    while (follower->ready == 0) {
        bool has_news = buffer_size(&follower->tail.bytes) > 0 || follower->tail.has_restarted;
        int result = has_news ? -hold_bytes(follower) : advance(follower);
        if (result != 0)
            return result;
    }
    size = size < follower->ready ? size : follower->ready;
    memcpy(bytes, buffer_bytes(&follower->held), size);
    buffer_take(&follower->held, size);
    follower->ready -= size;
    return (ssize_t)size;
}

static void close_follower(struct transport *transport)
{
    struct follower *follower = container_of(transport, struct follower, transport);
    if (follower->watch->loop != NULL) {
        ev_stat_stop(follower->watch->loop->ev, &follower->changes);
        timer_stop(timers_of(follower), &follower->next_look);
    }
    if (follower->look != NULL)
        blocking_call_release(&follower->look->call);
    tail_close(&follower->tail);
    free(follower->held.memory);
    free(follower);
}

int follow_add(struct stream *stream, const char *path, bool from_start)
{
    static const struct transport_methods methods = {.read = read_lines, .close = close_follower};
    size_t path_size = strlen(path) + 1;
    struct follower *follower = malloc(sizeof(*follower) + path_size);
    if (follower == NULL)
        return ENOMEM;
    *follower = (struct follower){
        .transport = {.methods = &methods, .has_input = true},
        .watch = &stream->descriptor.watch,
        .next_look.fire = on_time,
        .is_stale = true,
    };
    memcpy(follower->path, path, path_size);
    stream_add_layer(stream, &follower->transport);
    struct loop *loop = follower->watch->loop;
    ev_stat_init(&follower->changes, on_change, follower->path, 0);
    ev_stat_start(loop->ev, &follower->changes);
    loop_alert_host(loop);
    return tail_open(&follower->tail, path, from_start);
}
