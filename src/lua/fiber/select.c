/* fiber.select: commits one case that is ready, or else waits in all their queues at once. It knows
 * cases only as waitables. They are read once, and what they name stays on the stack, so changing
 * the table during the wait is harmless. */
#include "lua/fiber/select.h"

#include <string.h>

#include "lua/fiber/parts.h"
#include "lua/vm/arguments.h"

enum {
    MOST_CASES = 1024,
    /* Up to this many need no allocation. */
    FEW_CASES = 8,
    /* A case's table, its object, and its message. */
    SLOTS_PER_CASE = 3,
    MOST_WAITABLES = 12,
};

/* Interned strings are equal if their addresses are. */
struct key {
    const void *address;
    int reference;
};

struct known_waitable {
    const struct waitable *waitable;
    struct key key;
};

struct select_memory {
    struct known_waitable waitables[MOST_WAITABLES];
    int waitable_count;
    struct key value, priority, timeout;
};

/* The fiber's state while it waits. */
struct waiting_selection {
    int count;
    bool has_offers;
    struct waiting_case {
        struct waiter waiter;
        struct select_case option;
    } cases[];
};

const struct usage select_usage = {.text = "fiber.select(cases [, timeout])"};

static ALWAYS_INLINE void push_field(lua_State *L, int table, const struct key *key)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, key->reference);
    lua_rawget(L, table);
}

static bool has_field(lua_State *L, int table, const struct key *key)
{
    push_field(L, table, key);
    bool is_set = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return is_set;
}

static const struct known_waitable *find_by_key(const struct select_memory *memory,
                                                const void *address)
{
    for (int i = 0; i < memory->waitable_count; i++) {
        if (memory->waitables[i].key.address == address)
            return &memory->waitables[i];
    }
    return NULL;
}

static _Noreturn void reject_keyless(lua_State *L, struct runtime *runtime, int number)
{
    const struct select_memory *memory = runtime->select;
    const char *keys = "";
    const char *last = NULL;
    for (int i = 0; i < memory->waitable_count; i++) {
        const struct known_waitable *kind = &memory->waitables[i];
        if (find_by_key(memory, kind->key.address) != kind)
            continue;
        if (last != NULL)
            keys = lua_pushfstring(L, "%s%s'%s'", keys, *keys != '\0' ? ", " : "", last);
        last = kind->waitable->key;
    }
    argument_fail(L, runtime, &select_usage, "case %d needs one of %s and '%s' (is it nil?)",
                  number, keys, last);
}

/* Finds the one key of the table on top of the stack that names an operation, and pushes its
 * value. Other keys are the user's. */
static const struct known_waitable *search_case(lua_State *L, struct runtime *runtime, int table,
                                                int number)
{
    const struct known_waitable *found = NULL;
    lua_pushnil(L);
    while (lua_next(L, table)) {
        const struct known_waitable *kind = find_by_key(runtime->select, lua_topointer(L, -2));
        if (kind == NULL) {
            lua_pop(L, 1);
            continue;
        }
        if (found != NULL) {
            argument_fail(L, runtime, &select_usage, "case %d has both '%s' and '%s'", number,
                          found->waitable->key, kind->waitable->key);
        }
        found = kind;
        lua_pushvalue(L, -2);
    }
    if (found == NULL)
        reject_keyless(L, runtime, number);
    lua_remove(L, -2);
    return found;
}

/* Pushes the case's object. */
static const struct known_waitable *read_operation(lua_State *L, struct runtime *runtime,
                                                   struct select_case *option, int number)
{
    const struct select_memory *memory = runtime->select;
    const struct known_waitable *first = search_case(L, runtime, option->index - 1, number);
    for (const struct known_waitable *kind = first;
         kind < memory->waitables + memory->waitable_count; kind++) {
        if (kind->key.address == first->key.address &&
            (option->object = kind->waitable->test(L, option->index)) != NULL)
            return kind;
    }
    argument_fail(L, runtime, &select_usage, "case %d: '%s' must be a %s, got %s", number,
                  first->waitable->key, first->waitable->noun, argument_describe(L, option->index));
}

/* Returns the new top of the stack. */
static int read_case(lua_State *L, struct runtime *runtime, struct select_case *option, int number,
                     int top, bool may_wait)
{
    struct select_memory *memory = runtime->select;
    int table = top + 1;
    if (unlikely(vm_rawgeti_type(L, 1, number) != LUA_TTABLE)) {
        argument_fail(L, runtime, &select_usage,
                      "case %d must be a table such as {get = channel}, got %s", number,
                      argument_describe(L, table));
    }
    top = option->index = table + 1;
    const struct known_waitable *kind = read_operation(L, runtime, option, number);
    option->waitable = kind->waitable;
    if (option->waitable->sends) {
        push_field(L, table, &memory->value);
        top++;
    }
    if (unlikely(option->waitable->prepare != NULL))
        option->waitable->prepare(L, option->object, option->waitable->sends ? top : 0, may_wait);
    return top;
}

