#include "tls/describe.h"

#include <arpa/inet.h>
#include <stdbool.h>

static void set_text(lua_State *L, const char *field, const char *text)
{
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
}

void describe_connection(lua_State *L, const SSL *ssl)
{
    const unsigned char *protocol = NULL;
    unsigned size = 0;
    SSL_get0_alpn_selected(ssl, &protocol, &size);
    lua_newtable(L);
    set_text(L, "version", SSL_get_version(ssl));
    set_text(L, "cipher", SSL_get_cipher_name(ssl));
    set_text(L, "server_name", SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    if (size > 0) {
        lua_pushlstring(L, (const char *)protocol, size);
        lua_setfield(L, -2, "alpn");
    }
}

/* Empties `scratch` into the field. */
static void set_printed(lua_State *L, const char *field, BIO *scratch)
{
    char *text = NULL;
    long size = BIO_get_mem_data(scratch, &text);
    lua_pushlstring(L, size > 0 ? text : "", (size_t)size);
    lua_setfield(L, -2, field);
    (void)BIO_reset(scratch);
}

static void set_name(lua_State *L, const char *field, const X509_NAME *name, BIO *scratch)
{
    X509_NAME_print_ex(scratch, name, 0, XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB);
    set_printed(L, field, scratch);
}

static void set_fingerprint(lua_State *L, const X509 *certificate, BIO *scratch)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    X509_digest(certificate, EVP_sha256(), digest, &size);
    for (unsigned i = 0; i < size; i++)
        BIO_printf(scratch, "%02x", digest[i]);
    set_printed(L, "fingerprint", scratch);
}

/* Returns false, having pushed nothing, for a kind of name that is not text or an address. */
static bool push_alternative_name(lua_State *L, const GENERAL_NAME *name)
{
    int kind = 0;
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, &kind);
    if (kind != GEN_DNS && kind != GEN_URI && kind != GEN_EMAIL && kind != GEN_IPADD)
        return false;
    const char *bytes = (const char *)ASN1_STRING_get0_data(value);
    size_t size = (size_t)ASN1_STRING_length(value);
    char address[INET6_ADDRSTRLEN];
    if (kind != GEN_IPADD)
        lua_pushlstring(L, bytes, size);
    else if (size == sizeof(struct in_addr))
        lua_pushstring(L, inet_ntop(AF_INET, bytes, address, sizeof(address)));
    else if (size == sizeof(struct in6_addr))
        lua_pushstring(L, inet_ntop(AF_INET6, bytes, address, sizeof(address)));
    else
        return false;
    return true;
}

void describe_certificate(lua_State *L, const X509 *certificate, const GENERAL_NAMES *names,
                          BIO *scratch)
{
    lua_newtable(L);
    set_name(L, "subject", X509_get_subject_name(certificate), scratch);
    set_name(L, "issuer", X509_get_issuer_name(certificate), scratch);
    set_fingerprint(L, certificate, scratch);
    lua_newtable(L);
    for (int i = 0, count = 0; i < sk_GENERAL_NAME_num(names); i++) {
        if (push_alternative_name(L, sk_GENERAL_NAME_value(names, i)))
            lua_rawseti(L, -2, ++count);
    }
    lua_setfield(L, -2, "names");
}
