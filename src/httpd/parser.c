/* HTTP/1 messages, parsed by llhttp. It is given a line at a time, so a field never comes in parts,
 * and no Lua code runs in its callbacks. The input is a Lua string and a count of the bytes that
 * are taken; a line that lacks its end is not taken, and must be given again. */
#include <llhttp.h>
#include <stdbool.h>
#include <string.h>

#include "httpd/parts.h"

#if LLHTTP_VERSION_MAJOR < 9 && !LLHTTP_STRICT_MODE
#error "before version 9, llhttp must be compiled with -DLLHTTP_STRICT_MODE=1"
#endif

/* The functions' upvalues, which spare each request the hashing of these names. */
#define CLASS lua_upvalueindex(1)
#define METHOD lua_upvalueindex(2)
#define TARGET lua_upvalueindex(3)
#define HEADERS lua_upvalueindex(4)
#define PATH lua_upvalueindex(5)

enum { MOST_FIELDS = 1000 };

struct parser {
    llhttp_t llhttp;
    lua_Number max_head;
    lua_Number max_body;
    /* A client sends much the same headers each time. */
    int last_field_count;
    struct message {
        enum { AT_START_LINE, IN_FIELDS, IN_BODY, AT_END } stage;
        bool keeps_alive;
        int field_count;
        /* How much of the next line llhttp has had. */
        size_t seen;
        /* Of the lines since the message began, or since the last byte of its body. */
        size_t size_of_lines;
        /* What the head or the chunks have announced, and how much of that is still to come. */
        lua_Number body_size;
        uint64_t data_left;
        /* Once `problem` is set, the parser stays failed. */
        int status;
        const char *problem;
    } message;
};

struct input {
    const char *start;
    const char *next;
    const char *end;
};

static bool refuse(struct parser *parser, int status, const char *problem)
{
    parser->message.status = status;
    parser->message.problem = problem;
    return false;
}

static int on_data_announced(llhttp_t *llhttp)
{
    struct parser *parser = (struct parser *)llhttp;
    parser->message.data_left = llhttp->content_length;
    parser->message.body_size += (lua_Number)llhttp->content_length;
    if (parser->message.body_size > parser->max_body)
        refuse(parser, 413, "the body is too long");
    return 0;
}

static int on_headers_complete(llhttp_t *llhttp)
{
    struct message *message = &((struct parser *)llhttp)->message;
    message->stage = IN_BODY;
    message->keeps_alive = llhttp_should_keep_alive(llhttp);
    return on_data_announced(llhttp);
}

static int on_message_complete(llhttp_t *llhttp)
{
    ((struct parser *)llhttp)->message.stage = AT_END;
    return 0;
}

static bool execute(struct parser *parser, const char *bytes, size_t size)
{
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, bytes, size);
    if (result != HPE_OK && result != HPE_PAUSED_UPGRADE)
        refuse(parser, 400, llhttp_get_error_reason(&parser->llhttp));
    return parser->message.problem == NULL;
}

/* Returns whether there was a whole, valid line. `*size` leaves out its CRLF. */
static bool take_line(struct parser *parser, struct input *input, size_t *size)
{
    struct message *message = &parser->message;
    const char *line = input->next;
    const char *unseen = line + message->seen;
    const char *newline = memchr(unseen, '\n', (size_t)(input->end - unseen));
    const char *end = newline != NULL ? newline + 1 : input->end;
    message->seen = (size_t)(end - line);
    if ((lua_Number)(message->size_of_lines + message->seen) > parser->max_head) {
        return message->stage == AT_START_LINE ? refuse(parser, 414, "the first line is too long")
                                               : refuse(parser, 431, "the headers are too long");
    }
    /* Versions of llhttp let these pass, and a proxy before us might read them in another way. */
    if (newline != NULL && memchr(line, '\r', message->seen) != newline - 1)
        return refuse(parser, 400, "a line must end with CRLF");
    if (line < end && (*line == ' ' || *line == '\t' || *line == ':'))
        return refuse(parser, 400, "a line is folded, or has no name");
    if (!execute(parser, unseen, (size_t)(end - unseen)) || newline == NULL)
        return false;
    *size = message->seen - 2;
    message->size_of_lines += message->seen;
    message->seen = 0;
    input->next = end;
    return true;
}

