/* For the linker's --wrap=timer_start: the thread stops until each short real timer is due, as it
 * might on a busy machine. A spec that fails then has its events ordered by real time. */
#include "core/timer.h"

#define LONGEST_STALL (600 * MILLISECOND)

enum { MOST_REPEATS = 20 };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
void __real_timer_start(struct timers *timers, struct timer *timer, nanos timeout);

void __wrap_timer_start(struct timers *timers, struct timer *timer, nanos timeout)
{
    static _Thread_local nanos last_timeout;
    static _Thread_local int repeats;
    __real_timer_start(timers, timer, timeout);
    if (timers->virtual_now != 0 || timeout == 0 || timeout > LONGEST_STALL)
        return;
    /* A loop that sets the same timer again and again must get on. */
    repeats = timeout == last_timeout ? repeats + 1 : 0;
    last_timeout = timeout;
    if (repeats < MOST_REPEATS)
        nanosleep(&(struct timespec){.tv_nsec = timeout + MILLISECOND}, NULL);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
