/* lowlevel.cancel_scope: a region that any fiber can cancel, and that fibers can hang from. */
#include "lua/fiber/life.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/region.h"
#include "lua/vm/arguments.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"
#include "lua/wait/driver.h"

struct cancel_scope {
    const struct class_tag *tag;
    /* NULL unless it is running. */
    struct region *region;
    bool is_cancelled;
    /* If so, that is its attached table, and its anchor is the label of its node. */
    bool has_label;
};

static const struct class_tag scope_tag = {sizeof(struct cancel_scope)};

static struct cancel_scope *check_self(lua_State *L, const char *call)
{
    struct cancel_scope *scope = object_test(L, 1, &scope_tag);
    if (scope == NULL)
        argument_fail_self(L, runtime_of(L), &(struct usage){.text = call}, "cancel scope");
    return scope;
}

static void enter(lua_State *L, struct runtime *runtime)
{
    static const char call[] = "cancel_scope:run(fn, ...)";
    struct cancel_scope *scope = check_self(L, call);
    protect_check_callable(L, runtime, 2, call);
    if (scope->region != NULL)
        error_raise_misuse(L, runtime, "%s: it is running already", call);
    lua_pushvalue(L, 1);
    int anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    struct region *region = scope->region = region_push_new(L, runtime);
    lua_replace(L, 1);
    region->anchor = anchor;
    region->owner = &scope->region;
    cancel_enter(runtime->scheduler.current, &region->core.node, CANCEL_NODE_SCOPE);
    if (scope->has_label) {
        region->core.node.has_own_label = true;
        region->core.node.label = anchor;
    }
    if (scope->is_cancelled)
        cancel_node_cancel(&region->core.node, CANCEL_SCOPE);
    region->delays_end = !VM_HAS_COMPILER && runtime_is_in_main(runtime) &&
                         runtime->main.base == runtime->main.thread;
    if (region->delays_end)
        runtime_enter_run(runtime);
}

static int leave(lua_State *L, struct runtime *runtime, bool has_succeeded)
{
    bool delays_end = ((const struct region *)lua_touserdata(L, 1))->delays_end;
    bool absorbs = region_leave(L, runtime);
    if (delays_end)
        runtime_leave_run(L, runtime);
    if (has_succeeded)
        return lua_gettop(L) - 1;
    if (!absorbs || !error_is_cancellation(L, runtime, 3))
        protect_rethrow(L, runtime);
    lua_settop(L, 3);
    return 2;
}

void cancel_scope_cancel(struct cancel_scope *scope)
{
    scope->is_cancelled = true;
    if (scope->region != NULL)
        cancel_node_cancel(&scope->region->core.node, CANCEL_SCOPE);
}

static int method_cancel(lua_State *L)
{
    cancel_scope_cancel(check_self(L, "cancel_scope:cancel()"));
    return 0;
}

static int method_is_cancelled(lua_State *L)
{
    const struct cancel_scope *scope = check_self(L, "cancel_scope:is_cancelled()");
    lua_pushboolean(L, scope->region != NULL ? scope->region->core.node.pending != 0
                                             : scope->is_cancelled);
    return 1;
}

static int method_has_cancelled_part(lua_State *L)
{
    const struct region *region = check_self(L, "cancel_scope:has_cancelled_part()")->region;
    lua_pushboolean(L, region != NULL && (region->core.node.marks & MARK_CANCELLED_PART));
    return 1;
}

static int spawn_under(lua_State *L, struct cancel_node *parent, const char *call,
                       bool is_background)
{
    struct fiber *child = life_begin(L, runtime_of(L), call);
    scheduler_enqueue(child);
    child->root.is_background = is_background;
    cancel_node_move(&child->root, parent->kind != CANCEL_NODE_BASE ? parent : NULL);
    return 1;
}

static int spawn_in_scope(lua_State *L, const char *call, bool is_background)
{
    const struct cancel_scope *scope = check_self(L, call);
    if (scope->region == NULL)
        error_raise_misuse(L, runtime_of(L), "%s: it is not running", call);
    /* Its region anchors it, and no finalizer can make a fiber leave that. */
    lua_remove(L, 1);
    return spawn_under(L, &scope->region->core.node, call, is_background);
}

static int method_spawn(lua_State *L)
{
    return spawn_in_scope(L, "cancel_scope:spawn(fn, ...)", false);
}

static int method_background(lua_State *L)
{
    return spawn_in_scope(L, "cancel_scope:background(fn, ...)", true);
}

static int background_here(lua_State *L)
{
    return spawn_under(L, runtime_of(L)->scheduler.current->innermost,
                       "lowlevel.background(fn, ...)", true);
}

static const struct waiting_call joining;