/* The head's table is at index 4, and its headers at 5. */
static bool store_start_line(lua_State *L, struct parser *parser, const char *line, size_t size)
{
    static const char version[] = " HTTP/1.";
    parser->message.stage = IN_FIELDS;
    if (parser->llhttp.type == HTTP_RESPONSE) {
        lua_pushinteger(L, parser->llhttp.status_code);
        lua_setfield(L, 4, "status");
        return true;
    }
    /* llhttp also takes HTTP/0.9, HTTP/2.0 and RTSP, and runs of spaces. */
    const char *method = llhttp_method_name((llhttp_method_t)parser->llhttp.method);
    const char *target = line + strlen(method) + 1;
    const char *space = target < line + size ? memchr(target, ' ', line + size - target) : NULL;
    if (space == NULL || space + sizeof(version) != line + size ||
        memcmp(space, version, sizeof(version) - 1) != 0)
        return refuse(parser, 400, "the first line must be a method, a target and HTTP/1.1");
    lua_pushvalue(L, METHOD);
    lua_pushstring(L, method);
    lua_rawset(L, 4);
    lua_pushvalue(L, TARGET);
    lua_pushlstring(L, target, (size_t)(space - target));
    if (*target == '/' && strpbrk(target, " ?#%") == space) {
        lua_pushvalue(L, PATH);
        lua_pushvalue(L, -2);
        lua_rawset(L, 4);
    }
    lua_rawset(L, 4);
    return true;
}

