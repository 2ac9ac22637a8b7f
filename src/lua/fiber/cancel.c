/* Cancelling fibers, and running a function under a deadline, a shield or a scope's node. */
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/waiting.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

/* Lets Lua code reach a scope's node, which lies on a C stack. */
struct token {
    const struct class_tag *tag;
    /* NULL once the scope is left. */
    struct cancel_node *node;
};

/* Every node of the kind CANCEL_NODE_SCOPE is one of these. */
struct scope_node {
    struct cancel_node node;
    struct token *token;
};

static const struct class_tag token_tag = {sizeof(struct token)};

static int check_cancelled(lua_State *L, struct runtime *runtime)
{
    if (fiber_cancellation(runtime->scheduler.current) != 0)
        error_raise_cancelled(L, runtime);
    return 0;
}

static int fiber_cancel(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct handle *handle = handle_check_present(L, runtime, 1);
    if (handle->state == HANDLE_LIVE)
        cancel_node_cancel(&handle->carrier->fiber.root, CANCEL_FIBER);
    return check_cancelled(L, runtime);
}

/* abort(f): cancels it as a scope would, which ends a join too. Never raises for a handle. */
static int abort_fiber(lua_State *L)
{
    const struct handle *handle = handle_check(L, runtime_of(L), 1);
    if (handle->state == HANDLE_LIVE)
        cancel_node_cancel(&handle->carrier->fiber.root, CANCEL_SCOPE);
    return 0;
}

static int fiber_testcancel(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (lua_gettop(L) != 0)
        error_raise_misuse(L, runtime, "fiber.testcancel(): bad arguments: it takes none");
    cancel_check_deadlines(runtime->scheduler.current);
    return check_cancelled(L, runtime);
}

static int is_cancelled(lua_State *L)
{
    lua_pushboolean(L, fiber_cancellation(runtime_of(L)->scheduler.current) != 0);
    return 1;
}

static int fiber_with_timeout(lua_State *L)
{
    static const struct usage usage = {.text = "fiber.with_timeout(seconds, fn, ...)"};
    struct runtime *runtime = runtime_of(L);
    nanos timeout = argument_timeout(L, runtime, 1, &usage);
    protect_check_callable(L, runtime, 2, usage.text);
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_replace(L, 1);

    struct cancel_deadline deadline;
    cancel_enter_deadline(runtime->scheduler.current, &deadline, timeout);
    bool has_succeeded = protect_call(L, runtime);
    bool absorbs = cancel_node_absorbs(&deadline.node);
    /* In a resumable, the fiber that leaves may not be the one that entered. */
    cancel_leave(runtime->scheduler.current, &deadline.node);

    if (unlikely(!has_succeeded)) {
        if (!absorbs || !error_is_cancellation(L, runtime, 2))
            protect_rethrow(L, runtime);
        lua_settop(L, 1);
        error_push_timed_out(L, runtime);
    }
    protect_set_first(L, has_succeeded);
    return lua_gettop(L);
}

/* Calls the function at index 1 under `node`, and returns as it does. */
static int call_under(lua_State *L, struct runtime *runtime, struct cancel_node *node,
                      enum cancel_node_kind kind, struct token *token)
{
    runtime_push(L, runtime, KEPT_TRACEBACK_HANDLER);
    lua_insert(L, 1);
    cancel_enter(runtime->scheduler.current, node, kind);
    token->node = node;
    bool has_succeeded = protect_call(L, runtime);
    token->node = NULL;
    cancel_leave(runtime->scheduler.current, node);
    if (!has_succeeded)
        protect_rethrow(L, runtime);
    return lua_gettop(L) - 1;
}

static int fiber_shield(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    protect_check_callable(L, runtime, 1, "fiber.shield(fn, ...)");
    struct cancel_node node;
    struct token unused;
    return call_under(L, runtime, &node, CANCEL_NODE_SHIELD, &unused);
}

static int new_token(lua_State *L)
{
    object_new(L, &token_tag);
    return 1;
}

static struct token *check_token(lua_State *L, int index)
{
    struct token *token = object_test(L, index, &token_tag);
    if (token == NULL)
        error_raise_misuse(L, runtime_of(L), "token expected");
    return token;
}

/* under_token(fn, token): calls fn(token). The caller keeps the token alive meanwhile. */
static int under_token(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    protect_check_callable(L, runtime, 1, "fiber.scope(fn)");
    struct scope_node scope = {.token = check_token(L, 2)};
    return call_under(L, runtime, &scope.node, CANCEL_NODE_SCOPE, scope.token);
}

