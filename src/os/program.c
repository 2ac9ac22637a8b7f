#include "os/program.h"

#include <errno.h>
#include <stdlib.h>

/* POSIX has no call for it. */
const char *os_program_name(void)
{
#ifdef __linux__
    return program_invocation_short_name;
#else
    return getprogname();
#endif
}

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

struct search {
    const char *library;
    char path[PATH_MAX];
};

static int copy_if_matching(struct dl_phdr_info *loaded, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    return strstr(loaded->dlpi_name, search->library) != NULL &&
           snprintf(search->path, sizeof(search->path), "%s", loaded->dlpi_name) > 0;
}

void *os_find_in_library(const char *library, const char *symbol)
{
    struct search search = {.library = library};
    if (!dl_iterate_phdr(copy_if_matching, &search))
        return NULL;
    void *handle = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    return handle != NULL ? dlsym(handle, symbol) : NULL;
}

static int read_count(struct dl_phdr_info *first, size_t size, void *count)
{
    (void)size;
    *(unsigned long *)count = (unsigned long)first->dlpi_adds;
    return 1;
}

unsigned long os_count_library_loads(void)
{
    unsigned long count = 0;
    dl_iterate_phdr(read_count, &count);
    return count;
}

#else

void *os_find_in_library(const char *library, const char *symbol)
{
    (void)library, (void)symbol;
    return NULL;
}

unsigned long os_count_library_loads(void)
{
    return 0;
}

#endif
