/* fiber.select: commits one case that is ready, or else waits in all their queues at once.
 * Cases are read once, and what they name stays on the stack, so changing the table during the
 * wait is harmless. */
#include "lua/fiber/channel.h"
#include "lua/fiber/cond.h"
#include "lua/fiber/latch.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"

enum {
    MOST_CASES = 1024,
    /* Up to this many need no allocation. */
    FEW_CASES = 8,
    /* A case's table, its object, and its message or latch. */
    SLOTS_PER_CASE = 3,
    KNOWN_CASES = 127,
};

/* The keys, in the order of `enum key`, are upvalues 2 and up. */
enum key {
    KEY_GET,
    KEY_PUT,
    KEY_WAIT,
    KEY_AWAIT,
    KEY_VALUE,
    KEY_PRIORITY,
    KEY_TIMEOUT,
    KEY_LATCH,
    KEY_ON_WAIT,
    KEY_COUNT,
};
enum { UPVALUE_COUNT = 1 + KEY_COUNT };
static const char *const key_names[] = {"get",      "put",     "wait",   "await",   "value",
                                        "priority", "timeout", "_latch", "_on_wait"};

struct select_case {
    struct waiter waiter;
    enum key kind;
    /* Where the channel, cond or future is on the stack. */
    int index;
    union {
        struct lua_channel *channel;
        struct cond *cond;
        struct latch *latch;
    };
};

struct selection {
    struct runtime *runtime;
    struct select_case *cases;
    int count;
    bool has_put;
    bool has_timeout;
};

/* A get or a put that was read before. The addresses are only ever compared. */
struct known_case {
    const void *table;
    const struct lua_channel *channel;
    enum key kind;
};

/* The first upvalue. Interned strings are equal if their addresses are. */
struct select_keys {
    struct runtime *runtime;
    const void *addresses[KEY_AWAIT + 1];
    struct known_case known[KNOWN_CASES];
};

static const struct usage usage = {.text = "fiber.select(cases [, timeout])"};

static void push_field(lua_State *L, int table, enum key key)
{
    lua_pushvalue(L, lua_upvalueindex(2 + (int)key));
    lua_rawget(L, table);
}

static bool has_field(lua_State *L, int table, enum key key)
{
    push_field(L, table, key);
    bool is_set = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return is_set;
}

static _Noreturn void reject(lua_State *L, struct runtime *runtime, int number, enum key kind,
                             int index, const char *expected)
{
    argument_fail(L, runtime, &usage, "case %d: '%s' must be a %s, got %s", number, key_names[kind],
                  expected, argument_describe(L, index));
}

/* Finds the one key of the table on top of the stack that names an operation, and pushes its
 * value. Other keys are the user's. */
static enum key search_case(lua_State *L, const struct select_keys *keys, int table, int number)
{
    enum key kind = KEY_COUNT;
    lua_pushnil(L);
    while (lua_next(L, table)) {
        const void *address = lua_topointer(L, -2);
        enum key key = KEY_GET;
        while (key <= KEY_AWAIT && keys->addresses[key] != address)
            key++;
        if (key > KEY_AWAIT) {
            lua_pop(L, 1);
            continue;
        }
        if (kind != KEY_COUNT) {
            argument_fail(L, keys->runtime, &usage, "case %d has both '%s' and '%s'", number,
                          key_names[kind], key_names[key]);
        }
        kind = key;
        lua_pushvalue(L, -2);
    }
    if (kind == KEY_COUNT) {
        argument_fail(L, keys->runtime, &usage,
                      "case %d needs one of 'get', 'put', 'wait' and 'await' (is it nil?)", number);
    }
    lua_remove(L, -2);
    return kind;
}

