/* Why something failed, in words for the user. */
#pragma once

struct cause {
    char text[400];
};

__attribute__((format(printf, 2, 3))) void cause_set(struct cause *cause, const char *format, ...);

/* OpenSSL's words for an error code. */
const char *cause_reason(unsigned long code);
