/* SQLite for fibers: each query runs on the blocking pool, and a cancellation interrupts it.
 *
 *   cc -shared -fPIC -pthread -Iinclude -I/usr/include/lua5.4 -o sqlite.so \
 *       examples/sqlite/sqlite.c -lsqlite3
 *
 *   sqlite.open(path)    -> db, or nil and a message
 *   db:query(sql, ...)   -> a list of rows by column name, or nil and a message
 *   db:close()
 *
 * A query whose caller has left may still be running, so it owns all that it uses. */
#include <fiber.h>
#include <lauxlib.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define DATABASE "example.sqlite"
#define QUERY "example.sqlite.query"

enum { STEPS_BETWEEN_CHECKS = 1000 };

static const struct fiber_api *api;

/* Shared by the Lua value and its queries. */
struct database {
    sqlite3 *connection;
    atomic_int references;
};

struct parameter {
    int type;
    double number;
    sqlite3_int64 integer;
    char *text;
    size_t size;
};

/* Shared by the caller and the blocking pool. */
struct query {
    atomic_int references;
    atomic_bool is_unwanted;
    struct database *database;
    char *sql;
    char *error;
    bool has_succeeded;
    /* The columns' names, and then the rows. */
    char **names;
    int column_count;
    sqlite3_value **cells;
    size_t cell_count;
    size_t cell_capacity;
    int parameter_count;
    struct parameter parameters[];
};

static void release_database(struct database *database)
{
    if (database != NULL && atomic_fetch_sub(&database->references, 1) == 1) {
        sqlite3_close(database->connection);
        free(database);
    }
}

static void release_query(void *data)
{
    struct query *query = data;
    if (query == NULL || atomic_fetch_sub(&query->references, 1) > 1)
        return;
    for (int i = 0; i < query->parameter_count; i++)
        free(query->parameters[i].text);
    for (int i = 0; i < query->column_count; i++)
        sqlite3_free(query->names[i]);
    for (size_t i = 0; i < query->cell_count; i++)
        sqlite3_value_free(query->cells[i]);
    release_database(query->database);
    sqlite3_free(query->sql);
    sqlite3_free(query->error);
    free(query->names);
    free(query->cells);
    free(query);
}

/* ---- On the blocking pool, where there is no Lua ---- */

static int is_unwanted(void *query)
{
    return atomic_load(&((struct query *)query)->is_unwanted);
}

static int bind(sqlite3_stmt *statement, int position, const struct parameter *parameter)
{
    if (parameter->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, position, parameter->integer);
    if (parameter->type == SQLITE_FLOAT)
        return sqlite3_bind_double(statement, position, parameter->number);
    /* A NULL text is SQL's NULL. */
    return sqlite3_bind_text64(statement, position, parameter->text, parameter->size, SQLITE_STATIC,
                               SQLITE_UTF8);
}

static bool keep_names(struct query *query, sqlite3_stmt *statement)
{
    int count = sqlite3_column_count(statement);
    query->names = calloc((size_t)count + 1, sizeof(char *));
    while (query->names != NULL && query->column_count < count) {
        char *name = sqlite3_mprintf("%s", sqlite3_column_name(statement, query->column_count));
        if (name == NULL)
            return false;
        query->names[query->column_count++] = name;
    }
    return query->names != NULL;
}

static bool keep_row(struct query *query, sqlite3_stmt *statement)
{
    size_t needed = query->cell_count + (size_t)query->column_count;
    if (needed > query->cell_capacity) {
        sqlite3_value **cells = realloc(query->cells, 2 * needed * sizeof(sqlite3_value *));
        if (cells == NULL)
            return false;
        query->cells = cells;
        query->cell_capacity = 2 * needed;
    }
    for (int i = 0; i < query->column_count; i++) {
        sqlite3_value *cell = sqlite3_value_dup(sqlite3_column_value(statement, i));
        if (cell == NULL)
            return false;
        query->cells[query->cell_count++] = cell;
    }
    return true;
}