/* Pushes the case's object, and for a future its latch. Returns the new top of the stack. */
static OUT_OF_LINE int read_new_case(lua_State *L, const struct select_keys *keys,
                                     const struct selection *selection, int number)
{
    struct runtime *runtime = keys->runtime;
    struct select_case *option = &selection->cases[number - 1];
    /* Here, as a reused table then pays nothing for it. */
    if (number == 1 && !selection->has_timeout && has_field(L, 1, KEY_TIMEOUT))
        argument_fail(L, runtime, &usage, "the timeout is the second argument, not a key of cases");
    option->kind = search_case(L, keys, option->index - 1, number);
    if (option->kind == KEY_WAIT) {
        option->cond = object_test(L, option->index, &cond_tag);
        if (option->cond == NULL)
            reject(L, runtime, number, option->kind, option->index, "cond");
    } else if (option->kind == KEY_AWAIT) {
        if (lua_istable(L, option->index))
            push_field(L, option->index, KEY_LATCH);
        option->latch = object_test(L, option->index + 1, &latch_tag);
        if (option->latch == NULL)
            reject(L, runtime, number, option->kind, option->index, "future");
        if (has_field(L, option->index, KEY_ON_WAIT)) {
            lua_getfield(L, option->index, "is_done");
            lua_pushvalue(L, option->index);
            lua_call(L, 1, 0);
        }
    } else {
        option->channel = object_test(L, option->index, &channel_tag);
        if (option->channel == NULL)
            reject(L, runtime, number, option->kind, option->index, "channel");
    }
    return option->kind == KEY_AWAIT ? option->index + 1 : option->index;
}

/* Pushes the channel if the table still names the one that it did. A search of its keys would cost
 * a third of a transfer. */
static bool read_known_case(lua_State *L, const struct known_case *known,
                            struct select_case *option)
{
    push_field(L, option->index - 1, known->kind);
    option->kind = known->kind;
    option->channel = object_test(L, option->index, &channel_tag);
    if (likely(option->channel == known->channel))
        return true;
    lua_pop(L, 1);
    return false;
}

/* Returns the new top of the stack. */
static int read_case(lua_State *L, struct select_keys *keys, struct selection *selection,
                     int number, int top)
{
    struct select_case *option = &selection->cases[number - 1];
    int table = top + 1;
    if (unlikely(vm_rawgeti_type(L, 1, number) != LUA_TTABLE)) {
        argument_fail(L, keys->runtime, &usage,
                      "case %d must be a table such as {get = channel}, got %s", number,
                      argument_describe(L, table));
    }
    const void *address = lua_topointer(L, table);
    struct known_case *known = &keys->known[(uint32_t)(uintptr_t)address % KNOWN_CASES];
    top = option->index = table + 1;
    if (unlikely(known->table != address || !read_known_case(L, known, option))) {
        top = read_new_case(L, keys, selection, number);
        if (option->kind == KEY_GET || option->kind == KEY_PUT)
            *known = (struct known_case){address, option->channel, option->kind};
    }
    if (option->kind != KEY_PUT)
        return top;
    selection->has_put = true;
    push_field(L, table, KEY_VALUE);
    option->waiter.offer = top + 1;
    return top + 1;
}

static bool is_ready(const struct select_case *option)
{
    if (likely(option->kind == KEY_GET))
        return channel_can_get(&option->channel->core);
    if (option->kind == KEY_PUT)
        return channel_can_put(&option->channel->core);
    return option->kind == KEY_AWAIT && latch_is_open(option->latch);
}

static struct waitq *queue_of(const struct select_case *option)
{
    switch (option->kind) {
    case KEY_GET:
        return &option->channel->core.readers;
    case KEY_PUT:
        return &option->channel->core.writers;
    case KEY_AWAIT:
        return latch_queue(option->latch);
    default:
        return &option->cond->waiters;
    }
}

/* Xorshift: its own generator leaves math.random alone, and makes runs repeatable. */
static uint64_t random_below(struct runtime *runtime, uint64_t bound)
{
    uint64_t state = runtime->random_state;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    runtime->random_state = state;
    return ((state >> 32) * bound) >> 32;
}

