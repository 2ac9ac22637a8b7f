#include "os/wakeup.h"

#include <stdint.h>
#include <unistd.h>

#if defined(__linux__) && !defined(FIBER_POSIX)
#include <sys/eventfd.h>

bool wakeup_open(struct wakeup *wakeup)
{
    wakeup->read_fd = wakeup->write_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return wakeup->read_fd >= 0;
}
#else
#include "os/descriptors.h"

bool wakeup_open(struct wakeup *wakeup)
{
    int ends[2];
    if (os_pipe(ends) != 0)
        return false;
    os_set_blocking(wakeup->read_fd = ends[0], false);
    os_set_blocking(wakeup->write_fd = ends[1], false);
    return true;
}
#endif

void wakeup_close(const struct wakeup *wakeup)
{
    close(wakeup->read_fd);
    if (wakeup->write_fd != wakeup->read_fd)
        close(wakeup->write_fd);
}

void wakeup_send(const struct wakeup *wakeup)
{
    /* It fails only if the descriptor is full, and so readable already. */
    (void)!write(wakeup->write_fd, &(uint64_t){1}, sizeof(uint64_t));
}

void wakeup_clear(const struct wakeup *wakeup)
{
    uint64_t sends[16];
    (void)!read(wakeup->read_fd, sends, sizeof(sends));
}
