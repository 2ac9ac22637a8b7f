/* Small compiler helpers that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CACHE_LINE = 64 };

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define length_of(array) (sizeof(array) / sizeof((array)[0]))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* Keeps a rare path out of its caller, whose frame and code then stay small. */
#define OUT_OF_LINE __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))
/* For the hottest entry points: all that they call, unless OUT_OF_LINE, is compiled into them. */
#define FLATTENED __attribute__((flatten))

/* Checks an invariant in builds with -DFIBER_ASSERTIONS. Elsewhere `condition` is not evaluated. */
#ifdef FIBER_ASSERTIONS
#include <assert.h>
#define ASSERT(condition) assert(condition)
#else
#define ASSERT(condition) (void)sizeof(!(condition))
#endif
