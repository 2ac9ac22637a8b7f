/* An accept4 for LD_PRELOAD, whose first calls fail as if their connections had died. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int accept4(int listener, void *from, void *size, int flags)
{
    static const int failures[] = {EPROTO, EHOSTUNREACH, ENETDOWN, ECONNABORTED};
    static size_t count;
    if (count == sizeof(failures) / sizeof(*failures))
        return (int)syscall(SYS_accept4, listener, from, size, flags);
    errno = failures[count++];
    return -1;
}