/* Returns what went wrong, or NULL. */
static const char *execute(struct query *query, sqlite3 *connection, sqlite3_stmt **statement)
{
    const char *rest;
    if (sqlite3_prepare_v2(connection, query->sql, -1, statement, &rest) != SQLITE_OK)
        return sqlite3_errmsg(connection);
    if (*statement == NULL || rest[strspn(rest, "; \t\r\n")] != '\0')
        return "a query must be one statement";
    if (sqlite3_bind_parameter_count(*statement) != query->parameter_count)
        return "wrong number of parameters";
    for (int i = 0; i < query->parameter_count; i++) {
        if (bind(*statement, i + 1, &query->parameters[i]) != SQLITE_OK)
            return sqlite3_errmsg(connection);
    }
    int result = SQLITE_NOMEM;
    bool has_memory = keep_names(query, *statement);
    while (has_memory && (result = sqlite3_step(*statement)) == SQLITE_ROW)
        has_memory = keep_row(query, *statement);
    if (!has_memory)
        return "out of memory";
    return result == SQLITE_DONE ? NULL : sqlite3_errmsg(connection);
}

static void run_query(void *data)
{
    struct query *query = data;
    sqlite3 *connection = query->database->connection;
    sqlite3_stmt *statement = NULL;
    /* The handler and the error message belong to the connection, so queries take turns. */
    sqlite3_mutex_enter(sqlite3_db_mutex(connection));
    sqlite3_progress_handler(connection, STEPS_BETWEEN_CHECKS, is_unwanted, query);
    const char *error = is_unwanted(query) ? "interrupted" : execute(query, connection, &statement);
    query->has_succeeded = error == NULL;
    query->error = error != NULL ? sqlite3_mprintf("%s", error) : NULL;
    sqlite3_finalize(statement);
    sqlite3_progress_handler(connection, 0, NULL, NULL);
    sqlite3_mutex_leave(sqlite3_db_mutex(connection));
}

/* ---- In a fiber ---- */

/* Pushes a userdata for one pointer. Its finalizer frees that if a Lua error comes in between. */
static void *push_holder(lua_State *L, const char *class)
{
    void **holder = lua_newuserdata(L, sizeof(void *));
    *holder = NULL;
    luaL_setmetatable(L, class);
    return holder;
}

static _Noreturn void fail(lua_State *L, const char *message)
{
    luaL_error(L, "%s", message);
    abort();
}

static void *check_memory(lua_State *L, void *memory)
{
    if (memory == NULL)
        fail(L, "not enough memory");
    return memory;
}

static void read_parameter(lua_State *L, int index, struct parameter *parameter)
{
    if (lua_type(L, index) == LUA_TNUMBER) {
        double number = parameter->number = lua_tonumber(L, index);
        parameter->integer = lua_tointeger(L, index);
        parameter->type = (double)parameter->integer == number ? SQLITE_INTEGER : SQLITE_FLOAT;
    } else if (!lua_isnil(L, index)) {
        const char *text = luaL_checklstring(L, index, &parameter->size);
        parameter->text =
            memcpy(check_memory(L, malloc(parameter->size + 1)), text, parameter->size + 1);
    }
}

static void push_cell(lua_State *L, sqlite3_value *cell)
{
    int type = sqlite3_value_type(cell);
    if (type == SQLITE_NULL) {
        lua_pushnil(L);
    } else if (type == SQLITE_INTEGER) {
        lua_pushinteger(L, sqlite3_value_int64(cell));
    } else if (type == SQLITE_FLOAT) {
        lua_pushnumber(L, sqlite3_value_double(cell));
    } else {
        const char *bytes = sqlite3_value_blob(cell);
        lua_pushlstring(L, bytes != NULL ? bytes : "", (size_t)sqlite3_value_bytes(cell));
    }
}

