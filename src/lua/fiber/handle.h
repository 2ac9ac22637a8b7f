/* The Lua value that stands for a fiber. It needs no finalizer: a live fiber anchors its handle,
 * and a finished one owns nothing but Lua values. */
#pragma once

#include "lua/vm/arguments.h"

enum handle_state {
    HANDLE_LIVE,
    /* Joinable and finished: the record holds the outcome. */
    HANDLE_UNJOINED,
    HANDLE_GONE,
};

/* The attached table, made on first use, is the record: `name`, `storage`, the outcome in its array
 * part, and after a failure the function `mark_seen`, without which that is reported. */
struct handle {
    const struct class_tag *tag;
    /* NULL unless live. */
    struct lua_fiber *fiber;
    uint64_t id;
    int outcome_count;
    uint8_t state;
    bool has_record : 1;
    /* Whether the record may have `storage` or `on_end`. */
    bool has_storage : 1;
    bool is_joinable : 1;
    bool has_failed : 1;
    /* A failure that is reported after the fiber's end still has to be named. */
    bool keeps_name : 1;
};

/* Pushes a handle that stands for no fiber yet. */
struct handle *handle_new(lua_State *L, struct runtime *runtime);

/* Makes the handle on top of the stack that of a fiber that has begun. Never raises. */
void handle_bind(lua_State *L, struct handle *handle, struct lua_fiber *fiber);

void handle_push(lua_State *L, const struct lua_fiber *fiber);

/* The handle at `index`, which may be gone; raises for any other value. */
struct handle *handle_check(lua_State *L, struct runtime *runtime, int index);

/* As handle_check, but raises if it is gone. */
struct handle *handle_check_present(lua_State *L, struct runtime *runtime, int index);

/* Pushes the record of the handle at the absolute `index`. */
void handle_push_record(lua_State *L, struct handle *handle, int index);

/* For the handle on top of the stack. */
void handle_drop_storage(lua_State *L, const struct handle *handle);

/* Calls and forgets what lowlevel.on_end was given. The handle is on top of the stack. */
void handle_call_on_end(lua_State *L, const struct lua_fiber *self, bool has_failed);

/* Makes the handle at the absolute `index` known by its id for as long as it exists. */
void handle_index(lua_State *L, struct runtime *runtime, int index);

_Noreturn void handle_raise_dead(lua_State *L, struct runtime *runtime);
