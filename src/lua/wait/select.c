/* fiber.select: commits one case that is ready, or else waits in all their queues at once. It knows
 * cases only as waitables. They are read once, and what they name stays on the stack, so changing
 * the table during the wait is harmless. */
#include <string.h>

#include "lua/vm/arguments.h"
#include "lua/wait/waitable.h"

enum {
    MOST_CASES = 1024,
    /* Up to this many need no allocation. */
    FEW_CASES = 8,
    /* A case's table, its key, its object, and its message. */
    SLOTS_PER_CASE = 4,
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

struct select_case {
    const struct waitable *waitable;
    void *object;
    /* Where the object is on the stack. What the case sends is just above it. */
    int index;
    struct waiter waiter;
};

/* The step's state. While it is read, it is a userdata or on the C stack, since a finalizer may
 * make a select of its own. For the wait it moves to driver_memory. */
struct selection {
    int count;
    int offer_count;
    /* With several offers: where on the stack the table for them is. */
    int offers_index;
    bool has_priority;
    bool may_wait;
    struct select_case cases[];
};

static size_t size_of(int case_count)
{
    return sizeof(struct selection) + (size_t)case_count * sizeof(struct select_case);
}

static const struct usage select_usage = {.text = "fiber.select(cases [, timeout])"};

static ALWAYS_INLINE void push_field(lua_State *L, int table, const struct key *key)
{
    lua_rawgeti(L, LUA_REGISTRYINDEX, key->reference);
    lua_rawget(L, table);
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

/* Finds the one key of the table on top of the stack that names an operation, and pushes it
 * and its value. Other keys are the user's. */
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
    return found;
}

/* Pushes the case's object. */
static const struct known_waitable *read_operation(lua_State *L, struct runtime *runtime,
                                                   struct select_case *option, int number)
{
    const struct select_memory *memory = runtime->select;
    const struct known_waitable *first = search_case(L, runtime, option->index - 2, number);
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
                     int top)
{
    struct select_memory *memory = runtime->select;
    int table = top + 1;
    if (unlikely(vm_rawgeti_type(L, 1, number) != LUA_TTABLE)) {
        argument_fail(L, runtime, &select_usage,
                      "case %d must be a table such as {get = channel}, got %s", number,
                      argument_describe(L, table));
    }
    top = option->index = table + 2;
    const struct known_waitable *kind = read_operation(L, runtime, option, number);
    option->waitable = kind->waitable;
    if (option->waitable->sends) {
        push_field(L, table, &memory->value);
        top++;
    }
    if (unlikely(option->waitable->prepare != NULL))
        option->waitable->prepare(L, option->object, option->waitable->sends ? top : 0);
    return top;
}

/* One of the ready cases, each as likely as the others unless there is a priority; or NULL. */
static struct select_case *choose(struct runtime *runtime, struct selection *selection)
{
    struct select_case *chosen = NULL;
    uint32_t ready_count = 0;
    for (int i = 0; i < selection->count; i++) {
        struct select_case *option = &selection->cases[i];
        if (!option->waitable->is_ready(option->object))
            continue;
        if (++ready_count == 2 && selection->has_priority)
            break;
        if (ready_count == 1 || scheduler_random_below(&runtime->scheduler, ready_count) == 0)
            chosen = option;
    }
    return chosen;
}

static int enqueue_all(lua_State *L, struct runtime *runtime, const struct selection *read)
{
    struct fiber *self = driver_prepare(L, runtime);
    size_t size = size_of(read->count);
    struct selection *selection = memcpy(driver_memory(L, runtime, size), read, size);
    bool has_list = selection->offer_count > 1;
    if (has_list)
        lua_pushvalue(L, selection->offers_index);
    for (int i = 0, offer = 0; i < selection->count; i++) {
        struct select_case *option = &selection->cases[i];
        if (option->waitable->sends) {
            lua_pushvalue(L, option->index + 1);
            option->waiter.offer = has_list ? ++offer : 0;
        }
        option->waitable->enqueue(option->object, self, &option->waiter);
        if (has_list && option->waitable->sends)
            lua_rawseti(L, -2, offer);
    }
    if (selection->offer_count > 0) {
        message_store(L, lua_fiber_of(self));
        self->wait.reason = "fiber.select:put";
    }
    return WAIT;
}

static const struct waiting_call selecting;

/* `state` is the selection as it was read; after a wait, that is gone and its copy counts. */
static int step(lua_State *L, struct runtime *runtime, void *state, enum wait_status status)
{
    struct lua_fiber *self = runtime_current(runtime);
    struct selection *selection = status == WAIT_NOT_BEGUN ? state : self->memory;
    struct select_case *chosen = NULL;
    enum attempt attempt = ATTEMPT_MUST_WAIT;
    if (status == WAIT_DONE || status == WAIT_CLOSED) {
        chosen = container_of(self->fiber.wait.winner, struct select_case, waiter);
        attempt = chosen->waitable->finish(L, runtime, chosen->object, chosen->index, status);
    }
    if (status != WAIT_NOT_BEGUN && selection->offer_count > 0)
        message_drop(L, self);
    /* A finalizer, or another thread, can take what made a case ready. */
    while (attempt == ATTEMPT_MUST_WAIT && wait_may_attempt(status) &&
           (chosen = choose(runtime, selection)) != NULL)
        attempt = chosen->waitable->try_now(L, chosen->object, chosen->index, chosen->index + 1);
    if (chosen == NULL && status == WAIT_NOT_BEGUN && selection->may_wait)
        return enqueue_all(L, runtime, selection);
    for (int i = 0; status != WAIT_NOT_BEGUN && i < selection->count; i++) {
        const struct select_case *option = &selection->cases[i];
        if (unlikely(option->waitable->pass_over != NULL) && option != chosen)
            option->waitable->pass_over(option->object);
    }
    waitable_note_attempt(&self->fiber, status, attempt);
    if (attempt >= ATTEMPT_CLOSED)
        driver_check(L, runtime, &selecting.kind, status);
    if (chosen == NULL) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, chosen - selection->cases + 1);
    lua_pushboolean(L, attempt == ATTEMPT_DONE);
    if (attempt != ATTEMPT_CLOSED && chosen->waitable->receives)
        lua_pushvalue(L, -3);
    else
        lua_pushnil(L);
    return 3;
}