/* One of the ready cases, each as likely as the others unless there is a priority; or NULL. */
static ALWAYS_INLINE struct select_case *choose(lua_State *L, const struct selection *selection)
{
    struct select_case *chosen = NULL;
    uint64_t ready_count = 0;
    for (int i = 0; i < selection->count; i++) {
        if (!is_ready(&selection->cases[i]))
            continue;
        if (++ready_count == 2 && has_field(L, 1, KEY_PRIORITY))
            break;
        if (ready_count == 1 || random_below(selection->runtime, ready_count) == 0)
            chosen = &selection->cases[i];
    }
    return chosen;
}

/* `choose` for compiled_select.lua: 1 or 2 for the channel to get from, or 0 if neither is ready.
 */
static int choose_of_two(const struct lua_channel *first, const struct lua_channel *second,
                         bool prefers_first)
{
    if (!channel_can_get(&second->core))
        return channel_can_get(&first->core) ? 1 : 0;
    if (!channel_can_get(&first->core))
        return 2;
    return prefers_first ? 1 : 1 + (int)random_below(first->runtime, 2);
}

/* Does a case that is ready and returns it, or returns NULL. */
static ALWAYS_INLINE struct select_case *commit(lua_State *L, const struct selection *selection,
                                                bool *is_closed)
{
    for (;;) {
        struct select_case *chosen = choose(L, selection);
        enum attempt attempt = ATTEMPT_DONE;
        if (chosen != NULL && chosen->kind == KEY_GET)
            attempt = channel_try_get(L, chosen->channel, chosen->index);
        else if (chosen != NULL && chosen->kind == KEY_PUT)
            attempt = channel_try_put(L, chosen->channel, chosen->index, chosen->waiter.offer);
        *is_closed = attempt == ATTEMPT_CLOSED;
        /* Otherwise a finalizer took the room while the ring grew. */
        if (attempt != ATTEMPT_MUST_WAIT)
            return chosen;
    }
}

/* The message of a get that happened is on top of the stack. */
static ALWAYS_INLINE int push_results(lua_State *L, const struct selection *selection,
                                      const struct select_case *chosen, bool is_closed)
{
    lua_pushinteger(L, chosen - selection->cases + 1);
    if (chosen->kind == KEY_AWAIT) {
        waiting_resync(L, selection->runtime);
        lua_getfield(L, chosen->index, "await");
        lua_pushvalue(L, chosen->index);
        lua_call(L, 1, 2);
        return 3;
    }
    lua_pushboolean(L, !is_closed);
    if (chosen->kind == KEY_GET && !is_closed)
        lua_pushvalue(L, -3);
    else
        lua_pushnil(L);
    return 3;
}

static ALWAYS_INLINE int run_selection(lua_State *L, const struct selection *selection,
                                       nanos timeout)
{
    static const struct wait_kind plain = {.name = "fiber.select", .ended_by = CANCEL_ANY};
    static const struct wait_kind with_put = {.name = "fiber.select:put", .ended_by = CANCEL_ANY};
    const struct wait_kind *kind = selection->has_put ? &with_put : &plain;
    enum wait_status status = WAIT_TIMED_OUT;
    bool is_closed;
    struct select_case *chosen = commit(L, selection, &is_closed);
    if (chosen == NULL && timeout > 0) {
        struct fiber *self = waiting_prepare(L, selection->runtime);
        for (int i = 0; i < selection->count; i++)
            waitq_add(queue_of(&selection->cases[i]), self, &selection->cases[i].waiter);
        status = wait_park(self, kind, timeout);
        is_closed = status == WAIT_CLOSED;
        if (status == WAIT_DONE || status == WAIT_CLOSED)
            chosen = container_of(self->wait.winner, struct select_case, waiter);
        else if (wait_may_retry(status))
            chosen = commit(L, selection, &is_closed);
    }
    if (chosen == NULL || is_closed)
        waiting_check(L, selection->runtime, kind, status);
    if (chosen != NULL)
        return push_results(L, selection, chosen, is_closed);
    lua_pushnil(L);
    return 1;
}