static int await_children(lua_State *L, struct runtime *runtime, void *state,
                          enum wait_status status)
{
    (void)state;
    struct fiber *self = runtime->scheduler.current;
    driver_check(L, runtime, &joining.kind, status);
    struct fiber *child = cancel_node_youngest_fiber(self->innermost);
    if (child == NULL) {
        lua_pushboolean(L, !region_of(self->innermost)->has_lost_child);
        return 1;
    }
    driver_prepare(L, runtime);
    if (child->root.is_background) {
        list_each (link, &self->innermost->children)
            cancel_node_cancel(container_of(link, struct cancel_node, in_parent), CANCEL_SCOPE);
    }
    waitq_add(&child->joiners, self, &self->wait.own_waiter);
    return driver_wait_for(runtime, FOREVER);
}

/* Cancellation reaches the children through the tree, so this wait does not yield to it. */
static const struct waiting_call joining = {.kind = {.name = "fiber.scope"},
                                            .step = await_children};

static int method_join(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    const struct cancel_scope *scope = check_self(L, "cancel_scope:join()");
    if (scope->region == NULL || &scope->region->core.node != runtime->scheduler.current->innermost)
        error_raise_misuse(L, runtime, "cancel_scope:join(): it must be called directly under run");
    return driver_run(L, runtime, &joining, NULL, FOREVER);
}

static int method_isolate_children(lua_State *L)
{
    static const char call[] = "cancel_scope:isolate_children()";
    struct region *region = check_self(L, call)->region;
    if (region == NULL)
        error_raise_misuse(L, runtime_of(L), "%s: it is not running", call);
    region->isolates_children = true;
    return 0;
}

static int method_disown_caller(lua_State *L)
{
    struct region *region = check_self(L, "cancel_scope:disown_caller()")->region;
    struct cancel_node *node = region != NULL ? runtime_of(L)->scheduler.current->innermost : NULL;
    while (node != NULL && node->parent != &region->core.node)
        node = node->parent;
    bool is_under_child = node != NULL && node->kind == CANCEL_NODE_ROOT;
    if (is_under_child) {
        cancel_node_move(node, NULL);
        /* A join may be waiting for that very child. */
        struct fiber *owner = region->core.node.fiber;
        if (owner != NULL && owner->wait.kind == &joining.kind)
            wait_end(owner, WAIT_DONE);
    }
    lua_pushboolean(L, is_under_child);
    return 1;
}

static int push_enclosing(lua_State *L, struct cancel_node *node)
{
    while (node != NULL && node->kind != CANCEL_NODE_SCOPE)
        node = node->parent;
    lua_rawgeti(L, LUA_REGISTRYINDEX, node != NULL ? region_of(node)->anchor : LUA_NOREF);
    return 1;
}

static int method_parent(lua_State *L)
{
    const struct region *region = check_self(L, "cancel_scope:parent()")->region;
    return push_enclosing(L, region != NULL ? region->core.node.parent : NULL);
}

static int current_scope(lua_State *L)
{
    return push_enclosing(L, runtime_of(L)->scheduler.current->innermost);
}

static int current_label(lua_State *L)
{
    int anchor = runtime_of(L)->scheduler.current->innermost->label;
    lua_rawgeti(L, LUA_REGISTRYINDEX, anchor != 0 ? anchor : LUA_NOREF);
    if (anchor != 0)
        vm_push_attached(L, -1);
    return 1;
}

static int new_scope(lua_State *L)
{
    bool has_label = !lua_isnoneornil(L, 1);
    if (has_label && !lua_istable(L, 1)) {
        error_raise_misuse(L, runtime_of(L), "lowlevel.cancel_scope: label must be a table, got %s",
                           argument_describe(L, 1));
    }
    struct cancel_scope *scope = object_new(L, &scope_tag);
    object_set_class(L, &scope_tag);
    scope->has_label = has_label;
    if (has_label) {
        lua_pushvalue(L, 1);
        vm_attach(L, lua_gettop(L) - 1);
    }
    return 1;
}

void cancel_scope_open(lua_State *L, struct runtime *runtime)
{
    static const struct bracket bracket = {enter, leave};
    static const luaL_Reg functions[] = {
        {"cancel_scope", new_scope},
        {"background", background_here},
        {"current_scope", current_scope},
        {"current_label", current_label},
        {NULL, NULL},
    };
    static const luaL_Reg methods[] = {
        {"cancel", method_cancel},
        {"is_cancelled", method_is_cancelled},
        {"has_cancelled_part", method_has_cancelled_part},
        {"spawn", method_spawn},
        {"background", method_background},
        {"isolate_children", method_isolate_children},
        {"disown_caller", method_disown_caller},
        {"parent", method_parent},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
    object_define_class(L, runtime, &scope_tag, "fiber.cancel_scope", methods, NULL);
    lua_getfield(L, -1, "__index");
    protect_push_bracketed(L, runtime, &bracket);
    lua_setfield(L, -2, "run");
    static const struct waiting_function waits[] = {
        {"join", method_join, .parameters = 1, .results = 1}, {0}};
    driver_set_functions(L, runtime, waits);
    lua_pop(L, 2);
}
