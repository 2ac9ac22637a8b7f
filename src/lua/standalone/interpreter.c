/* Recognising the stand-alone interpreters, and giving them a message handler of ours. */
#include <string.h>
#include <unistd.h>

#include "lua/fiber/handle.h"
#include "lua/standalone/standalone.h"
#include "os/program.h"

/* What the C function at the bottom of the interpreter's main thread is called with. */
#ifdef VM_LUAJIT
static const int entry_arguments[] = {LUA_TLIGHTUSERDATA};
#else
static const int entry_arguments[] = {LUA_TNUMBER, LUA_TLIGHTUSERDATA};
#endif

enum { DEEPEST_SEARCH = 200 };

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
    if (!lua_checkstack(thread, 1) || vm_find_bottom_frame(thread, &frame) < 0)
        return NULL;
    bool has_arguments = true;
    for (int i = 0; i < (int)length_of(entry_arguments); i++)
        has_arguments &= type_of_local(thread, &frame, i + 1) == entry_arguments[i];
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

bool interpreter_handles_sigint(struct sigaction *action)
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
    return interpreter_handles_sigint(&action);
}

void interpreter_expect_error(struct standalone *standalone)
{
    lua_State *L = standalone->runtime->main.thread;
    lua_Debug frame;
    /* An error that is raised again at each level of a deep recursion must not pay at each. */
    if (standalone->entry == NULL || lua_getstack(L, DEEPEST_SEARCH, &frame) ||
        vm_find_bottom_frame(L, &frame) < 0 || !lua_checkstack(L, 1))
        return;
    lua_getinfo(L, "f", &frame);
    bool is_entry = lua_tocfunction(L, -1) == standalone->entry;
    lua_pop(L, 1);
    int number = is_entry ? find_message_handler(L, &frame) : 0;
    if (number == 0)
        return;
    lua_rawgeti(L, LUA_REGISTRYINDEX, standalone->message_handler);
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
    const char *name = lua_tostring(L, -1);
    lua_setfield(L, -2, "name");
    runtime->main.fiber.name = name;
    lua_pop(L, 2);
}

bool interpreter_recognise(lua_State *L, struct standalone *standalone)
{
    struct runtime *runtime = standalone->runtime;
    lua_State *main_thread = runtime->main.thread;
    bool handles_interrupt = interpreter_handles_sigint(&standalone->interpreters_action);
    vm_push_globals(L);
    lua_pushliteral(L, "arg");
    lua_rawget(L, -2);
    bool has_arg = lua_istable(L, -1);
    standalone->entry = main_thread != NULL ? find_entry(main_thread) : NULL;
    /* A script can undo one of the three signs, and a host can show one by chance. */
    int signs = (standalone->entry != NULL) + has_arg + handles_interrupt;
    bool has_prompt = has_arg && is_repl(L);
    /* The entry cannot be told from a coroutine on LuaJIT, or once a REPL has cleared its stack. */
    bool may_hide_entry = (main_thread == NULL || has_prompt) &&
                          strncmp(os_program_name(), "lua", strlen("lua")) == 0;
    bool is_present = signs >= 2 && (standalone->entry != NULL || may_hide_entry);
    standalone->runs_script = is_present && !has_prompt;
    if (is_present && has_arg)
        name_main_fiber(L, runtime);
    lua_pop(L, 2);
    return is_present;
}
