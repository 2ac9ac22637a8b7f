/* The part of Tarantool's C API that drivers use, over fiber.h. See docs/tarantool.md.
 *
 * A driver needs no link flag, but `fiber` must be required before it is loaded. The calls that
 * take no `L` act on the Lua state that last used the C API on this OS thread, and never raise. */
#ifndef TARANTOOL_MODULE_H_INCLUDED
#define TARANTOOL_MODULE_H_INCLUDED

#include <errno.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "../fiber.h"

#ifdef __cplusplus
extern "C" {
#endif

#include <lauxlib.h>

#ifndef API_EXPORT
#define API_EXPORT extern __attribute__((visibility("default")))
#endif

/* These are parts of this file, and do not stand alone. */
#include "module/bridge.h"

#include "module/clocks.h"
#include "module/coio.h"
#include "module/conds.h"
#include "module/fibers.h"
#include "module/say.h"
#include "module/values.h"

#ifdef __cplusplus
}
#endif

#endif
