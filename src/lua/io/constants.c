/* The system's numbers, by name. */
#include "lua/io/constants.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lua/io/parts.h"
#include "os/descriptors.h"

// clang-format off
#define C(name) {#name, name}
#define END {NULL, 0}

const struct constant socket_families[] = {
    C(AF_UNIX), {"AF_LOCAL", AF_UNIX}, C(AF_INET), C(AF_INET6), C(AF_UNSPEC),
#ifdef __linux__
    C(AF_IPX), C(AF_NETLINK), C(AF_X25), C(AF_AX25), C(AF_ATMPVC), C(AF_APPLETALK), C(AF_PACKET),
#endif
    END,
};
const struct constant socket_types[] = {
    C(SOCK_STREAM), C(SOCK_DGRAM), C(SOCK_SEQPACKET), C(SOCK_RAW), C(SOCK_RDM), END,
};
/* getprotobyname reads a file, and is not for threads. */
const struct constant socket_protocols[] = {
    {"ip", IPPROTO_IP}, {"icmp", IPPROTO_ICMP}, {"igmp", IPPROTO_IGMP}, {"tcp", IPPROTO_TCP},
    {"udp", IPPROTO_UDP}, {"ipv6", IPPROTO_IPV6}, {"ipv6-icmp", IPPROTO_ICMPV6},
    {"sctp", IPPROTO_SCTP}, END,
};
static const struct constant levels[] = {
    C(SOL_SOCKET), {"SOL_TCP", IPPROTO_TCP}, C(IPPROTO_TCP), {"tcp", IPPROTO_TCP}, C(IPPROTO_IPV6),
    END,
};
static const struct constant lookup_flags[] = {
    C(AI_PASSIVE), C(AI_CANONNAME), C(AI_NUMERICHOST), C(AI_NUMERICSERV), C(AI_V4MAPPED), C(AI_ALL),
    C(AI_ADDRCONFIG), END,
};
static const struct constant message_flags[] = {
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
    C(TCP_MAXSEG), C(TCP_NODELAY), C(TCP_KEEPIDLE), C(TCP_KEEPINTVL), C(TCP_KEEPCNT),
    C(IPV6_V6ONLY),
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
static const struct constant open_flags[] = {
    C(O_RDONLY), C(O_WRONLY), C(O_RDWR), C(O_APPEND), C(O_CLOEXEC), C(O_CREAT), C(O_DIRECTORY),
    C(O_EXCL), C(O_NOCTTY), C(O_NOFOLLOW), C(O_NONBLOCK), C(O_SYNC), C(O_TRUNC), C(O_ASYNC),
    C(O_NDELAY),
#ifdef __linux__
    C(O_DIRECT), C(O_LARGEFILE), C(O_NOATIME), C(O_PATH), C(O_TMPFILE),
#endif
    END,
};
static const struct constant modes[] = {
    C(S_IRWXU), C(S_IRUSR), C(S_IWUSR), C(S_IXUSR), C(S_IRWXG), C(S_IRGRP), C(S_IWGRP), C(S_IXGRP),
    C(S_IRWXO), C(S_IROTH), C(S_IWOTH), C(S_IXOTH), END,
};
static const struct constant origins[] = {
    C(SEEK_SET), C(SEEK_CUR), C(SEEK_END),
#ifdef SEEK_DATA
    C(SEEK_DATA), C(SEEK_HOLE),
#endif
    END,
};
static const struct constant kinds[] = {
    C(S_IFREG), C(S_IFDIR), C(S_IFCHR), C(S_IFBLK), C(S_IFIFO), C(S_IFLNK), C(S_IFSOCK), END,
};
static const struct constant signals[] = {
    C(SIGHUP), C(SIGINT), C(SIGQUIT), C(SIGILL), C(SIGTRAP), C(SIGABRT), C(SIGBUS), C(SIGFPE),
    C(SIGKILL), C(SIGUSR1), C(SIGSEGV), C(SIGUSR2), C(SIGPIPE), C(SIGALRM), C(SIGTERM), C(SIGCHLD),
    C(SIGCONT), C(SIGSTOP), C(SIGTSTP), C(SIGTTIN), C(SIGTTOU), C(SIGURG), C(SIGXCPU), C(SIGXFSZ),
    C(SIGVTALRM), C(SIGPROF), C(SIGIO), C(SIGWINCH), C(SIGSYS), END,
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

void constants_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"swap_errno", swap_errno}, {"explain_errno", explain_errno}, {NULL, NULL}};
    runtime_set_functions(L, runtime, functions);
    set_group(L, "signal_numbers", signals);

    lua_newtable(L);
    set_group(L, "family", socket_families);
    set_group(L, "type", socket_types);
    set_group(L, "protocol", socket_protocols);
    set_group(L, "level", levels);
    set_group(L, "option", options);
    set_group(L, "flags", lookup_flags);
    set_group(L, "message_flags", message_flags);
    set_group(L, "errno", failures);
    set_group(L, "flag", open_flags);
    set_group(L, "mode", modes);
    set_group(L, "seek", origins);
    set_group(L, "kind", kinds);
    lua_setfield(L, -2, "constants");
}
