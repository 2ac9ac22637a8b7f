/* The system's numbers for Tarantool's `socket` and `errno`, by name. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "lua/io/parts.h"

struct constant {
    const char *name;
    int value;
};

// clang-format off
#define C(name) {#name, name}
#define END {NULL, 0}

static const struct constant families[] = {
    C(AF_UNIX), {"AF_LOCAL", AF_UNIX}, C(AF_INET), C(AF_INET6), C(AF_UNSPEC),
#ifdef __linux__
    C(AF_IPX), C(AF_NETLINK), C(AF_X25), C(AF_AX25), C(AF_ATMPVC), C(AF_APPLETALK), C(AF_PACKET),
#endif
    END,
};
static const struct constant types[] = {
    C(SOCK_STREAM), C(SOCK_DGRAM), C(SOCK_SEQPACKET), C(SOCK_RAW), C(SOCK_RDM), END,
};
/* getprotobyname reads a file, and is not for threads. */
static const struct constant protocols[] = {
    {"ip", IPPROTO_IP}, {"icmp", IPPROTO_ICMP}, {"igmp", IPPROTO_IGMP}, {"tcp", IPPROTO_TCP},
    {"udp", IPPROTO_UDP}, {"ipv6", IPPROTO_IPV6}, {"ipv6-icmp", IPPROTO_ICMPV6},
    {"sctp", IPPROTO_SCTP}, END,
};
static const struct constant levels[] = {C(SOL_SOCKET), END};
static const struct constant flags[] = {
    C(MSG_OOB), C(MSG_PEEK), C(MSG_DONTROUTE), C(MSG_CTRUNC), C(MSG_TRUNC), C(MSG_DONTWAIT),
    C(MSG_EOR), C(MSG_WAITALL), C(MSG_NOSIGNAL),
#ifdef __linux__
    C(MSG_CONFIRM), C(MSG_ERRQUEUE), C(MSG_MORE), C(MSG_WAITFORONE), C(MSG_FASTOPEN),
    C(MSG_CMSG_CLOEXEC),
#endif
    END,
};
static const struct constant options[] = {
    C(SO_ACCEPTCONN), C(SO_BROADCAST), C(SO_DEBUG), C(SO_ERROR), C(SO_DONTROUTE), C(SO_KEEPALIVE),
    C(SO_LINGER), C(SO_OOBINLINE), C(SO_RCVBUF), C(SO_RCVLOWAT), C(SO_SNDLOWAT), C(SO_RCVTIMEO),
    C(SO_SNDTIMEO), C(SO_REUSEADDR), C(SO_REUSEPORT), C(SO_SNDBUF), C(SO_TIMESTAMP), C(SO_TYPE),
    C(TCP_MAXSEG),
#ifdef __linux__
    C(SO_BINDTODEVICE), C(SO_DOMAIN), C(SO_MARK), C(SO_PASSCRED), C(SO_PEERCRED), C(SO_PRIORITY),
    C(SO_RCVBUFFORCE), C(SO_SNDBUFFORCE), C(SO_PROTOCOL), C(TCP_CORK), C(TCP_SYNCNT),
    C(TCP_LINGER2), C(TCP_DEFER_ACCEPT), C(TCP_WINDOW_CLAMP), C(TCP_QUICKACK), C(TCP_CONGESTION),
    C(TCP_THIN_LINEAR_TIMEOUTS), C(TCP_THIN_DUPACK), C(TCP_USER_TIMEOUT), C(TCP_FASTOPEN),
    C(TCP_NOTSENT_LOWAT), C(TCP_SAVE_SYN),
#endif
    END,
};
static const struct constant failures[] = {
    C(E2BIG), C(EACCES), C(EADDRINUSE), C(EADDRNOTAVAIL), C(EAFNOSUPPORT), C(EAGAIN), C(EALREADY),
    C(EBADF), C(EBADMSG), C(EBUSY), C(ECANCELED), C(ECHILD), C(ECONNABORTED), C(ECONNREFUSED),
    C(ECONNRESET), C(EDEADLK), C(EDESTADDRREQ), C(EDOM), C(EDQUOT), C(EEXIST), C(EFAULT), C(EFBIG),
    C(EHOSTDOWN), C(EHOSTUNREACH), C(EIDRM), C(EILSEQ), C(EINPROGRESS), C(EINTR), C(EINVAL), C(EIO),
    C(EISCONN), C(EISDIR), C(ELOOP), C(EMFILE), C(EMLINK), C(EMSGSIZE), C(EMULTIHOP),
    C(ENAMETOOLONG), C(ENETDOWN), C(ENETRESET), C(ENETUNREACH), C(ENFILE), C(ENOBUFS), C(ENODEV),
    C(ENOENT), C(ENOEXEC), C(ENOLCK), C(ENOLINK), C(ENOMEM), C(ENOMSG), C(ENOPROTOOPT), C(ENOSPC),
    C(ENOSYS), C(ENOTCONN), C(ENOTDIR), C(ENOTEMPTY), C(ENOTSOCK), C(ENOTSUP), C(ENOTTY), C(ENXIO),
    C(EOPNOTSUPP), C(EOVERFLOW), C(EPERM), C(EPIPE), C(EPROTO), C(EPROTONOSUPPORT), C(EPROTOTYPE),
    C(ERANGE), C(EROFS), C(ESHUTDOWN), C(ESPIPE), C(ESRCH), C(ESTALE), C(ETIMEDOUT), C(ETXTBSY),
    C(EWOULDBLOCK), C(EXDEV),
#ifdef ENODATA
    C(ENODATA), C(ENOSR), C(ENOSTR), C(ETIME),
#endif
    END,
};
// clang-format on

static void set_group(lua_State *L, const char *name, const struct constant *constant)
{
    lua_newtable(L);
    for (; constant->name != NULL; constant++) {
        lua_pushinteger(L, constant->value);
        lua_setfield(L, -2, constant->name);
    }
    lua_setfield(L, -2, name);
}

/* raw_constants() -> groups. On demand, since most states have no use for them. */
static int raw_constants(lua_State *L)
{
    lua_newtable(L);
    set_group(L, "family", families);
    set_group(L, "type", types);
    set_group(L, "protocol", protocols);
    set_group(L, "level", levels);
    set_group(L, "flag", flags);
    set_group(L, "option", options);
    set_group(L, "errno", failures);
    return 1;
}

/* swap_errno([number]) -> what errno was */
static int swap_errno(lua_State *L)
{
    int before = errno;
    lua_pushinteger(L, before);
    errno = lua_type(L, 1) == LUA_TNUMBER ? (int)lua_tointeger(L, 1) : before;
    return 1;
}

/* explain_errno(number) -> text. It leaves errno alone. */
static int explain_errno(lua_State *L)
{
    int before = errno;
    lua_pushstring(L, strerror((int)luaL_checkinteger(L, 1)));
    errno = before;
    return 1;
}

void raw_constants_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"raw_constants", raw_constants},
        {"swap_errno", swap_errno},
        {"explain_errno", explain_errno},
        {NULL, NULL},
    };
    runtime_set_functions(L, runtime, functions);
}
