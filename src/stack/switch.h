/* A suspended C call stack, and the switch between two of them. */
#pragma once

#include "base/base.h"

#if !defined(FIBER_UCONTEXT) && !defined(__x86_64__) && !defined(__aarch64__)
#define FIBER_UCONTEXT
#endif
#ifdef FIBER_UCONTEXT
#include <ucontext.h>
#endif

#ifdef __has_feature
#define COMPILER_HAS(feature) __has_feature(feature)
#else
#define COMPILER_HAS(feature) 0
#endif
#if defined(__SANITIZE_THREAD__) || COMPILER_HAS(thread_sanitizer)
#define FIBER_TSAN
#endif

/* A zeroed context stands for the stack that the OS thread came with. */
struct context {
#ifdef FIBER_UCONTEXT
    ucontext_t registers;
#else
    void *stack_pointer;
#endif
    /* Must end in context_leave. */
    void (*entry)(struct context *);
    unsigned valgrind_id;
    /* For AddressSanitizer. */
    const void *bottom;
    size_t size;
    struct context *switched_from;
#ifdef FIBER_TSAN
    void *tsan_fiber;
#endif
};

/* Makes the first switch to `context` call `entry` on the stack from `top` down to `bottom`. */
void context_create(struct context *context, char *bottom, char *top,
                    void (*entry)(struct context *));

/* Any frames that are still on the stack are dropped, not unwound. */
void context_destroy(struct context *context);

/* Saves the caller in `from` and continues `to`. Returns when something switches back. */
void context_switch(struct context *from, struct context *to);

/* The last switch away from `from`. */
_Noreturn void context_leave(struct context *from, struct context *to);

/* Bytes that a suspended context occupies below `top`, or 0 where that is not known. */
size_t context_depth(const struct context *context, const char *top);
