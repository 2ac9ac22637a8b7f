/* A gate that opens once and stays open: what a future's waiters wait on. Private. */
#pragma once

#include "lua/arguments.h"

struct latch {
    const struct class_tag *tag;
    struct waitq waiters;
    bool is_open;
};

extern const struct class_tag latch_tag;
