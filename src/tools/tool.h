/* The subcommands of ucx-crypto. Each returns the exit status. */

#ifndef UCX_CRYPTO_TOOL_H_
#define UCX_CRYPTO_TOOL_H_

#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>

#define UCX_CRYPTO_EXIT_USAGE 2

int ucx_crypto_doctor(int argc, char **argv);
int ucx_crypto_keygen(int argc, char **argv);
int ucx_crypto_run(int argc, char **argv);
int ucx_crypto_speed(int argc, char **argv);

/* Loads the plugin, and prepares the environment for a program. Stops on failure. */
void ucx_crypto_turn_on(bool coll);

/* Prints the help, and returns the status for having done so on `stream`. */
int ucx_crypto_usage(FILE *stream);

/* Ends every table for getopt_long(). */
/* clang-format off */
#define UCX_CRYPTO_COMMON_OPTIONS \
    {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}
/* clang-format on */

/* Answers one of those, or a wrong option, and returns the exit status. */
int ucx_crypto_common_option(int option);

/* The same, for a command line that can have nothing else. */
int ucx_crypto_no_options(int argc, char **argv);

/* This program's own absolute path. */
const char *ucx_crypto_self(void);

/* The folder of the plugin, relative to this program so that an installed tree can
 * move. */
const char *ucx_crypto_plugin_folder(void);

#endif
