#include "http/log.h"

#include <stdio.h>
#include <stdlib.h>

#include "http/dialer.h"

/* The number after `prefix` in `line`, or -1. */
static long number_after(const char *line, const char *prefix)
{
    const char *found = strstr(line, prefix);
    return found != NULL ? strtol(found + strlen(prefix), NULL, 10) : -1;
}

static void read_line(struct attempt *attempt, const char *line)
{
    if (attempt->stream <= 0)
        attempt->stream = number_after(line, line[0] == '[' ? "[HTTP/2] [" : "Using Stream ID: ");
    if (strncmp(line, "HTTP/2 stream ", 14) == 0 && strstr(line, " refused by server") != NULL)
        attempt->dialer->may_repeat = true;
    long last_served = number_after(line, " GOAWAY, error=0, last_stream=");
    /* A Unix socket has no port to tell it from the others. */
    if (last_served < 0 || attempt->job.driver == NULL || attempt->source_port <= 0)
        return;
    for (struct job *job = attempt->job.driver->jobs; job != NULL; job = job->next) {
        struct attempt *other = (struct attempt *)job;
        if (other->source_port == attempt->source_port && other->peer_port == attempt->peer_port &&
            strcmp(other->peer, attempt->peer) == 0 && other->stream > last_served)
            other->dialer->may_repeat = true;
    }
}

int log_read(CURL *easy, curl_infotype kind, char *text, size_t size, void *context)
{
    static const char marks[] = {
        [CURLINFO_TEXT] = '*', [CURLINFO_HEADER_IN] = '<', [CURLINFO_HEADER_OUT] = '>'};
    (void)easy;
    struct attempt *attempt = context;
    if (attempt->dialer->is_verbose && kind < sizeof(marks))
        fprintf(stderr, "%c %.*s", marks[kind], (int)size, text);
    char line[80] = "";
    if (kind == CURLINFO_TEXT)
        read_line(attempt, memcpy(line, text, size < sizeof(line) ? size : sizeof(line) - 1));
    return 0;
}
