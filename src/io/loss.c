#include "io/loss.h"

#include <stdatomic.h>
#include <stdio.h>

static atomic_size_t count;

void loss_report(const char *text)
{
    atomic_fetch_add(&count, 1);
    (void)fputs(text, stderr);
}

bool loss_has_occurred(void)
{
    return atomic_load(&count) > 0;
}
