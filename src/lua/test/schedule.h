/* What a run did otherwise than usual, for the message of a failure. */
#pragma once

#include "lua/vm/runtime.h"

enum { MOST_STEPS = 40 };

enum step_kind { STEP_HELD_BACK, STEP_RUNS_AHEAD, STEP_GOES_ON };

struct schedule {
    nanos start;
    int count;
    struct step {
        enum step_kind kind;
        uint64_t id;
        nanos time;
        char name[32];
        char file[LUA_IDSIZE];
        /* 0 if none of the user's code is in sight. */
        int line;
    } steps[MOST_STEPS];
};

/* Allocates nothing, and runs no Lua code. */
void schedule_note(struct schedule *schedule, enum step_kind kind, struct fiber *fiber);

/* Pushes a list of lines. */
void schedule_push(lua_State *L, const struct schedule *schedule);
