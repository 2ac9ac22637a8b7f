/* The log: as Lua's `log` module, and cut at 4 KiB. */
#pragma once

enum say_level { S_FATAL, S_SYSERROR, S_ERROR, S_CRIT, S_WARN, S_INFO, S_VERBOSE, S_DEBUG };

__attribute__((format(printf, 3, 4))) static inline void say(int level, const char *cause,
                                                             const char *format, ...)
{
    char line[4096] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (cause != NULL)
        (void)snprintf(line + strlen(line), sizeof(line) - strlen(line), ": %s", cause);
    struct tarantool_call call = tarantool_begin("say", level, 0);
    call.text = line;
    call.text_size = strlen(line);
    /* The thread of a coio_call has no Lua state. */
    if (!tarantool_run(&call) && level <= S_INFO)
        (void)fprintf(stderr, "%s\n", line);
}

#define say_syserror(...) say(S_SYSERROR, strerror(errno), __VA_ARGS__)
#define say_error(...) say(S_ERROR, NULL, __VA_ARGS__)
#define say_crit(...) say(S_CRIT, NULL, __VA_ARGS__)
#define say_warn(...) say(S_WARN, NULL, __VA_ARGS__)
#define say_info(...) say(S_INFO, NULL, __VA_ARGS__)
#define say_verbose(...) say(S_VERBOSE, NULL, __VA_ARGS__)
#define say_debug(...) say(S_DEBUG, NULL, __VA_ARGS__)
