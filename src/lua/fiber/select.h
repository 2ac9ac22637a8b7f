/* fiber.select, for code that has read the cases itself. */
#pragma once

#include "lua/fiber/waitable.h"
#include "lua/vm/arguments.h"

struct select_case {
    const struct waitable *waitable;
    void *object;
    /* Where the object is on the stack. What the case sends is just above it. */
    int index;
};

extern const struct usage select_usage;

/* The first half of a brisk select, with three results, for cases that are read and that each need
 * only their object. Their table must be at index 1. */
int select_run_briskly(lua_State *L, struct runtime *runtime, struct select_case *options,
                       int count, nanos timeout);
