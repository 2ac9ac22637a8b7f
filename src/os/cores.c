#include "os/cores.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if defined(__linux__) && !defined(FIBER_POSIX)

/* A container's quota, rounded up to whole cores; or 0. The file says "QUOTA PERIOD" or "max ...".
 */
static long count_by_quota(void)
{
    char text[64] = "";
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (file == NULL)
        return 0;
    (void)!fgets(text, sizeof(text), file);
    (void)fclose(file);
    char *rest;
    long quota = strtol(text, &rest, 10);
    long period = strtol(rest, NULL, 10);
    return period > 0 ? (quota + period - 1) / period : 0;
}

long cores_count(void)
{
    cpu_set_t allowed;
    long count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    long quota = count_by_quota();
    return quota > 0 && quota < count ? quota : count;
}

#else

long cores_count(void)
{
    return sysconf(_SC_NPROCESSORS_ONLN);
}

#endif
