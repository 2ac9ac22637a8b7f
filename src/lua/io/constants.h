#pragma once

/* A table of them ends with a NULL name. Of two names for one value, the first is the usual. */
struct constant {
    const char *name;
    int value;
};

extern const struct constant socket_families[], socket_types[], socket_protocols[];