/* The cases are `stride` bytes apart. */
struct case_list {
    char *first;
    size_t stride;
    int count;
};

static ALWAYS_INLINE struct select_case *case_at(struct case_list cases, int position)
{
    return (struct select_case *)(cases.first + (size_t)position * cases.stride);
}

/* One of the ready cases, each as likely as the others unless there is a priority; or -1. */
static ALWAYS_INLINE int choose(lua_State *L, struct runtime *runtime, struct case_list cases)
{
    int chosen = -1;
    uint32_t ready_count = 0;
    for (int i = 0; i < cases.count; i++) {
        const struct select_case *option = case_at(cases, i);
        if (!option->waitable->is_ready(option->object))
            continue;
        if (++ready_count == 2 && has_field(L, 1, &runtime->select->priority))
            break;
        if (ready_count == 1 || scheduler_random_below(&runtime->scheduler, ready_count) == 0)
            chosen = i;
    }
    return chosen;
}

/* Does a case that is ready and returns its position, or returns -1. */
static ALWAYS_INLINE int commit(lua_State *L, struct runtime *runtime, struct case_list cases,
                                enum attempt *attempt)
{
    int chosen;
    /* A finalizer, or another thread, can take what made a case ready. */
    while ((chosen = choose(L, runtime, cases)) >= 0) {
        const struct select_case *option = case_at(cases, chosen);
        *attempt = option->waitable->try_now(L, option->object, option->index, option->index + 1);
        if (*attempt != ATTEMPT_MUST_WAIT)
            break;
    }
    return chosen;
}

static int finish(lua_State *L, struct runtime *runtime, enum wait_status status);

static const struct waiting_call selecting = {.kind = {"fiber.select", CANCEL_ANY, false},
                                              .finish = finish};

static ALWAYS_INLINE int push_results(lua_State *L, struct runtime *runtime, struct case_list cases,
                                      int chosen, enum attempt attempt, enum wait_status status)
{
    if (chosen < 0 || attempt == ATTEMPT_CLOSED)
        waiting_check(L, runtime, &selecting.kind, status);
    if (chosen < 0) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, chosen + 1);
    lua_pushboolean(L, attempt == ATTEMPT_DONE);
    if (attempt != ATTEMPT_CLOSED && case_at(cases, chosen)->waitable->receives)
        lua_pushvalue(L, -3);
    else
        lua_pushnil(L);
    return 3;
}

static FLATTENED int finish(lua_State *L, struct runtime *runtime, enum wait_status status)
{
    struct lua_fiber *self = runtime_current(runtime);
    struct waiting_selection *selection = self->state;
    struct case_list cases = {(char *)&selection->cases[0].option, sizeof(struct waiting_case),
                              selection->count};
    enum attempt attempt = ATTEMPT_MUST_WAIT;
    int chosen = -1;
    if (status == WAIT_DONE || status == WAIT_CLOSED) {
        const struct waiting_case *winner =
            container_of(self->fiber.wait.winner, struct waiting_case, waiter);
        const struct select_case *option = &winner->option;
        chosen = (int)(winner - selection->cases);
        attempt = option->waitable->finish(L, runtime, option->object, option->index, status);
    } else if (wait_may_retry(status)) {
        chosen = commit(L, runtime, cases, &attempt);
        waitable_note_retry(&self->fiber, chosen >= 0 ? attempt : ATTEMPT_MUST_WAIT);
    }
    if (selection->has_offers)
        message_drop(L, self);
    return push_results(L, runtime, cases, chosen, attempt, status);
}

static ALWAYS_INLINE int count_offers(const struct select_case *options, int count)
{
    int offer_count = 0;
    for (int i = 0; i < count; i++)
        offer_count += options[i].waitable->sends;
    return offer_count;
}

/* Queues the waiters. With several offers, the table for them is on top of the stack. */
static ALWAYS_INLINE void enqueue_all(lua_State *L, struct runtime *runtime,
                                      const struct waiting_call *call,
                                      const struct select_case *options, int count, int offer_count)
{
    struct fiber *self = waiting_prepare_for(L, runtime, call);
    struct waiting_selection *selection =
        waiting_state(L, runtime, sizeof(*selection) + (size_t)count * sizeof(struct waiting_case));
    selection->count = count;
    selection->has_offers = offer_count > 0;
    for (int i = 0, offer = 0; i < count; i++) {
        struct waiting_case *waiting = &selection->cases[i];
        waiting->option = options[i];
        if (options[i].waitable->sends) {
            lua_pushvalue(L, options[i].index + 1);
            waiting->waiter.offer = offer_count > 1 ? ++offer : 0;
        }
        options[i].waitable->enqueue(options[i].object, self, &waiting->waiter);
        if (offer_count > 1 && options[i].waitable->sends)
            lua_rawseti(L, -2, offer);
    }
    if (offer_count > 0) {
        message_store(L, lua_fiber_of(self));
        self->wait.reason = "fiber.select:put";
    }
}

