#pragma once

#include <time.h>

/* It counts as CLOCK_MONOTONIC does, and may be cheaper to read and up to a kernel tick behind. */
#if defined(__linux__) && !defined(FIBER_POSIX)
#define OS_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
#else
#define OS_COARSE_CLOCK CLOCK_MONOTONIC
#endif
