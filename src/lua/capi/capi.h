/* What the files behind include/fiber.h share. Each capi_NAME is the table's entry NAME. */
#pragma once

#include "lua/vm/runtime.h"

#include <fiber.h>

/* A call of the API. Its body runs in protected mode, so it may raise and wait as any C function
 * does, and the extension's frames are never unwound or yielded across. */
struct capi_request {
    /* Returns as a lua_CFunction. Its arguments are the subject, if any, and the values taken. */
    int (*body)(lua_State *L, struct capi_request *request);
    /* Where on the caller's stack the value is that the call is about, or 0. */
    int subject;
    /* How many values it takes from the top of the caller's stack. */
    int taken;
    double timeout;
    void *detail;
    /* These two are set before the body runs, which may change the status. */
    struct runtime *runtime;
    enum fiber_status status;
};

/* Returns the status, having pushed the body's results or its error. */
int capi_run(lua_State *L, struct capi_request *request);

void capi_state_open(lua_State *L, struct runtime *runtime, const struct fiber_api *table);
struct runtime *capi_runtime(lua_State *L);
lua_State *capi_running(void);

/* As Lua's calls take it. */
void capi_push_timeout(lua_State *L, const struct capi_request *request);

/* fibers.c */
int capi_is_cancelled(lua_State *L);
int capi_sleep(lua_State *L, double seconds);
int capi_wait_fd(lua_State *L, int fd, int *events, double timeout);
int capi_spawn(lua_State *L, int argument_count);
int capi_shield(lua_State *L, int argument_count);
double capi_time_left(lua_State *L);
void capi_fd_closing(lua_State *L, int fd);
int capi_channel_new(lua_State *L, unsigned capacity);
int capi_channel_put(lua_State *L, int index, double timeout);
int capi_channel_get(lua_State *L, int index, double timeout);
int capi_cond_new(lua_State *L);
int capi_cond_wait(lua_State *L, int index, double timeout);
struct fiber_cond *capi_to_cond(lua_State *L, int index);
void capi_cond_signal(struct fiber_cond *cond);
void capi_cond_broadcast(struct fiber_cond *cond);

/* completions.c */
void capi_completions_open(lua_State *L, struct runtime *runtime);
int capi_blocking_call(lua_State *L, fiber_callback *run, fiber_callback *discard, void *data,
                       double timeout);
int capi_completion_new(lua_State *L, fiber_callback *release, void *data,
                        struct fiber_completion **completion);
void capi_completion_finish(struct fiber_completion *completion);
int capi_completion_wait(lua_State *L, int index, double timeout);

/* callbacks.c */
struct fiber_loop *capi_loop(lua_State *L);
struct fiber_watch *capi_watch_new(struct fiber_loop *loop, int fd, fiber_watch_callback *callback,
                                   void *data);
void capi_watch_set(struct fiber_watch *watch, int events);
void capi_watch_free(struct fiber_watch *watch);
struct fiber_timer *capi_timer_new(struct fiber_loop *loop, fiber_callback *callback, void *data);
void capi_timer_set(struct fiber_timer *timer, double seconds);
void capi_timer_free(struct fiber_timer *timer);

/* mailbox.c */
struct fiber_mailbox *capi_mailbox_new(lua_State *L, int index);
int capi_post(struct fiber_mailbox *mailbox, const char *bytes, size_t size);
void capi_mailbox_free(struct fiber_mailbox *mailbox, int closes_channel);

/* worker_states.c */
int capi_set_worker_states(lua_State *L, fiber_state_opener *open, fiber_state_closer *close,
                           void *data);
