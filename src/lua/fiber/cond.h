/* A condition variable is a bare queue of waiters. */
#pragma once

#include "lua/vm/arguments.h"

struct cond {
    const struct class_tag *tag;
    struct waitq waiters;
};

extern const struct class_tag cond_tag;
