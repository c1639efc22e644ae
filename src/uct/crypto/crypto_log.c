#include "crypto_log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

void uct_crypto_say(const char *format, ...)
{
    char host[HOST_NAME_MAX + 1] = "";
    char text[PATH_MAX + 1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    /* One write, so that the lines of several ranks do not mix. */
    gethostname(host, sizeof(host) - 1);
    dprintf(STDERR_FILENO, "ucx-crypto: [%s:%d] %s\n", host, getpid(), text);
}
