/* C++ keeps the exceptions that are being thrown or handled in a list for each OS thread, and takes
 * them to nest. Those of different stacks do not, so each stack has to have a list of its own.
 * The C++ runtime is used if the process has one, and is never linked or loaded for this. */
#pragma once

#include <stdatomic.h>

#include "base/base.h"

/* __cxa_eh_globals, of the Itanium C++ ABI. */
struct exception_state {
    void *caught;
    unsigned uncaught_count;
#if defined(__arm__) && defined(__ARM_EABI__)
    void *propagating;
#endif
};

typedef struct exception_state *exception_state_getter(void);

/* Gives the calling thread's state. NULL until a C++ runtime has been found. */
extern exception_state_getter *_Atomic exceptions_getter __attribute__((visibility("hidden")));

static inline bool exceptions_are_possible(void)
{
    return atomic_load_explicit(&exceptions_getter, memory_order_relaxed) != NULL;
}

/* A Lua module may bring the runtime at any time, and nothing tells of that. Looking takes a lock,
 * so it is done only where C++ frames are likely to be left on a stack. */
void exceptions_look_for_runtime(void);
