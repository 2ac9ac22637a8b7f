#include "http/fields.h"

#include <stdbool.h>
#include <string.h>

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static void push_trimmed(lua_State *L, const char *start, const char *end)
{
    while (start < end && is_space(*start))
        start++;
    while (start < end && is_space(end[-1]))
        end--;
    lua_pushlstring(L, start, (size_t)(end - start));
}

void fields_push_status_line(lua_State *L, const char *head, size_t size)
{
    const char *end = memchr(head, '\n', size);
    /* libcurl takes more than "HTTP/1.1 200" and "HTTP/2 200" for a status line. */
    bool has_version = end - head > 7 && is_digit(head[5]);
    lua_pushinteger(L, has_version ? head[5] - '0' : 1);
    lua_pushinteger(L, has_version && head[6] == '.' && is_digit(head[7]) ? head[7] - '0' : 0);
    const char *reason = head + strcspn(head, " \n");
    reason += strspn(reason, " ");
    push_trimmed(L, reason + strspn(reason, "0123456789"), end);
}

void fields_push(lua_State *L, char *lines, size_t size)
{
    lua_createtable(L, 0, 4);
    int fields = lua_gettop(L);
    int repeats = fields + 1;
    int repeat_count = 0;
    lua_pushnil(L);
    for (char *line = lines, *end; (end = memchr(line, '\n', size - (size_t)(line - lines)));
         line = end + 1) {
        char *after_name = line;
        for (; after_name < end && *after_name != ':' && !is_space(*after_name); after_name++)
            *after_name += *after_name >= 'A' && *after_name <= 'Z' ? 'a' - 'A' : 0;
        const char *colon = after_name;
        while (is_space(*colon))
            colon++;
        if (after_name == line || *colon != ':')
            continue;
        lua_pushlstring(L, line, (size_t)(after_name - line));
        lua_pushvalue(L, -1);
        lua_rawget(L, fields);
        bool is_repeat = !lua_isnil(L, -1);
        lua_pop(L, 1);
        push_trimmed(L, colon + 1, end);
        if (!is_repeat) {
            lua_rawset(L, fields);
            continue;
        }
        if (repeat_count == 0) {
            lua_newtable(L);
            lua_replace(L, repeats);
        }
        repeat_count += 2;
        lua_rawseti(L, repeats, repeat_count);
        lua_rawseti(L, repeats, repeat_count - 1);
    }
}
