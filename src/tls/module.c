/* fiber.openssl, the private module under fiber.tls. No call here waits. */
#include <lauxlib.h>
#include <openssl/err.h>
#include <string.h>

#include "tls/context.h"
#include "tls/describe.h"
#include "tls/session.h"

#define CONTEXT_CLASS "fiber.openssl.context"
#define SESSION_CLASS "fiber.openssl.session"
#define LOAN_CLASS "fiber.openssl.loan"

/* What a description borrows from OpenSSL. It is an object so that an error leaks nothing. */
struct loan {
    SSL *ssl;
    GENERAL_NAMES *names;
    BIO *scratch;
};

static void *push_object(lua_State *L, const char *class, size_t size)
{
    void *object = memset(lua_newuserdata(L, size), 0, size);
    luaL_setmetatable(L, class);
    return object;
}

static int fail_for_memory(lua_State *L)
{
    return luaL_error(L, "not enough memory");
}

/* new_context(is_server, verifies_peer, cert, key, ca_file, ca_path) -> context; or nil, message */
static int new_context(lua_State *L)
{
    struct context_options options = {
        .is_server = lua_toboolean(L, 1),
        .verifies_peer = lua_toboolean(L, 2),
        .cert = luaL_optstring(L, 3, NULL),
        .key = luaL_optstring(L, 4, lua_tostring(L, 3)),
        .ca_file = luaL_optstring(L, 5, NULL),
        .ca_path = luaL_optstring(L, 6, NULL),
    };
    SSL_CTX **context = push_object(L, CONTEXT_CLASS, sizeof(SSL_CTX *));
    struct cause cause;
    *context = context_new(&options, &cause);
    if (*context != NULL) {
        session_prepare_context(*context);
        return 1;
    }
    lua_pushnil(L);
    lua_pushstring(L, cause.text);
    return 2;
}

static int collect_context(lua_State *L)
{
    SSL_CTX **context = luaL_checkudata(L, 1, CONTEXT_CLASS);
    SSL_CTX_free(*context);
    *context = NULL;
    return 0;
}

/* new_session(context, host, alpn) -> session, transport */
static int new_session(lua_State *L)
{
    SSL_CTX **context = luaL_checkudata(L, 1, CONTEXT_CLASS);
    const char *host = luaL_checkstring(L, 2);
    size_t alpn_size;
    const char *alpn = luaL_checklstring(L, 3, &alpn_size);
    struct session **handle = push_object(L, SESSION_CLASS, sizeof(struct session *));
    luaL_argcheck(L, *context != NULL, 1, "the Lua state is closing");
    *handle = session_new(*context, host, alpn, alpn_size);
    if (*handle == NULL)
        return fail_for_memory(L);
    (*handle)->handle = handle;
    lua_pushlightuserdata(L, &(*handle)->transport);
    return 2;
}

/* NULL once its stream is closed. */
static struct session *check_session(lua_State *L)
{
    return *(struct session **)luaL_checkudata(L, 1, SESSION_CLASS);
}

/* feed(session, bytes): what the stream had read ahead. */
static int feed(lua_State *L)
{
    size_t size = 0;
    const char *bytes = luaL_checklstring(L, 2, &size);
    struct session *session = check_session(L);
    if (session == NULL || size == 0)
        return 0;
    session->wire.early = BIO_new(BIO_s_mem());
    return BIO_write_ex(session->wire.early, bytes, size, &size) == 1 ? 0 : fail_for_memory(L);
}

static int collect_session(lua_State *L)
{
    struct session *session = check_session(L);
    if (session == NULL)
        return 0;
    *session->handle = NULL;
    session->handle = NULL;
    if (session->transport.lower == NULL)
        session_delete(&session->transport);
    return 0;
}

static void repay(struct loan *loan)
{
    SSL_free(loan->ssl);
    GENERAL_NAMES_free(loan->names);
    BIO_free(loan->scratch);
    *loan = (struct loan){0};
}

static int collect_loan(lua_State *L)
{
    repay(luaL_checkudata(L, 1, LOAN_CLASS));
    return 0;
}

/* describe(session) -> table, or nothing if it is closed or its handshake is not complete */
static int describe(lua_State *L)
{
    struct loan *loan = push_object(L, LOAN_CLASS, sizeof(struct loan));
    const struct session *session = check_session(L);
    if (session == NULL || session->is_closed || !session->is_established ||
        SSL_up_ref(session->ssl) != 1)
        return 0;
    loan->ssl = session->ssl;
    describe_connection(L, loan->ssl);
    const X509 *certificate = SSL_get0_peer_certificate(loan->ssl);
    if (certificate != NULL) {
        loan->names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
        loan->scratch = BIO_new(BIO_s_mem());
        if (loan->scratch == NULL)
            return fail_for_memory(L);
        describe_certificate(L, certificate, loan->names, loan->scratch);
        lua_setfield(L, -2, "certificate");
    }
    repay(loan);
    ERR_clear_error();
    return 1;
}

static void define_class(lua_State *L, const char *class, lua_CFunction collect)
{
    luaL_newmetatable(L, class);
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
    lua_pop(L, 1);
}

__attribute__((visibility("default"))) int luaopen_fiber_openssl(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"new_context", new_context},
        {"new_session", new_session},
        {"feed", feed},
        {"describe", describe},
        {NULL, NULL},
    };
    /* A worker thread may be inside OpenSSL when the process exits. */
    if (OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL) != 1)
        return luaL_error(L, "cannot start OpenSSL: %s", cause_reason(ERR_get_error()));
    define_class(L, CONTEXT_CLASS, collect_context);
    define_class(L, SESSION_CLASS, collect_session);
    define_class(L, LOAN_CLASS, collect_loan);
    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    lua_pushstring(L, OpenSSL_version(OPENSSL_VERSION));
    lua_setfield(L, -2, "version");
    return 1;
}