static ALWAYS_INLINE int run(lua_State *L, struct runtime *runtime, const struct waiting_call *call,
                             struct select_case *options, int count, nanos timeout)
{
    struct case_list cases = {(char *)options, sizeof(*options), count};
    enum attempt attempt = ATTEMPT_MUST_WAIT;
    int chosen = commit(L, runtime, cases, &attempt);
    int offer_count = chosen < 0 ? count_offers(options, count) : 0;
    if (unlikely(offer_count > 1 && timeout > 0)) {
        /* That can run a finalizer, which may make a case ready. */
        lua_createtable(L, offer_count, 0);
        int offers = lua_gettop(L);
        chosen = commit(L, runtime, cases, &attempt);
        if (chosen < 0)
            lua_settop(L, offers);
    }
    if (chosen >= 0 || timeout == 0)
        return push_results(L, runtime, cases, chosen, attempt, WAIT_TIMED_OUT);
    enqueue_all(L, runtime, call, options, count, offer_count);
    return waiting_suspend(L, runtime, call, timeout);
}

int select_run_briskly(lua_State *L, struct runtime *runtime, struct select_case *options,
                       int count, nanos timeout)
{
    static const struct waiting_call call = {{"fiber.select", CANCEL_ANY, false}, finish, true};
    int result = run(L, runtime, &call, options, count, timeout);
    for (; result > 0 && result < 3; result++)
        lua_pushnil(L);
    return waiting_confirm(L, result);
}

/* Counts the cases by their keys, as `#` may stop at a nil and hide those after it. */
static size_t count_cases(lua_State *L, struct runtime *runtime, nanos timeout)
{
    size_t count = 0;
    bool has_other_keys = false;
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) {
        if (likely(lua_type(L, -2) == LUA_TNUMBER)) {
            count++;
            continue;
        }
        const void *key = lua_topointer(L, -2);
        has_other_keys |= key != runtime->select->priority.address;
        if (key == runtime->select->timeout.address && timeout == FOREVER)
            argument_fail(L, runtime, &select_usage,
                          "the timeout is the second argument, not a key of cases");
    }
    /* With no case a select is a sleep, but select({get = channel}, 1) is a mistake. */
    if (count == 0 && has_other_keys)
        argument_fail(L, runtime, &select_usage, "cases must be a list, as in {{get = channel}}");
    if (count == 0 && timeout == FOREVER)
        argument_fail(L, runtime, &select_usage, "cases is empty, and there is no timeout");
    if (count > MOST_CASES)
        argument_fail(L, runtime, &select_usage, "at most %d cases are allowed", MOST_CASES);
    return count;
}

static FLATTENED int select_cases(lua_State *L)
{
    const struct usage *usage = &select_usage;
    struct runtime *runtime = runtime_of(L);
    if (!lua_istable(L, 1))
        argument_fail(L, runtime, usage, "cases must be a table, got %s", argument_describe(L, 1));
    int top = lua_gettop(L);
    nanos timeout = top == 1 ? FOREVER : argument_timeout(L, runtime, 2, usage);
    waiting_share_thread(L, runtime, timeout);
    size_t count = count_cases(L, runtime, timeout);

    struct select_case few[FEW_CASES];
    struct select_case *options = few;
    if (count > 2)
        luaL_checkstack(L, (int)count * SLOTS_PER_CASE + LUA_MINSTACK, "too many cases");
    if (count > FEW_CASES) {
        options = vm_new_userdata(L, count * sizeof(*options));
        top++;
    }
    for (int i = 0; i < (int)count; i++)
        top = read_case(L, runtime, &options[i], i + 1, top, timeout > 0);
    return run(L, runtime, &selecting, options, (int)count, timeout);
}

static struct key new_key(lua_State *L, const char *name)
{
    lua_pushstring(L, name);
    const void *address = lua_topointer(L, -1);
    return (struct key){address, luaL_ref(L, LUA_REGISTRYINDEX)};
}

void select_add_waitable(lua_State *L, struct runtime *runtime, const struct waitable *waitable)
{
    struct select_memory *memory = runtime->select;
    ASSERT(memory->waitable_count < MOST_WAITABLES);
    struct key key = new_key(L, waitable->key);
    memory->waitables[memory->waitable_count++] = (struct known_waitable){waitable, key};
}

void select_open(lua_State *L, struct runtime *runtime)
{
    struct select_memory *memory = memset(vm_new_userdata(L, sizeof(*memory)), 0, sizeof(*memory));
    luaL_ref(L, LUA_REGISTRYINDEX);
    runtime->select = memory;
    memory->value = new_key(L, "value");
    memory->priority = new_key(L, "priority");
    memory->timeout = new_key(L, "timeout");
    waiting_push_function(L, runtime, select_cases);
    lua_setfield(L, -2, "select");
}
