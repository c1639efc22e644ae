/* The subcommands of ucx-crypto. Each returns the exit status. */

#ifndef UCX_CRYPTO_TOOL_H_
#define UCX_CRYPTO_TOOL_H_

#include <stdbool.h>
#include <stdio.h>

#define UCX_CRYPTO_EXIT_USAGE 2

int ucx_crypto_keygen(int argc, char **argv);
int ucx_crypto_run(int argc, char **argv);
int ucx_crypto_speed(int argc, char **argv);

/* Prints the help, and returns the status for having done so on `stream`. */
int ucx_crypto_usage(FILE *stream);

/* This program's own absolute path. */
const char *ucx_crypto_self(void);

/* The folder of the plugin, relative to this program so that an installed tree can
 * move. */
const char *ucx_crypto_plugin_folder(void);

#endif
