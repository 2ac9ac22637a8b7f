/* The C API of the Lua module `fiber`, for C and C++. See docs/c-api.md.
 *
 * An extension links to nothing: it fetches a table of functions with fiber_api_get. No call here
 * raises a Lua error. As with lua_pcall, one that fails leaves the error on top of the stack, so a
 * lua_CFunction passes it on with `if (status < 0) return lua_error(L);`.
 *
 * `L` is the thread that the calling C function was given. Unless it says otherwise, a call must
 * come from the OS thread that runs the state, and leaves the stack as it was. */
#ifndef FIBER_H_INCLUDED
#define FIBER_H_INCLUDED

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Against a Lua that is compiled as C++, include lua.h first. */
#include <lua.h>

/* Later versions only add to the end of the table. */
#define FIBER_API_VERSION 2

/* Timeouts are in seconds, and this or any other negative number means no limit. */
#define FIBER_FOREVER (-1.0)

enum fiber_status {
    FIBER_OK = 0,
    FIBER_TIMED_OUT = 1,
    /* The channel, descriptor or completion is closed. */
    FIBER_CLOSED = 2,
    /* The negative ones leave an error on the stack, which the caller should raise. */
    FIBER_CANCELLED = -1,
    /* Any other error: misuse, no memory, a deadlock, Ctrl-C, a wait inside a finalizer. */
    FIBER_FAILED = -2
};

enum fiber_event { FIBER_READABLE = 1, FIBER_WRITABLE = 2 };

struct fiber_completion;
struct fiber_cond;
struct fiber_loop;
struct fiber_mailbox;
struct fiber_timer;
struct fiber_watch;

typedef void fiber_callback(void *data);
typedef void fiber_watch_callback(void *data, int fd, int events);
typedef lua_State *fiber_state_opener(void *data);
typedef void fiber_state_closer(lua_State *state, void *data);

struct fiber_api {
    int version;

    /* ---- The running fiber ---- */

    /* For code that is given no `L`: a thread of the running fiber that the calls below accept, in
     * the state that last used this table on this OS thread. NULL if there is none. */
    lua_State *(*running)(void);
    /* Whether the caller's next wait would give FIBER_CANCELLED. */
    int (*is_cancelled)(lua_State *L);
    /* fiber.sleep. 0 lets the ready fibers run, as does any negative time but FIBER_FOREVER. */
    int (*sleep)(lua_State *L, double seconds);
    /* `*events` are the fiber_event bits to wait for, and become those that are ready. */
    int (*wait_fd)(lua_State *L, int fd, int *events, double timeout);
    /* fiber.new. Replaces a function and its arguments, on top of the stack, with the fiber. */
    int (*spawn)(lua_State *L, int argument_count);

    /* ---- Channels and conds: the Lua values at `index`, which Lua code can use too ---- */

    /* Pushes a fiber.channel. */
    int (*channel_new)(lua_State *L, unsigned capacity);
    /* Pops the message, which has been put only if the status is FIBER_OK. */
    int (*channel_put)(lua_State *L, int index, double timeout);
    /* Pushes the message if the status is FIBER_OK. */
    int (*channel_get)(lua_State *L, int index, double timeout);

    /* Pushes a fiber.cond. */
    int (*cond_new)(lua_State *L);
    /* As in Lua, fiber.wakeup ends it too. */
    int (*cond_wait)(lua_State *L, int index, double timeout);
    /* A pointer that is valid while the Lua value lives, or NULL for a value that is no cond. */
    struct fiber_cond *(*to_cond)(lua_State *L, int index);
    /* These two never switch, so callbacks may call them. */
    void (*cond_signal)(struct fiber_cond *cond);
    void (*cond_broadcast)(struct fiber_cond *cond);

    /* ---- Other threads ---- */

    /* Calls `run(data)` on the blocking pool, and waits for it. With FIBER_OK it has returned and
     * `data` is the caller's again. With any other status it may still run, or never start, and
     * `discard(data)` is called on some thread once it is out of use.
     * If `discard` is NULL, neither a cancellation nor `timeout` ends the wait, and `run` is never
     * running on return; so `data` may be on the caller's stack. */
    int (*blocking_call)(lua_State *L, fiber_callback *run, fiber_callback *discard, void *data,
                         double timeout);