/* With no case a select is a sleep, but select({get = channel}, 1) is a mistake. */
static OUT_OF_LINE void check_empty(lua_State *L, struct runtime *runtime, nanos timeout)
{
    int key_count = 0;
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1))
        key_count += !lua_rawequal(L, -2, lua_upvalueindex(2 + KEY_PRIORITY));
    if (key_count > 0)
        argument_fail(L, runtime, &usage, "cases must be a list, as in {{get = channel}}");
    if (timeout == FOREVER)
        argument_fail(L, runtime, &usage, "cases is empty, and there is no timeout");
}

static FLATTENED OUT_OF_LINE int fiber_select(lua_State *L)
{
    struct select_keys *keys = lua_touserdata(L, lua_upvalueindex(1));
    struct runtime *runtime = keys->runtime;
    if (!lua_istable(L, 1))
        argument_fail(L, runtime, &usage, "cases must be a table, got %s", argument_describe(L, 1));
    int top = lua_gettop(L);
    nanos timeout = top == 1 ? FOREVER : argument_timeout(L, runtime, 2, &usage);
    size_t count = lua_rawlen(L, 1);
    if (count == 0)
        check_empty(L, runtime, timeout);
    if (count > MOST_CASES)
        argument_fail(L, runtime, &usage, "at most %d cases are allowed", MOST_CASES);

    struct select_case few[FEW_CASES];
    struct selection selection = {.runtime = runtime,
                                  .cases = few,
                                  .count = (int)count,
                                  .has_timeout = top > 1 && !lua_isnil(L, 2)};
    if (count > 2)
        luaL_checkstack(L, selection.count * SLOTS_PER_CASE + LUA_MINSTACK, "too many cases");
    if (count > FEW_CASES) {
        selection.cases = vm_new_userdata(L, count * sizeof(struct select_case));
        top++;
    }
    for (int number = 1; number <= selection.count; number++)
        top = read_case(L, keys, &selection, number, top);
    return run_selection(L, &selection, timeout);
}

/* select_two_gets(cases, timeout, first, second), for cases that compiled_select.lua has read. */
static FLATTENED int select_two_gets(lua_State *L)
{
    struct select_case cases[2];
    for (int i = 0; i < 2; i++) {
        cases[i].kind = KEY_GET;
        cases[i].index = 3 + i;
        cases[i].channel = object_test(L, 3 + i, &channel_tag);
        if (unlikely(cases[i].channel == NULL))
            return fiber_select(L);
    }
    struct runtime *runtime = cases[0].channel->runtime;
    const struct selection selection = {.runtime = runtime, .cases = cases, .count = 2};
    return run_selection(L, &selection, argument_timeout(L, runtime, 2, &usage));
}

/* The upvalues are on top of the stack, and the module is below them. */
static void add_function(lua_State *L, const char *name, lua_CFunction function)
{
    for (int i = 0; i < UPVALUE_COUNT; i++)
        lua_pushvalue(L, -UPVALUE_COUNT);
    lua_pushcclosure(L, function, UPVALUE_COUNT);
    lua_setfield(L, -2 - UPVALUE_COUNT, name);
}

void select_open(lua_State *L, struct runtime *runtime)
{
    luaL_checkstack(L, 2 * UPVALUE_COUNT, NULL);
    struct select_keys *keys = vm_new_userdata(L, sizeof(*keys));
    *keys = (struct select_keys){.runtime = runtime};
    for (enum key key = KEY_GET; key < KEY_COUNT; key++) {
        lua_pushstring(L, key_names[key]);
        if (key <= KEY_AWAIT)
            keys->addresses[key] = lua_topointer(L, -1);
    }
    add_function(L, "select", fiber_select);
    add_function(L, "select_two_gets", select_two_gets);
    lua_pop(L, UPVALUE_COUNT);
    lua_pushlightuserdata(L, (void *)choose_of_two);
    lua_setfield(L, -2, "choose_of_two");
}
