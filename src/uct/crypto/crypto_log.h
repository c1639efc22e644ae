/*
 * Messages that a user must see. They go to standard error and not through UCX's
 * log, which can be silenced or redirected and need not match this build.
 */

#ifndef UCT_CRYPTO_LOG_H_
#define UCT_CRYPTO_LOG_H_

#include <stdlib.h>
#include <unistd.h>

void uct_crypto_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says why, and ends the process. Exit handlers could wait for a peer. */
#define uct_crypto_stop(...)         \
    do {                             \
        uct_crypto_say(__VA_ARGS__); \
        _exit(EXIT_FAILURE);         \
    } while (0)

#endif