static const struct waiting_call selecting = {.kind = {"fiber.select", CANCEL_ANY, false},
                                              .step = step};

/* Counts the cases by their keys, as `#` may stop at a nil and hide those after it. */
static int count_cases(lua_State *L, struct runtime *runtime, nanos timeout, bool *has_priority)
{
    int count = 0;
    bool has_other_keys = false;
    for (lua_pushnil(L); lua_next(L, 1); lua_pop(L, 1)) {
        if (likely(lua_type(L, -2) == LUA_TNUMBER)) {
            count++;
            continue;
        }
        const void *key = lua_topointer(L, -2);
        if (key == runtime->select->priority.address)
            *has_priority = lua_toboolean(L, -1);
        else
            has_other_keys = true;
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

union few_cases {
    struct selection selection;
    char room[sizeof(struct selection) + FEW_CASES * sizeof(struct select_case)];
};

static FLATTENED int select_cases(lua_State *L)
{
    const struct usage *usage = &select_usage;
    struct runtime *runtime = runtime_of(L);
    if (!lua_istable(L, 1))
        argument_fail(L, runtime, usage, "cases must be a table, got %s", argument_describe(L, 1));
    int top = lua_gettop(L);
    nanos timeout = lua_isnoneornil(L, 2) ? FOREVER : argument_timeout(L, runtime, 2, usage);
    bool has_priority = false;
    int count = count_cases(L, runtime, timeout, &has_priority);

    union few_cases few;
    struct selection *selection = &few.selection;
    if (count > 3)
        luaL_checkstack(L, count * SLOTS_PER_CASE + LUA_MINSTACK, "too many cases");
    if (count > FEW_CASES) {
        selection = vm_new_userdata(L, size_of(count));
        top++;
    }
    *selection =
        (struct selection){.count = count, .has_priority = has_priority, .may_wait = timeout > 0};
    for (int i = 0; i < count; i++) {
        top = read_case(L, runtime, &selection->cases[i], i + 1, top);
        selection->offer_count += selection->cases[i].waitable->sends;
    }
    if (selection->offer_count > 1 && timeout > 0) {
        lua_createtable(L, selection->offer_count, 0);
        selection->offers_index = ++top;
    }
    /* Only now, as the fibers that run meanwhile may change the table. */
    driver_share_thread(L, runtime, timeout);
    driver_reserve_values(L, runtime, top);
    return driver_run(L, runtime, &selecting, selection, timeout);
}

FLATTENED int select_among(lua_State *L, const struct waitable *waitable)
{
    struct runtime *runtime = runtime_of(L);
    nanos timeout = lua_isnil(L, 2) ? FOREVER : argument_timeout(L, runtime, 2, &select_usage);
    driver_share_thread(L, runtime, timeout);
    union few_cases few;
    struct selection *selection = &few.selection;
    *selection = (struct selection){.has_priority = lua_toboolean(L, 1), .may_wait = timeout > 0};
    void *object;
    for (int index = 3; (object = waitable->test(L, index)) != NULL; index++) {
        selection->cases[selection->count++] =
            (struct select_case){.waitable = waitable, .object = object, .index = index};
    }
    lua_settop(L, 2 + selection->count);
    return driver_run(L, runtime, &selecting, selection, timeout);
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
    static const struct waiting_function functions[] = {
        {"select", select_cases, .parameters = 2, .results = 3}, {0}};
    driver_set_functions(L, runtime, functions);
}
