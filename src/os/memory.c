#include "os/memory.h"

#include <sys/mman.h>

static void *map(void *start, size_t size, int flags)
{
    void *memory = mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | flags, -1, 0);
    return memory != MAP_FAILED ? memory : NULL;
}

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <errno.h>
#include <stdatomic.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* Linux 6.13 */
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

void *os_map_stacks(size_t size)
{
    void *memory = map(NULL, size, MAP_NORESERVE | MAP_STACK);
    if (memory != NULL)
        madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

void os_discard_pages(void *start, size_t size)
{
    madvise(start, size, MADV_DONTNEED);
}

/* qemu-user claims to install a region and does not, so the first one is put to the test. */
bool os_install_guard_region(void *start, size_t size)
{
    enum { UNTESTED, REAL, PRETENDED };
    static atomic_int regions = UNTESTED;
    if (regions == PRETENDED || madvise(start, size, MADV_GUARD_INSTALL) != 0)
        return false;
    if (regions == UNTESTED) {
        bool faults = madvise(start, size, MADV_POPULATE_READ) != 0 && errno == EFAULT;
        regions = faults ? REAL : PRETENDED;
    }
    return regions == REAL;
}

#else

void *os_map_stacks(size_t size)
{
    return map(NULL, size, 0);
}

void os_discard_pages(void *start, size_t size)
{
    /* posix_madvise may keep the pages. */
    map(start, size, MAP_FIXED);
}

bool os_install_guard_region(void *start, size_t size)
{
    (void)start, (void)size;
    return false;
}

#endif

#if defined(__GLIBC__) && !defined(FIBER_POSIX)
#include <malloc.h>

void os_trim_heap(void)
{
    malloc_trim(0);
}
#else
void os_trim_heap(void)
{
}
#endif