static int push_outcome(lua_State *L, const struct query *query)
{
    if (!query->has_succeeded) {
        lua_pushnil(L);
        lua_pushstring(L, query->error != NULL ? query->error : "out of memory");
        return 2;
    }
    lua_newtable(L);
    for (size_t cell = 0, row = 1; cell < query->cell_count; row++) {
        lua_createtable(L, 0, query->column_count);
        for (int column = 0; column < query->column_count; column++) {
            push_cell(L, query->cells[cell++]);
            lua_setfield(L, -2, query->names[column]);
        }
        lua_rawseti(L, -2, (int)row);
    }
    return 1;
}

static void drop_query(struct query **holder)
{
    if (*holder != NULL)
        atomic_store(&(*holder)->is_unwanted, true);
    release_query(*holder);
    *holder = NULL;
}

static int collect_query(lua_State *L)
{
    drop_query(lua_touserdata(L, 1));
    return 0;
}

static int database_query(lua_State *L)
{
    struct database **database = luaL_checkudata(L, 1, DATABASE);
    const char *sql = luaL_checkstring(L, 2);
    int count = lua_gettop(L) - 2;
    struct query **holder = push_holder(L, QUERY);
    if (*database == NULL)
        fail(L, "the database is closed");
    struct query *query = *holder =
        check_memory(L, calloc(1, sizeof(*query) + (size_t)count * sizeof(struct parameter)));
    query->references = 1;
    query->database = *database;
    query->database->references++;
    query->sql = check_memory(L, sqlite3_mprintf("%s", sql));
    query->parameter_count = count;
    for (int i = 0; i < count; i++)
        read_parameter(L, 3 + i, &query->parameters[i]);

    /* Unless the call succeeds, the pool drops this reference when it is done with the query. */
    query->references++;
    int status = api->blocking_call(L, run_query, release_query, query, FIBER_FOREVER);
    if (status != FIBER_OK) {
        drop_query(holder);
        return lua_error(L);
    }
    query->references--;
    int result_count = push_outcome(L, query);
    drop_query(holder);
    return result_count;
}

static int database_close(lua_State *L)
{
    struct database **database = luaL_checkudata(L, 1, DATABASE);
    release_database(*database);
    *database = NULL;
    return 0;
}

struct opening {
    const char *path;
    struct database *database;
    int result;
};

static void run_open(void *data)
{
    struct opening *opening = data;
    opening->result =
        sqlite3_open_v2(opening->path, &opening->database->connection,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_FULLMUTEX, NULL);
}

static int open_database(lua_State *L)
{
    struct opening opening = {.path = luaL_checkstring(L, 1)};
    struct database **holder = push_holder(L, DATABASE);
    opening.database = *holder = check_memory(L, calloc(1, sizeof(struct database)));
    opening.database->references = 1;
    /* With nothing to discard the call is waited for to its end, so it may use this stack. */
    if (api->blocking_call(L, run_open, NULL, &opening, FIBER_FOREVER) < 0)
        return lua_error(L);
    if (opening.result == SQLITE_OK)
        return 1;
    lua_pushnil(L);
    lua_pushfstring(L, "%s: %s", opening.path, sqlite3_errstr(opening.result));
    return 2;
}

int luaopen_sqlite(lua_State *L)
{
    api = fiber_api_get(L);
    if (api == NULL)
        return lua_error(L);
    luaL_newmetatable(L, QUERY);
    lua_pushcfunction(L, collect_query);
    lua_setfield(L, -2, "__gc");

    static const luaL_Reg methods[] = {
        {"query", database_query},
        {"close", database_close},
        {"__gc", database_close},
        {NULL, NULL},
    };
    luaL_newmetatable(L, DATABASE);
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");

    lua_newtable(L);
    lua_pushcfunction(L, open_database);
    lua_setfield(L, -2, "open");
    return 1;
}
