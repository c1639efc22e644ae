/* ucx-crypto run: starts a program with the plugin preloaded and named. */

#include "tool.h"

#include <dlfcn.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <ucp/environment.h>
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

static void ucx_crypto_name_plugin(void)
{
    char *tls = ucp_crypto_read_tls(), *rewritten;
    size_t length;
    bool only_tcp;
    FILE *out;

    if (tls == NULL) {
        uct_crypto_stop("UCX's settings are invalid. UCX's log says which");
    }

    out = open_memstream(&rewritten, &length);
    ucx_crypto_need(out != NULL);
    only_tcp = ucx_crypto_rewrite_tls(tls, out);
    ucx_crypto_need((fclose(out) == 0) && (setenv("UCX_TLS", rewritten, 1) == 0) &&
                    (!only_tcp || (setenv("UCX_CRYPTO_TLS", "sock", 0) == 0)));
    free(rewritten);
    free(tls);
}

/* Relative to this program, so that an installed tree can be moved. */
static void ucx_crypto_preload_plugin(void)
{
    const char *others = getenv("LD_PRELOAD");
    char self[PATH_MAX], plugin[PATH_MAX], *text;

    snprintf(self, sizeof(self), "%s", ucx_crypto_self());
    ucx_crypto_need(
            asprintf(&text, "%s/" UCT_CRYPTO_PLUGIN_FROM_BINDIR, dirname(self)) >= 0);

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

    /* Last, since sanitizers and profilers must come first. */
    others = (others == NULL) ? "" : others;
    ucx_crypto_need((asprintf(&text, "%s%s%s", others, (*others != '\0') ? ":" : "",
                              plugin) >= 0) &&
                    (setenv("LD_PRELOAD", text, 1) == 0));
    free(text);
}

int ucx_crypto_run(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option                           = getopt_long(argc, argv, "+h", options, NULL);
    int error;

    if ((option != -1) || (optind == argc)) {
        return ucx_crypto_usage((option == 'h') ? stdout : stderr);
    }

    ucx_crypto_name_plugin();
    ucx_crypto_preload_plugin();

    /* Here too, because a program that the loader preloads nothing into, such as
     * a static one, must find its peers unreachable and not use plaintext. */
    ucx_crypto_need(ucp_crypto_confine());

    execvp(argv[optind], argv + optind);
    error = errno;
    uct_crypto_say("cannot run '%s': %s", argv[optind], strerror(error));
    return (error == ENOENT) ? UCX_CRYPTO_EXIT_NOT_FOUND : UCX_CRYPTO_EXIT_CANNOT_RUN;
}