    /* Pushes a completion, and sets `*completion`, which must be finished once. `release(data)`,
     * if not NULL, is called on some thread when that has happened and the Lua value has been
     * closed or collected. If this fails, nothing is called. */
    int (*completion_new)(lua_State *L, fiber_callback *release, void *data,
                          struct fiber_completion **completion);
    /* From any thread, even if nobody waits any more or the state has closed. A waiter sees what
     * was written before. The thread must not use `completion` or `data` afterwards. */
    void (*completion_finish)(struct fiber_completion *completion);
    int (*completion_wait)(lua_State *L, int index, double timeout);

    /* ---- The loop, for libraries that work by callbacks ----
     * A callback runs between fibers. It may use the calls of this part, signal conds and finish
     * completions, but must neither wait nor touch the Lua state. Free each watch and timer no
     * later than in a finalizer of that state. */

    /* NULL, with errno set, if it cannot be opened. */
    struct fiber_loop *(*loop)(lua_State *L);

    /* `fd` must stay open until watch_free. NULL, with errno set, on failure. */
    struct fiber_watch *(*watch_new)(struct fiber_loop *loop, int fd,
                                     fiber_watch_callback *callback, void *data);
    /* The callback is called for as long as one of these fiber_event bits is ready; 0 stops that.
     * While any watch has some, waiting fibers are not taken for a deadlock. */
    void (*watch_set)(struct fiber_watch *watch, int events);
    void (*watch_free)(struct fiber_watch *watch);

    /* NULL if there is no memory. */
    struct fiber_timer *(*timer_new)(struct fiber_loop *loop, fiber_callback *callback, void *data);
    /* The callback is called once, after that time; FIBER_FOREVER stops the timer. */
    void (*timer_set)(struct fiber_timer *timer, double seconds);
    void (*timer_free)(struct fiber_timer *timer);

    /* ---- Thread pools ---- */

    /* Has the pools that this state makes from now on, and those that their tasks make, get each
     * thread's state from `open(data)`. That is called on the new thread, and returns a state with
     * its libraries opened, or NULL to fail the task. The same thread ends it with `close`, or with
     * lua_close if that is NULL. `data` must last until `L` has closed. NULL for `open` restores
     * the standard states. */
    int (*set_worker_states)(lua_State *L, fiber_state_opener *open, fiber_state_closer *close,
                             void *data);

    /* ---- Since version 2 ---- */

    /* fiber.shield. Replaces a function and its arguments, on top of the stack, with its results.
     */
    int (*shield)(lua_State *L, int argument_count);
    /* Seconds to the caller's nearest deadline, or FIBER_FOREVER. */
    double (*time_left)(lua_State *L);
    /* Call it before closing a descriptor: the fibers in wait_fd get FIBER_CLOSED at once. */
    void (*fd_closing)(lua_State *L, int fd);

    /* A way into the fiber.shared_channel at `index`, for threads without a Lua state. NULL for any
     * other value, or if there is no memory. */
    struct fiber_mailbox *(*mailbox_new)(lua_State *L, int index);
    /* From any thread: puts a copy of the bytes as a string. It never waits: FIBER_TIMED_OUT means
     * that the channel is full, FIBER_CLOSED that it is closed or its states are, and FIBER_FAILED
     * that there is no memory. */
    int (*post)(struct fiber_mailbox *mailbox, const char *bytes, size_t size);
    /* From any thread, after its last post. */
    void (*mailbox_free)(struct fiber_mailbox *mailbox, int closes_channel);
};

/* The table, which is the same for every state and valid for the life of the process. It requires
 * the module if need be. On failure it returns NULL, and leaves the reason on the stack. */
static inline const struct fiber_api *fiber_api_get(lua_State *L)
{
    typedef const struct fiber_api *fiber_api_opener(lua_State *, int);
    fiber_api_opener **opener;
    lua_getfield(L, LUA_REGISTRYINDEX, "fiber.api");
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        lua_getglobal(L, "require");
        lua_pushliteral(L, "fiber");
        if (lua_pcall(L, 1, 0, 0) != 0)
            return NULL;
        lua_getfield(L, LUA_REGISTRYINDEX, "fiber.api");
    }
    opener = (fiber_api_opener **)lua_touserdata(L, -1);
    lua_pop(L, 1);
    if (opener != NULL)
        return (*opener)(L, FIBER_API_VERSION);
    lua_pushliteral(L, "the module 'fiber' has no C API");
    return NULL;
}

/* Only the static library, libfiber.a, defines this. It makes its modules known to `require`. */
void fiber_preload(lua_State *L);

#ifdef __cplusplus
}
#endif

#endif