/* The node of the token at index 1, or NULL. */
static struct cancel_node *node_of_token(lua_State *L)
{
    struct cancel_node *node = check_token(L, 1)->node;
    return runtime_of(L)->is_closed ? NULL : node;
}

/* key_of_token(token) -> what stands for it in the table of find_enclosing */
static int key_of_token(lua_State *L)
{
    lua_pushlightuserdata(L, check_token(L, 1));
    return 1;
}

/* find_enclosing(values [, token]) -> the value for the innermost token that has one, of those
 * around `token`, or else around the caller */
static int find_enclosing(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    struct cancel_node *node = runtime_of(L)->scheduler.current->innermost;
    if (!lua_isnoneornil(L, 2)) {
        node = check_token(L, 2)->node;
        node = node != NULL ? node->parent : NULL;
    }
    for (; node != NULL; node = node->parent) {
        if (node->kind != CANCEL_NODE_SCOPE)
            continue;
        lua_pushlightuserdata(L, container_of(node, struct scope_node, node)->token);
        lua_rawget(L, 1);
        if (!lua_isnil(L, -1))
            return 1;
        lua_pop(L, 1);
    }
    lua_pushnil(L);
    return 1;
}

static int cancel_token(lua_State *L)
{
    struct cancel_node *node = node_of_token(L);
    if (node != NULL)
        cancel_node_cancel(node, CANCEL_SCOPE);
    return 0;
}

static int is_token_cancelled(lua_State *L)
{
    const struct cancel_node *node = node_of_token(L);
    lua_pushboolean(L, node == NULL || node->pending != 0);
    return 1;
}

/* adopt(token, f): hangs a fiber that has not run yet from the token's node. The child of a daemon
 * is a daemon, or it would keep the process alive in its parent's stead. */
static int adopt(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct cancel_node *node = node_of_token(L);
    const struct handle *handle = handle_check(L, runtime, 2);
    luaL_argcheck(L, node != NULL && handle->state == HANDLE_LIVE, 1, "the scope has ended");
    cancel_node_move(&handle->carrier->fiber.root, node);
    handle->carrier->fiber.root.owes_outcome = true;
    const struct fiber *owner = cancel_node_owner(node);
    fiber_set_daemon(&handle->carrier->fiber, owner != NULL && owner->is_daemon);
    return 0;
}

/* The last call of a fiber that was adopted. */
static int confirm_outcome(lua_State *L)
{
    runtime_of(L)->scheduler.current->root.owes_outcome = false;
    return 0;
}

/* join_children(token) -> whether all confirmed their outcome, once no fiber hangs from its node.
 * Cancellation reaches them through the tree, so this wait does not yield to it. */
static int join_children(lua_State *L)
{
    static const struct wait_kind kind = {.name = "fiber.scope"};
    struct runtime *runtime = runtime_of(L);
    const struct cancel_node *node = node_of_token(L);
    luaL_argcheck(L, node == runtime->scheduler.current->innermost, 1, "not the innermost scope");
    struct fiber *child;
    while ((child = cancel_node_youngest_fiber(node)) != NULL)
        waiting_check(L, runtime, &kind, waiting_in(L, runtime, &child->joiners, &kind, FOREVER));
    lua_pushboolean(L, !node->has_lost_child);
    return 1;
}

/* forward_interrupt(err): see interpreter_forward_interrupt. */
static int forward_interrupt(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    if (!runtime_is_in_main(runtime))
        interpreter_forward_interrupt(L, runtime, 1);
    return 0;
}

void cancel_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg methods[] = {
        {"cancel", fiber_cancel},
        {"testcancel", fiber_testcancel},
        {NULL, NULL},
    };
    static const luaL_Reg functions[] = {
        {"with_timeout", fiber_with_timeout},
        {"shield", fiber_shield},
        {"abort", abort_fiber},
        {"is_cancelled", is_cancelled},
        {"new_token", new_token},
        {"under_token", under_token},
        {"key_of_token", key_of_token},
        {"find_enclosing", find_enclosing},
        {"cancel_token", cancel_token},
        {"is_token_cancelled", is_token_cancelled},
        {"adopt", adopt},
        {"confirm_outcome", confirm_outcome},
        {"forward_interrupt", forward_interrupt},
        {"join_children", join_children},
        {NULL, NULL},
    };
    handle_add_methods(L, runtime, methods);
    runtime_set_functions(L, runtime, functions);
}
