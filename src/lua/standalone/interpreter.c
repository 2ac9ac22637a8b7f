#include "lua/standalone/interpreter.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "lua/fiber/handle.h"
#include "lua/standalone/parts.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"

#define INTERRUPTED "interrupted!"

enum { DEEPEST_SEARCH = 200 };

/* lua_getstack costs as much as the level is deep, so this searches by halves. */
static bool find_bottom_frame(lua_State *thread, lua_Debug *frame)
{
    int present = -1;
    int absent = 8;
    while (lua_getstack(thread, absent, frame)) {
        present = absent;
        absent *= 2;
    }
    while (absent - present > 1) {
        int middle = (present + absent) / 2;
        if (lua_getstack(thread, middle, frame))
            present = middle;
        else
            absent = middle;
    }
    return present >= 0 && lua_getstack(thread, present, frame);
}

static int type_of_local(lua_State *thread, lua_Debug *frame, int number)
{
    if (lua_getlocal(thread, frame, number) == NULL)
        return LUA_TNONE;
    int type = lua_type(thread, -1);
    lua_pop(thread, 1);
    return type;
}

/* The number of the local in which the interpreter keeps its message handler, or 0. */
static int find_message_handler(lua_State *thread, lua_Debug *frame)
{
    for (int number = 1; lua_getlocal(thread, frame, number) != NULL; number++) {
        bool is_handler = lua_iscfunction(thread, -1);
        lua_pop(thread, 1);
        if (is_handler)
            return number;
    }
    return 0;
}

/* Both interpreters run everything from one C function, with telltale arguments. */
static lua_CFunction find_entry(lua_State *thread)
{
    lua_Debug frame;
    if (!lua_checkstack(thread, 1) || !find_bottom_frame(thread, &frame))
        return NULL;
    bool has_arguments = true;
    for (int i = 0; i < (int)length_of(VM_ENTRY_ARGUMENTS); i++)
        has_arguments &= type_of_local(thread, &frame, i + 1) == VM_ENTRY_ARGUMENTS[i];
    if (!has_arguments || find_message_handler(thread, &frame) == 0)
        return NULL;
    lua_getinfo(thread, "f", &frame);
    lua_CFunction entry = lua_tocfunction(thread, -1);
    lua_pop(thread, 1);
    return entry;
}

/* Entry `position` of the table on top of the stack, which keeps it alive; or NULL. */
static const char *argument_at(lua_State *L, int position)
{
    lua_rawgeti(L, -1, position);
    const char *argument = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
    lua_pop(L, 1);
    return argument;
}

/* With `arg` on top of the stack. The options come before a script, or else after the program. */
static bool is_repl(lua_State *L)
{
    int step = argument_at(L, -1) != NULL ? -1 : 1;
    bool has_code = step < 0;
    const char *option;
    for (int position = step; (option = argument_at(L, position)) != NULL; position += step) {
        if (strcmp(option, "-i") == 0)
            return true;
        has_code |= strncmp(option, "-e", 2) == 0;
    }
    return !has_code && isatty(STDIN_FILENO);
}

