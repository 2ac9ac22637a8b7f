#include "stack/exceptions.h"

#include "os/program.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((weak, visibility("default"))) exception_state_getter __cxa_get_globals;

exception_state_getter *_Atomic exceptions_getter = __cxa_get_globals;

OUT_OF_LINE void exceptions_look_for_runtime(void)
{
    static const char *const runtimes[] = {"/libstdc++.so", "/libc++abi.so"};
    static atomic_ulong searched_at;
    if (exceptions_are_possible())
        return;
    unsigned long load_count = os_count_library_loads();
    if (load_count == searched_at)
        return;
    for (size_t i = 0; i < length_of(runtimes) && !exceptions_are_possible(); i++) {
        void *getter = os_find_in_library(runtimes[i], "__cxa_get_globals");
        if (getter != NULL)
            exceptions_getter = (exception_state_getter *)getter;
    }
    searched_at = load_count;
}
