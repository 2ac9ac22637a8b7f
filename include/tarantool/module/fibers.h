/* Fibers.
 * A `struct fiber *` is a number in disguise, so one that is out of date does no harm. */
#pragma once

struct fiber;
typedef int (*fiber_func)(va_list);

static inline double tarantool_token(const struct fiber *fiber)
{
    return (double)(uintptr_t)fiber;
}

static inline struct fiber *tarantool_fiber(double token)
{
    return (struct fiber *)(uintptr_t)token;
}

static inline int tarantool_call_without_arguments(fiber_func function, ...)
{
    va_list none;
    va_start(none, function);
    int result = function(none);
    va_end(none);
    return result;
}

/* Takes the fiber's function, and a pointer to the arguments of fiber_start or NULL. */
static inline int tarantool_fiber_main(lua_State *L)
{
    void *address = lua_touserdata(L, 1);
    va_list *arguments = (va_list *)lua_touserdata(L, 2);
    fiber_func function;
    memcpy(&function, &address, sizeof(function));
    lua_pushinteger(L, arguments != NULL ? function(*arguments)
                                         : tarantool_call_without_arguments(function));
    return 1;
}

/* The fiber does not exist for Lua, and has the id 0, until fiber_start or fiber_wakeup. */
static inline struct fiber *fiber_new(const char *name, fiber_func function)
{
    struct tarantool_call call = tarantool_begin("new", 0, 0);
    call.text = name;
    call.text_size = name != NULL ? strlen(name) : 0;
    call.function = tarantool_fiber_main;
    memcpy(&call.pointer, &function, sizeof(function));
    return tarantool_run(&call) ? tarantool_fiber(call.result) : NULL;
}

/* Runs it at once. It must read its arguments before it first waits. */
static inline void fiber_start(struct fiber *fiber, ...)
{
    struct tarantool_call call = tarantool_begin("start", tarantool_token(fiber), 0);
    va_list arguments;
    va_start(arguments, fiber);
    call.pointer = &arguments;
    tarantool_run(&call);
    va_end(arguments);
}

struct fiber_attr {
    size_t stack_size;
};

static inline size_t fiber_attr_getstacksize(const struct fiber_attr *attributes)
{
    return attributes != NULL ? attributes->stack_size
                              : (size_t)tarantool_ask("stack_size", 0, 0, 0);
}

static inline struct fiber_attr *fiber_attr_new(void)
{
    struct fiber_attr *attributes = (struct fiber_attr *)malloc(sizeof(*attributes));
    if (attributes != NULL)
        attributes->stack_size = fiber_attr_getstacksize(NULL);
    return attributes;
}

static inline void fiber_attr_delete(struct fiber_attr *attributes)
{
    free(attributes);
}

static inline int fiber_attr_setstacksize(struct fiber_attr *attributes, size_t stack_size)
{
    attributes->stack_size = stack_size;
    return 0;
}

/* All fibers have the stack size of fiber.configure, so it fails if more is asked for. */
static inline struct fiber *fiber_new_ex(const char *name, const struct fiber_attr *attributes,
                                         fiber_func function)
{
    if (fiber_attr_getstacksize(attributes) <= fiber_attr_getstacksize(NULL))
        return fiber_new(name, function);
    errno = ENOMEM;
    return NULL;
}

static inline struct fiber *fiber_self(void)
{
    return tarantool_fiber(tarantool_ask("self", 0, 0, 0));
}

static inline struct fiber *fiber_find(uint64_t id)
{
    return tarantool_fiber(tarantool_ask("find", (double)id, 0, 0));
}

/* Here and below, NULL is the running fiber. */
static inline uint64_t fiber_id(const struct fiber *fiber)
{
    return (uint64_t)tarantool_ask("id", tarantool_token(fiber), 0, 0);
}

static inline uint64_t fiber_csw(const struct fiber *fiber)
{
    return (uint64_t)tarantool_ask("csw", tarantool_token(fiber), 0, 0);
}

/* Valid until the fiber ends, or the next call for it after it is renamed. */
static inline const char *fiber_name(const struct fiber *fiber)
{
    struct tarantool_call call = tarantool_begin("name", tarantool_token(fiber), 0);
    return tarantool_run(&call) && call.pointer_result != NULL ? (const char *)call.pointer_result
                                                               : "";
}

static inline void fiber_set_name_n(struct fiber *fiber, const char *name, uint32_t size)
{
    struct tarantool_call call = tarantool_begin("set_name", tarantool_token(fiber), 0);
    call.text = name;
    call.text_size = size;
    tarantool_run(&call);
}

static inline void fiber_set_ctx(struct fiber *fiber, void *context)
{
    struct tarantool_call call = tarantool_begin("set_context", tarantool_token(fiber), 0);
    call.pointer = context;
    tarantool_run(&call);
}

static inline void *fiber_get_ctx(struct fiber *fiber)
{
    struct tarantool_call call = tarantool_begin("context", tarantool_token(fiber), 0);
    return tarantool_run(&call) ? (void *)call.pointer_result : NULL;
}

static inline void fiber_wakeup(struct fiber *fiber)
{
    tarantool_ask("wakeup", tarantool_token(fiber), 0, 0);
}

static inline void fiber_cancel(struct fiber *fiber)
{
    tarantool_ask("cancel", tarantool_token(fiber), 0, 0);
}

/* As in Tarantool 3, it changes nothing. */
static inline bool fiber_set_cancellable(bool is_cancellable)
{
    (void)is_cancellable;
    return true;
}

static inline void fiber_set_joinable(struct fiber *fiber, bool is_joinable)
{
    tarantool_ask("set_joinable", tarantool_token(fiber), is_joinable, 0);
}

/* What the fiber's function has returned; -1 after the timeout, or an error in a Lua fiber. */
static inline int fiber_join_timeout(struct fiber *fiber, double timeout)
{
    return (int)tarantool_ask("join", tarantool_token(fiber), timeout, -1);
}

static inline int fiber_join(struct fiber *fiber)
{
    return fiber_join_timeout(fiber, 1e300);
}

static inline bool fiber_is_cancelled(void)
{
    lua_State *L = luaT_state();
    return L == NULL || !lua_checkstack(L, 1) || fiber_api_for_tarantool()->is_cancelled(L) != 0;
}

/* Waits for fiber_wakeup or a cancellation. */
static inline void fiber_yield(void)
{
    tarantool_ask("suspend", 0, 0, 0);
}

static inline void fiber_sleep(double seconds)
{
    tarantool_ask("sleep", seconds, 0, 0);
}

static inline void fiber_reschedule(void)
{
    fiber_sleep(0);
}