static bool is_interrupt_handled(struct sigaction *action)
{
    sigaction(SIGINT, NULL, action);
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

bool interpreter_is_in_chunk(const lua_State *caller, const struct runtime *runtime)
{
    lua_State *thread = runtime->main.thread;
    lua_Debug frame;
    if (thread != NULL)
        return lua_getstack(thread, thread == caller ? 2 : 1, &frame);
    /* It handles SIGINT only meanwhile. */
    struct sigaction action;
    return is_interrupt_handled(&action);
}

/* Stands in for the interpreter's hook where that is global, and would stop any fiber. */
static void interrupt_main_only(lua_State *L, lua_Debug *event)
{
    (void)event;
    struct runtime *runtime = runtime_find(L);
    if (runtime_is_in_main(runtime))
        interpreter_raise_interrupt(L, runtime);
}

static void aim_interrupt_at_main(struct runtime *runtime)
{
    if (VM_HAS_GLOBAL_HOOK)
        lua_sethook(runtime->interpreter.hooked_thread, interrupt_main_only, VM_INTERRUPT_MASK, 1);
}

/* The interpreter's handler only sets a hook and resets SIGINT, so those are the signs. */
bool interpreter_is_interrupted(struct runtime *runtime)
{
    lua_State *thread = runtime->interpreter.hooked_thread;
    if (likely(lua_gethookmask(thread) != VM_INTERRUPT_MASK) || lua_gethookcount(thread) != 1)
        return false;
    struct sigaction action;
    if (is_interrupt_handled(&action))
        return false;
    aim_interrupt_at_main(runtime);
    return true;
}

void interpreter_raise_interrupt(lua_State *L, struct runtime *runtime)
{
    lua_sethook(runtime->interpreter.hooked_thread, NULL, 0, 0);
    script_end_repair(runtime);
    vm_resync(L, runtime->kept[KEPT_EMPTY_FUNCTION]);
    lua_pushliteral(L, INTERRUPTED);
    error_raise_top(L, runtime);
}

bool interpreter_forward_interrupt(lua_State *L, struct runtime *runtime, int index)
{
    if (!runtime->interpreter.is_present || lua_type(L, index) != LUA_TSTRING)
        return false;
    struct sigaction action;
    if (strstr(lua_tostring(L, index), INTERRUPTED) == NULL || is_interrupt_handled(&action))
        return false;
    aim_interrupt_at_main(runtime);
    return interpreter_is_interrupted(runtime);
}

static int describe_uncaught(lua_State *L)
{
    if (lua_isstring(L, 1))
        lua_pushvalue(L, 1);
    else if (!(luaL_callmeta(L, 1, "explain") || luaL_callmeta(L, 1, "__tostring")) ||
             !lua_isstring(L, -1))
        lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
    int message = lua_gettop(L);
    protect_push_traceback(L);
    lua_pushvalue(L, message);
    lua_pushliteral(L, "\n");
    lua_pushvalue(L, -3);
    lua_concat(L, 3);
    return 1;
}

void interpreter_expect_error(lua_State *L, struct runtime *runtime)
{
    const struct interpreter *interpreter = &runtime->interpreter;
    lua_Debug frame;
    if (interpreter->entry == NULL || L != runtime->main.thread)
        return;
    /* An error that is raised again at each level of a deep recursion must not pay at each. */
    if (lua_getstack(L, DEEPEST_SEARCH, &frame) || !find_bottom_frame(L, &frame))
        return;
    lua_getinfo(L, "f", &frame);
    bool is_entry = lua_tocfunction(L, -1) == interpreter->entry;
    lua_pop(L, 1);
    int number = is_entry ? find_message_handler(L, &frame) : 0;
    if (number == 0)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, interpreter->message_handler);
    lua_setlocal(L, &frame, number);
}

/* As in Tarantool, the main fiber is named after the script. `arg` is on top of the stack. */
static void name_main_fiber(lua_State *L, struct runtime *runtime)
{
    const char *script = argument_at(L, -1) != NULL ? argument_at(L, 0) : NULL;
    if (script == NULL)
        return;
    const char *slash = strrchr(script, '/');
    handle_push(L, &runtime->main);
    handle_push_record(L, runtime->main.handle, lua_gettop(L));
    lua_pushstring(L, slash != NULL ? slash + 1 : script);
    lua_setfield(L, -2, "name");
    lua_pop(L, 2);
}

void interpreter_open(lua_State *L, struct runtime *runtime)
{
    struct interpreter *interpreter = &runtime->interpreter;
    lua_State *main_thread = runtime->main.thread;
    bool handles_interrupt = is_interrupt_handled(&interpreter->on_interrupt);
    vm_push_globals(L);
    lua_pushliteral(L, "arg");
    lua_rawget(L, -2);
    bool has_arg = lua_istable(L, -1);
    interpreter->entry = main_thread != NULL ? find_entry(main_thread) : NULL;
    /* A script can undo one of the three signs, and a host can show one by chance. */
    int signs = (interpreter->entry != NULL) + has_arg + handles_interrupt;
    bool has_prompt = has_arg && is_repl(L);
    /* The entry cannot be told from a coroutine on LuaJIT, or once a REPL has cleared its stack. */
    bool may_hide_entry = (main_thread == NULL || has_prompt) &&
                          strncmp(program_invocation_short_name, "lua", strlen("lua")) == 0;
    interpreter->is_present = signs >= 2 && (interpreter->entry != NULL || may_hide_entry);
    interpreter->runs_script = interpreter->is_present && !has_prompt;
    if (interpreter->is_present && has_arg)
        name_main_fiber(L, runtime);
    lua_pop(L, 2);
    if (!interpreter->is_present) {
        interpreter->entry = NULL;
        return;
    }
    interpreter->hooked_thread = main_thread;
    if (main_thread == NULL) {
        interpreter->hooked_thread = lua_newthread(L);
        luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_pushcfunction(L, describe_uncaught);
    interpreter->message_handler = luaL_ref(L, LUA_REGISTRYINDEX);
}
