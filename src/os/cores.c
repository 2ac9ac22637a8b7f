#include "os/cores.h"

#include <sched.h>
#include <unistd.h>

long cores_count(void)
{
#if defined(__linux__) && !defined(FIBER_POSIX)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}
