#include "lua/test/schedule.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool find_users_frame(const struct runtime *runtime, lua_State *thread, lua_Debug *frame)
{
    for (int level = 0; lua_getstack(thread, level, frame); level++) {
        lua_getinfo(thread, "Sl", frame);
        if (frame->currentline > 0 && !runtime_owns_frame(runtime, frame))
            return true;
    }
    return false;
}

/* For a fiber that has not started: the user's function in its call. See hand_over_call. */
static bool find_users_function(const struct runtime *runtime, const struct lua_fiber *fiber,
                                lua_Debug *frame)
{
    lua_State *L = fiber->has_used_thread ? runtime->scratch : fiber->thread;
    int top = lua_gettop(L);
    bool is_found = false;
    for (int i = 1; i <= fiber->start_count && !is_found; i++, lua_settop(L, top)) {
        if (!fiber->has_used_thread)
            lua_pushvalue(L, top - fiber->start_count + i);
        else if (lua_rawgeti(L, LUA_REGISTRYINDEX, fiber->message_anchor), fiber->start_count > 1)
            lua_getupvalue(L, -1, i);
        is_found = lua_isfunction(L, -1) && lua_getinfo(L, ">S", frame) && frame->linedefined > 0 &&
                   !runtime_owns_frame(runtime, frame);
    }
    frame->currentline = is_found ? frame->linedefined : 0;
    return is_found;
}

void schedule_note(struct schedule *schedule, enum step_kind kind, struct fiber *fiber)
{
    /* Of the turns that a fiber gets while others are held back, only the last is kept. */
    for (int i = schedule->count - 1; i >= 0 && kind == STEP_RUNS_AHEAD; i--) {
        struct step *step = &schedule->steps[i];
        if (step->kind != kind || schedule->count == MOST_STEPS)
            break;
        if (step->id == fiber->id)
            memmove(step, step + 1, (size_t)(--schedule->count - i) * sizeof(*step));
    }
    if (schedule->count == MOST_STEPS)
        return;
    struct step *step = &schedule->steps[schedule->count++];
    *step = (struct step){.kind = kind, .id = fiber->id, .time = scheduler_now(fiber->scheduler)};
    strncpy(step->name, fiber->name != NULL ? fiber->name : "lua", sizeof(step->name) - 1);
    const struct runtime *runtime = runtime_of_fiber(fiber);
    const struct lua_fiber *owner = lua_fiber_of(fiber);
    lua_Debug frame;
    if (owner->start_count > 0 ? find_users_function(runtime, owner, &frame)
                               : find_users_frame(runtime, owner->suspended_in, &frame)) {
        memcpy(step->file, frame.short_src, sizeof(step->file));
        step->line = frame.currentline;
    }
}

void schedule_push(lua_State *L, const struct schedule *schedule)
{
    static const char *const words[][2] = {
        {"is held back", "at"}, {"runs ahead", "from"}, {"goes on", "from"}};
    lua_newtable(L);
    for (int i = 0; i < schedule->count; i++) {
        const struct step *step = &schedule->steps[i];
        char text[256];
        int size = snprintf(text, sizeof(text), "%" PRId64 " ms: fiber %" PRIu64 " '%s' %s",
                            (step->time - schedule->start) / MILLISECOND, step->id, step->name,
                            words[step->kind][0]);
        if (step->line > 0)
            (void)snprintf(text + size, sizeof(text) - (size_t)size, " %s %s:%d",
                           words[step->kind][1], step->file, step->line);
        lua_pushstring(L, i < MOST_STEPS - 1 ? text : "...");
        lua_rawseti(L, -2, i + 1);
    }
}
