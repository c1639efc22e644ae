/* ucx-crypto run: starts a program with the plugin preloaded and named. */

#include "tool.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <ucp/environment.h>
#include <ucs/sys/string.h>
#include <uct/crypto/crypto_log.h>

/* As a shell reports them. */
#define UCX_CRYPTO_EXIT_CANNOT_RUN 126
#define UCX_CRYPTO_EXIT_NOT_FOUND  127

static void ucx_crypto_need(bool ok)
{
    if (!ok) {
        uct_crypto_stop("out of memory");
    }
}

/* These pass neither LD_PRELOAD nor UCX_TLS on to the ranks. */
static void ucx_crypto_refuse_launcher(const char *program)
{
    static const char *const launchers[] = {"mpirun", "mpiexec", "orterun", "prterun",
                                            "oshrun"};
    const char *name                     = ucs_basename(program);

    for (size_t i = 0; i < sizeof(launchers) / sizeof(*launchers); ++i) {
        if (strncmp(name, launchers[i], strlen(launchers[i])) == 0) {
            uct_crypto_stop("this would encrypt %s itself, not the ranks. Write "
                            "'%s [OPTIONS] ucx-crypto run PROGRAM'",
                            name, name);
        }
    }
}

/* The preload brings UCX into every shell and helper below us. It must not take their
 * SIGHUP, or write its debug log into output that a script reads. */
static void ucx_crypto_calm_ucx(void)
{
    ucx_crypto_need((setenv("UCX_DEBUG_SIGNO", "0", 0) == 0) &&
                    ((getenv("UCX_LOG_LEVEL") == NULL) ||
                     (setenv("UCX_LOG_FILE", "stderr", 0) == 0)));
}

static void ucx_crypto_preload(const char *library)
{
    const char *others = getenv("LD_PRELOAD");
    char plugin[PATH_MAX], *text;
    int result;

    ucx_crypto_need(asprintf(&text, "%s/%s", ucx_crypto_plugin_folder(), library) >= 0);

    /* The loader only warns about a preload that it cannot open. */
    if ((realpath(text, plugin) == NULL) || (dlopen(plugin, RTLD_NOW) == NULL)) {
        const char *cause = dlerror();

        uct_crypto_stop("cannot load the plugin %s: %s. Install ucx-crypto again", text,
                        (cause != NULL) ? cause : strerror(errno));
    }
    free(text);

    if (strpbrk(plugin, " :") != NULL) {
        uct_crypto_stop("LD_PRELOAD cannot hold the path '%s'. Install ucx-crypto "
                        "under a path with no space or colon",
                        plugin);
    }

    /* After sanitizers, which must come first, but before an MPI library. */
    others = (others == NULL) ? "" : others;
    result = (*others == '\0') ? asprintf(&text, "%s", plugin)
             : (strstr(others, "libmpi") != NULL)
                     ? asprintf(&text, "%s:%s", plugin, others)
                     : asprintf(&text, "%s:%s", others, plugin);
    ucx_crypto_need((result >= 0) && (setenv("LD_PRELOAD", text, 1) == 0));
    free(text);
}

void ucx_crypto_turn_on(bool coll)
{
    if (!ucp_crypto_name_in_tls()) {
        uct_crypto_stop("UCX's settings are invalid. UCX's log says which");
    }
    ucx_crypto_preload("libuct_crypto.so.0");
    if (coll) {
        ucx_crypto_preload("libucx-crypto-coll.so");
    }
    ucx_crypto_calm_ucx();

    /* Here too, because a program that the loader preloads nothing into, such as
     * a static one, must find its peers unreachable and not use plaintext. */
    ucx_crypto_need(ucp_crypto_confine() && (setenv(UCP_CRYPTO_RUN_MARK, "1", 1) == 0));
}

int ucx_crypto_run(int argc, char **argv)
{
    int coll                      = 0, option, error;
    const struct option options[] = {{"coll", no_argument, &coll, 1},
                                     UCX_CRYPTO_COMMON_OPTIONS};

    while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
        if (option != 0) {
            return ucx_crypto_common_option(option);
        }
    }
    if (optind == argc) {
        return ucx_crypto_usage(stderr);
    }

    ucx_crypto_refuse_launcher(argv[optind]);
    ucx_crypto_turn_on(coll);
    execvp(argv[optind], argv + optind);
    error = errno;
    uct_crypto_say("cannot run '%s': %s", argv[optind], strerror(error));
    return (error == ENOENT) ? UCX_CRYPTO_EXIT_NOT_FOUND : UCX_CRYPTO_EXIT_CANNOT_RUN;
}
