/* Clocks. The fiber_ ones are cached, and in microseconds; the others in nanoseconds. */
#pragma once

static inline int64_t tarantool_read_clock(const char *name)
{
    struct tarantool_call call = tarantool_begin("clock", 0, 0);
    call.text = name;
    call.text_size = strlen(name);
    tarantool_run(&call);
    return (int64_t)call.result * 1000000000 + (int64_t)call.second_result;
}

#define TARANTOOL_CLOCK(function, name, nanoseconds_per_tick) \
    static inline double function(void) \
    { \
        return (double)tarantool_read_clock(name) / 1e9; \
    } \
    static inline int64_t function##64(void) \
    { \
        return tarantool_read_clock(name) / (nanoseconds_per_tick); \
    }

TARANTOOL_CLOCK(fiber_time, "time", 1000)
TARANTOOL_CLOCK(fiber_clock, "clock", 1000)
TARANTOOL_CLOCK(clock_realtime, "realtime", 1)
TARANTOOL_CLOCK(clock_monotonic, "monotonic", 1)
TARANTOOL_CLOCK(clock_process, "proc", 1)
TARANTOOL_CLOCK(clock_thread, "thread", 1)
