#include "lua/diagnose/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
static int measure_character(const unsigned char *text)
{
    int length = text[0] < 0xC2 ? 0 : text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    uint32_t code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool is_overlong = code < (length == 4 ? 0x10000U : length == 3 ? 0x800U : 0x80U);
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return is_overlong || is_surrogate || code > 0x10FFFF || text[0] > 0xF4 ? 0 : length;
}

static void write_text(FILE *file, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0';) {
        bool is_plain = *at >= ' ' && *at < 0x7F && *at != '"' && *at != '\\';
        size_t length = is_plain ? 1 : (size_t)measure_character(at);
        if (length == 0)
            fprintf(file, "\\u%04x", *at++);
        for (; length > 0; length--)
            fputc(*at++, file);
    }
}

/* In microseconds. Not by %f, whose point is the locale's. */
static void write_time(FILE *file, const char *key, nanos time)
{
    fprintf(file, ",\"%s\":%" PRId64 ".%03d", key, time / 1000, (int)(time % 1000));
}

/* Leaves the event open. */
static void begin_event(const struct trace *trace, const char *phase, uint64_t id, const char *name,
                        nanos time)
{
    fprintf(trace->file, ",\n{\"ph\":\"%s\",\"pid\":1,\"tid\":%" PRIu64 ",\"name\":\"", phase, id);
    write_text(trace->file, name);
    fputc('"', trace->file);
    write_time(trace->file, "ts", time - trace->started_at);
}

static const char *name_of(const struct fiber *fiber)
{
    return fiber->name != NULL ? fiber->name : "lua";
}

static void name_track(const struct trace *trace, uint64_t id, const struct fiber *fiber)
{
    begin_event(trace, "M", id, "thread_name", trace->started_at);
    fputs(",\"args\":{\"name\":\"", trace->file);
    write_text(trace->file, name_of(fiber));
    fputs("\"}}", trace->file);
}

static void begin_wait(const struct trace *trace, uint64_t id, const char *wait, nanos time)
{
    begin_event(trace, "B", id, wait != NULL ? wait : "ready", time);
    fputs(",\"cat\":\"wait\"}", trace->file);
}

static void end_wait(const struct trace *trace, uint64_t id, nanos time)
{
    begin_event(trace, "E", id, "", time);
    fputs(",\"cat\":\"wait\"}", trace->file);
}

static void end_turn(struct trace *trace, const struct fiber *fiber)
{
    if (trace->turn_ended_at != 0)
        return;
    trace->turn_ended_at = clock_now();
    trace->wait = wait_name(&fiber->wait);
    begin_event(trace, "X", trace->id, name_of(fiber), trace->turn_started_at);
    write_time(trace->file, "dur", trace->turn_ended_at - trace->turn_started_at);
    fputs(",\"cat\":\"run\"", trace->file);
    if (trace->wait != NULL) {
        fputs(",\"args\":{\"waits_for\":\"", trace->file);
        write_text(trace->file, trace->wait);
        fputs("\"}", trace->file);
    }
    fputc('}', trace->file);
    if (fiber->id == 0)
        name_track(trace, trace->id, fiber);
}

static void begin_turn(struct trace *trace, const struct fiber *fiber)
{
    trace->id = fiber->id;
    trace->turn_started_at = clock_now();
    trace->turn_ended_at = 0;
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    struct trace *trace = container_of(observer, struct trace, observer);
    end_turn(trace, from);
    if (from->id != 0)
        begin_wait(trace, from->id, trace->wait, trace->turn_ended_at);
    if (to->switches > 0)
        end_wait(trace, to->id, clock_now());
    begin_turn(trace, to);
}

static void on_event(struct observer *observer, enum observed_event event)
{
    struct trace *trace = container_of(observer, struct trace, observer);
    const struct fiber *current = trace->scheduler->current;
    if (event == OBSERVED_POLL)
        end_turn(trace, current);
    /* It has polled without waiting, as fiber.step does. */
    else if (event == OBSERVED_POLL_END && trace->wait == NULL && current->id != 0)
        begin_turn(trace, current);
}

void trace_create(struct trace *trace, struct scheduler *scheduler)
{
    *trace = (struct trace){
        .scheduler = scheduler,
        .observer = {.on_switch = on_switch, .on_event = on_event},
    };
    scheduler_add_observer(scheduler, &trace->observer);
}

/* Each fiber that has had a turn, and is not having one, has a wait open. */
static bool has_open_wait(const struct fiber *fiber)
{
    return fiber != fiber->scheduler->current && fiber->switches > 0;
}

int trace_begin(struct trace *trace, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno;
    trace->file = fdopen(fd, "w");
    if (trace->file == NULL) {
        close(fd);
        return ENOMEM;
    }
    trace->started_at = clock_now();
    fputs(
        "{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"tid\":0,\"name\":\"process_name\",\"ts\":0,"
        "\"args\":{\"name\":\"fibers\"}}",
        trace->file);
    list_each (link, &trace->scheduler->fibers) {
        const struct fiber *fiber = fiber_in_scheduler(link);
        if (has_open_wait(fiber))
            begin_wait(trace, fiber->id, wait_name(&fiber->wait), trace->started_at);
    }
    begin_turn(trace, trace->scheduler->current);
    scheduler_set_observing(trace->scheduler, &trace->observer, true);
    return 0;
}

int trace_end(struct trace *trace)
{
    if (trace->file == NULL)
        return 0;
    scheduler_set_observing(trace->scheduler, &trace->observer, false);
    end_turn(trace, trace->scheduler->current);
    list_each (link, &trace->scheduler->fibers) {
        const struct fiber *fiber = fiber_in_scheduler(link);
        name_track(trace, fiber->id, fiber);
        if (has_open_wait(fiber))
            end_wait(trace, fiber->id, trace->turn_ended_at);
    }
    fputs("\n]}\n", trace->file);
    int failure = fflush(trace->file) != 0 ? errno : ferror(trace->file) ? EIO : 0;
    fclose(trace->file);
    trace->file = NULL;
    return failure;
}
