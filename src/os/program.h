/* What the running program is called, and is made of. */
#pragma once

#include <stdbool.h>

/* Without its directory. */
const char *os_program_name(void);

/* A symbol of a loaded library whose path contains `library`, even one that was loaded privately.
 * That library then stays loaded. NULL if there is none, or the system cannot tell. */
void *os_find_in_library(const char *library, const char *symbol);

/* Grows whenever a library is loaded. Constant where the system cannot tell. */
unsigned long os_count_library_loads(void);
