/* Address space for stacks, and the heap. All sizes and addresses are in whole pages. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Memory that is taken only as it is touched, or NULL. munmap frees it. */
void *os_map_stacks(size_t size);

/* Gives the pages back to the system. They stay usable, and their contents are lost. */
void os_discard_pages(void *start, size_t size);

/* Makes any access fault, at no cost in mappings. Returns false where the system cannot. */
bool os_install_guard_region(void *start, size_t size);

/* Gives the free pages of malloc's heap back to the system, where malloc does not by itself. */
void os_trim_heap(void);
