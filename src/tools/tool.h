/* The subcommands of ucx-crypto. Each returns the exit status. */

#ifndef UCX_CRYPTO_TOOL_H_
#define UCX_CRYPTO_TOOL_H_

#include <stdbool.h>
#include <stdio.h>

#define UCX_CRYPTO_EXIT_USAGE 2

int ucx_crypto_keygen(int argc, char **argv);
int ucx_crypto_run(int argc, char **argv);

/* Prints the help, and returns the status for having done so on `stream`. */
int ucx_crypto_usage(FILE *stream);

/* This program's own absolute path. */
const char *ucx_crypto_self(void);

/* Writes the UCX_TLS that keeps the local transports of `tls`, which it changes,
 * and has crypto for the rest. Returns whether tcp was the only network in it. */
bool ucx_crypto_rewrite_tls(char *tls, FILE *out);

#endif
