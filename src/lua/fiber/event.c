/* An event happens once, and stays so: it is what a future's waiters wait for. Private. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/vm/errors.h"
#include "lua/wait/waitable.h"

struct event {
    const struct class_tag *tag;
    struct waitq waiters;
    bool is_set;
    /* If there is one, the end of this fiber sets the event too, and is what wakes its waiters.
     * That needs no memory, so it happens however the fiber ends. The future keeps the handle
     * alive. */
    const struct handle *producer;
};

static const struct class_tag event_tag = {sizeof(struct event)};
static const struct usage usage = {.text = "future:await([timeout])"};

static bool has_happened(const void *object)
{
    const struct event *event = object;
    return event->is_set || (event->producer != NULL && event->producer->state != HANDLE_LIVE);
}

static enum attempt try_event(lua_State *L, void *object, int index, int offer)
{
    (void)L, (void)index, (void)offer;
    return has_happened(object) ? ATTEMPT_DONE : ATTEMPT_MUST_WAIT;
}

static void enqueue(void *object, struct fiber *self, struct waiter *waiter)
{
    struct event *event = object;
    const struct handle *producer = event->producer;
    waitq_add(producer != NULL ? &producer->fiber->fiber.joiners : &event->waiters, self, waiter);
}

static const struct waitable bare_event = {
    .try_now = try_event,
    .enqueue = enqueue,
    .finish = waitable_finish_plainly,
};

SINGLE_WAIT(event_wait, true, &bare_event, single_wait_push_flag, "future:await", CANCEL_ANY,
            false);

/* What can be awaited has two functions in its metatable: `event_of(self)` gives an event that it
 * keeps alive, and `outcome_of(self)` then gives a flag and a value. */
static void *test_awaitable(lua_State *L, int index)
{
    if (!lua_istable(L, index) || !luaL_callmeta(L, index, "event_of"))
        return NULL;
    struct event *event = object_test(L, -1, &event_tag);
    lua_pop(L, 1);
    return event;
}

static enum attempt take_outcome(lua_State *L, struct runtime *runtime, void *object, int index,
                                 enum wait_status status)
{
    (void)runtime, (void)object, (void)status;
    luaL_getmetafield(L, index, "outcome_of");
    lua_pushvalue(L, index);
    lua_call(L, 1, 2);
    return lua_toboolean(L, -2) ? ATTEMPT_DONE : ATTEMPT_FAILED;
}

static enum attempt try_awaitable(lua_State *L, void *object, int index, int offer)
{
    (void)offer;
    return has_happened(object) ? take_outcome(L, runtime_of(L), object, index, WAIT_DONE)
                                : ATTEMPT_MUST_WAIT;
}

static const struct waitable awaitable = {
    .key = "await",
    .noun = "future",
    .receives = true,
    .test = test_awaitable,
    .is_ready = has_happened,
    .try_now = try_awaitable,
    .enqueue = enqueue,
    .finish = take_outcome,
};

static struct event *check_self(lua_State *L)
{
    struct event *event = object_test(L, 1, &event_tag);
    if (event == NULL)
        argument_fail_self(L, runtime_of(L), &usage, "event");
    return event;
}

/* event:wait([timeout]) -> whether it has happened */
static int method_wait(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct event *event = check_self(L);
    nanos timeout = argument_timeout(L, runtime, 2, &usage);
    if (event->producer == runtime_current(runtime)->handle && timeout > 0 && !event->is_set)
        error_raise_misuse(L, runtime, "future:await: a future cannot await itself");
    return single_wait_run(L, runtime, &event_wait, event, timeout);
}

static int method_has_happened(lua_State *L)
{
    lua_pushboolean(L, has_happened(check_self(L)));
    return 1;
}

/* event:follow(f) */
static int method_follow(lua_State *L)
{
    struct event *event = check_self(L);
    const struct handle *producer = handle_check(L, runtime_of(L), 2);
    if (event->producer != NULL || !waitq_is_empty(&event->waiters))
        error_raise_misuse(L, runtime_of(L), "lowlevel.attach: the future is in use already");
    event->producer = producer;
    return 0;
}

static void set(struct event *event)
{
    event->is_set = true;
    waitq_wake_all(&event->waiters, WAIT_DONE);
}

static int method_set(lua_State *L)
{
    set(check_self(L));
    return 0;
}

/* settle(future, outcome) -> whether it was not done yet. If so, it sets the field `_outcome`, and
 * the `_event` if there is one. Those names are its upvalues. */
static int settle(lua_State *L)
{
    for (int name = 1; name <= 2; name++) {
        lua_pushvalue(L, lua_upvalueindex(name));
        lua_rawget(L, 1);
    }
    struct event *event = lua_touserdata(L, 4);
    if (!lua_isnil(L, 3) || (event != NULL && has_happened(event)))
        return 0;
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, 2);
    lua_rawset(L, 1);
    if (event != NULL)
        set(event);
    lua_pushboolean(L, true);
    return 1;
}

static int new_event(lua_State *L)
{
    struct event *event = object_new(L, &event_tag);
    waitq_create(&event->waiters);
    object_set_class(L, &event_tag);
    return 1;
}

void event_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"has_happened", method_has_happened},
        {"follow", method_follow},
        {"set", method_set},
        {NULL, NULL},
    };
    static const struct waiting_function waits[] = {
        {"wait", method_wait, .parameters = 2, .results = 1, .is_simple = true}, {0}};
    runtime_push_function(L, runtime, new_event);
    lua_setfield(L, -2, "event");
    lua_pushliteral(L, "_outcome");
    lua_pushliteral(L, "_event");
    lua_pushcclosure(L, settle, 2);
    lua_setfield(L, -2, "settle");
    object_define_class(L, runtime, &event_tag, "fiber.event", methods, NULL);
    driver_add_methods(L, runtime, waits);
    lua_pop(L, 1);
    select_add_waitable(L, runtime, &awaitable);
}