static bool store_field(lua_State *L, struct parser *parser, const char *line, size_t size)
{
    const char *value = memchr(line, ':', size);
    const char *end = line + size;
    if (value == NULL || value[-1] == ' ')
        return refuse(parser, 400, "a header's name must end with a colon");
    if (++parser->message.field_count > MOST_FIELDS)
        return refuse(parser, 431, "there are too many headers");
    luaL_Buffer name;
    luaL_buffinit(L, &name);
    for (; line < value; line++)
        luaL_addchar(&name, *line >= 'A' && *line <= 'Z' ? *line + ('a' - 'A') : *line);
    luaL_pushresult(&name);
    for (value++; value < end && (*value == ' ' || *value == '\t');)
        value++;
    while (end > value && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    lua_pushvalue(L, -1);
    lua_rawget(L, 5);
    bool is_repeated = !lua_isnil(L, -1);
    if (is_repeated)
        lua_pushstring(L, strcmp(lua_tostring(L, -2), "cookie") == 0 ? "; " : ", ");
    else
        lua_pop(L, 1);
    lua_pushlstring(L, value, (size_t)(end - value));
    lua_concat(L, is_repeated ? 3 : 1);
    lua_rawset(L, 5);
    return true;
}

static struct parser *check_parser(lua_State *L)
{
    luaL_argcheck(L, lua_getmetatable(L, 1) && lua_rawequal(L, -1, CLASS), 1, "not a parser");
    lua_pop(L, 1);
    return lua_touserdata(L, 1);
}

static struct input check_input(lua_State *L, const struct parser *parser)
{
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    size_t taken = (size_t)luaL_checkinteger(L, 3);
    luaL_argcheck(L, taken <= size && parser->message.seen <= size - taken, 3, "out of range");
    return (struct input){bytes, bytes + taken, bytes + size};
}

/* For a call that lacks input, or has met a problem. */
static int return_unfinished(lua_State *L, const struct parser *parser, const struct input *input)
{
    lua_pushinteger(L, input->next - input->start);
    if (parser->message.problem == NULL)
        return 1;
    lua_pushboolean(L, false);
    lua_pushinteger(L, parser->message.status);
    lua_pushstring(L, parser->message.problem);
    return 4;
}

static void set_flag(lua_State *L, const char *name, bool is_set)
{
    if (is_set) {
        lua_pushboolean(L, true);
        lua_setfield(L, 4, name);
    }
}

static int parse_head(lua_State *L)
{
    struct parser *parser = check_parser(L);
    struct message *message = &parser->message;
    struct input input = check_input(L, parser);
    luaL_checktype(L, 4, LUA_TTABLE);
    lua_settop(L, 4);
    if (message->stage == AT_END && message->problem == NULL) {
        llhttp_reset(&parser->llhttp);
        parser->last_field_count = message->field_count;
        *message = (struct message){0};
    }
    if (message->stage == AT_START_LINE) {
        lua_pushvalue(L, HEADERS);
        lua_createtable(L, 0, parser->last_field_count);
        lua_rawset(L, 4);
    }
    lua_pushvalue(L, HEADERS);
    lua_rawget(L, 4);
    luaL_checktype(L, 5, LUA_TTABLE);
    for (size_t size; message->problem == NULL && message->stage < IN_BODY;) {
        const char *line = input.next;
        if (!take_line(parser, &input, &size))
            break;
        if (size > 0)
            (message->stage == AT_START_LINE ? store_start_line : store_field)(L, parser, line,
                                                                               size);
    }
    if (message->problem != NULL || message->stage < IN_BODY)
        return return_unfinished(L, parser, &input);
    set_flag(L, "_has_more", message->stage == IN_BODY);
    set_flag(L, "_is_last", !message->keeps_alive);
    set_flag(L, "_is_http_1_0", parser->llhttp.http_minor == 0);
    lua_pushinteger(L, input.next - input.start);
    lua_pushboolean(L, true);
    return 2;
}

static int parse_body(lua_State *L)
{
    struct parser *parser = check_parser(L);
    struct message *message = &parser->message;
    struct input input = check_input(L, parser);
    luaL_Buffer piece;
    luaL_buffinit(L, &piece);
    while (message->problem == NULL && message->stage == IN_BODY && input.next < input.end) {
        size_t size = (size_t)(input.end - input.next);
        if (message->data_left > 0) {
            size = size < message->data_left ? size : (size_t)message->data_left;
            luaL_addlstring(&piece, input.next, size);
            message->data_left -= size;
            message->size_of_lines = 0;
            execute(parser, input.next, size);
            input.next += size;
        } else if (!take_line(parser, &input, &size)) {
            break;
        }
    }
    luaL_pushresult(&piece);
    if (message->problem != NULL)
        return return_unfinished(L, parser, &input);
    lua_pushinteger(L, input.next - input.start);
    lua_insert(L, -2);
    lua_pushboolean(L, message->stage == AT_END);
    return 3;
}

static int new_parser(lua_State *L)
{
    static const llhttp_settings_t callbacks = {
        .on_headers_complete = on_headers_complete,
        .on_chunk_header = on_data_announced,
        .on_message_complete = on_message_complete,
    };
    struct parser fresh = {.max_head = luaL_checknumber(L, 2), .max_body = luaL_checknumber(L, 3)};
    llhttp_init(&fresh.llhttp, lua_toboolean(L, 1) ? HTTP_RESPONSE : HTTP_REQUEST, &callbacks);
    *(struct parser *)lua_newuserdata(L, sizeof(fresh)) = fresh;
    lua_pushvalue(L, CLASS);
    lua_setmetatable(L, -2);
    return 1;
}

__attribute__((visibility("default"))) int luaopen_fiber_llhttp(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new_parser", new_parser},
        {"parse_head", parse_head},
        {"parse_body", parse_body},
        {NULL, NULL},
    };
#define XX(number, name, text) {number, #text},
    static const struct {
        int number;
        const char *name;
    } statuses[] = {HTTP_STATUS_MAP(XX)};
    lua_newtable(L);
    lua_newtable(L);
    lua_pushliteral(L, "method");
    lua_pushliteral(L, "target");
    lua_pushliteral(L, "headers");
    lua_pushliteral(L, "path");
    luaL_setfuncs(L, functions, 5);
    websocket_add_functions(L);
    lua_newtable(L);
    for (size_t i = 0; i < sizeof(statuses) / sizeof(*statuses); i++) {
        lua_pushstring(L, statuses[i].name);
        lua_rawseti(L, -2, statuses[i].number);
    }
    lua_setfield(L, -2, "status_names");
    return 1;
}
