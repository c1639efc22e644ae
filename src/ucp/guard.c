/* What happens when the plugin is loaded. */

#include "guard.h"

#include "environment.h"

#include <dlfcn.h>
#include <libgen.h>
#include <ucp/api/ucp.h>
#include <uct/crypto/crypto.h>
#include <uct/crypto/crypto_log.h>

static atomic_bool ucp_crypto_guard_on;

bool ucp_crypto_guard_is_on(void)
{
    return ucp_crypto_guard_on;
}

static bool ucp_crypto_lists_exactly(const char *tls)
{
    const size_t length = strlen(UCT_CRYPTO_NAME);

    for (const char *item = tls; item != NULL; item = strchr(item, ',')) {
        item += strspn(item, ",\\");
        if ((strncmp(item, UCT_CRYPTO_NAME, length) == 0) &&
            (strchr(",:", item[length]) != NULL)) {
            return true;
        }
    }
    return false;
}

/* UCX matches names to the letter. Someone who typed "Crypto" or "sm, crypto"
 * means to encrypt, and would get Open MPI's own TCP instead. */
static bool ucp_crypto_is_named(const char *tls)
{
    bool named = (tls[0] != '^') && (strcasestr(tls, UCT_CRYPTO_NAME) != NULL);

    if (named && !ucp_crypto_lists_exactly(tls)) {
        uct_crypto_stop("UCX does not find crypto in UCX_TLS='%s'. Write it in "
                        "lower case and with no blanks, as in "
                        "UCX_TLS=crypto,sm,self, or use 'ucx-crypto run'",
                        tls);
    }
    return named;
}

/* The folder of the library that holds `symbol`. */
static char *ucp_crypto_library_folder(const void *symbol, char *path)
{
    Dl_info info;

    return (dladdr(symbol, &info) && (realpath(info.dli_fname, path) != NULL))
                   ? dirname(path)
                   : "";
}

/* Only libucp knows its release, so the other two must lie beside it. The sizes
 * differ between builds with and without statistics. */
static bool ucp_crypto_ucx_matches(void)
{
    char ucp[PATH_MAX], other[PATH_MAX];
    const char *folder = ucp_crypto_library_folder(ucp_get_version_string(), ucp);

    return (strcmp(ucp_get_version_string(), UCT_CRYPTO_UCX_VERSION) == 0) &&
           (strcmp(folder,
                   ucp_crypto_library_folder(UCS_CLASS_DECL_NAME(uct_base_iface_t).name,
                                             other)) == 0) &&
           (strcmp(folder,
                   ucp_crypto_library_folder(ucs_status_string(UCS_OK), other)) == 0) &&
           (UCS_CLASS_DECL_NAME(uct_base_iface_t).size == sizeof(uct_base_iface_t));
}

/* An MPI library that is preloaded before us gets MPI_Init itself. */
static bool ucp_crypto_mpi_comes_first(void)
{
    const char *preload = getenv("LD_PRELOAD");

    return (preload != NULL) && (strstr(preload, "libuct_crypto") != NULL) &&
           (dlsym(RTLD_DEFAULT, "PMPI_Comm_rank") != NULL) &&
           (dlsym(RTLD_NEXT, "PMPI_Comm_rank") == NULL);
}

static void ucp_crypto_guard_turn_on(void)
{
    if (!ucp_crypto_ucx_matches()) {
        uct_crypto_stop("this plugin was built for UCX %s in %s, but the "
                        "process has another build of UCX (release %s). "
                        "Rebuild ucx-crypto against the UCX that the "
                        "application uses",
                        UCT_CRYPTO_UCX_VERSION, UCT_CRYPTO_UCX_PREFIX,
                        ucp_get_version_string());
    }

    if (ucp_crypto_mpi_comes_first()) {
        uct_crypto_stop(
                "the MPI library is loaded before the plugin, which therefore cannot "
                "check it. Put the plugin first in LD_PRELOAD, and link MPI "
                "dynamically");
    }

    if (!ucp_crypto_confine()) {
        uct_crypto_stop("out of memory");
    }

    /* Whoever walks the components then has us hide the modules that are loaded later
     * before it reaches them. */
    uct_crypto_go_first();
    ucp_crypto_guard_hide_transports();
    ucp_crypto_guard_explain_unreachable();
    ucp_crypto_guard_on = true;
}

/* Returns false if UCX's settings cannot be read. */
static bool ucp_crypto_guard_decide(void)
{
    char *tls;

    /* A script between 'ucx-crypto run' and the program may have set UCX_TLS again. */
    if ((getenv(UCP_CRYPTO_RUN_MARK) != NULL) && !ucp_crypto_name_in_tls()) {
        return false;
    }

    tls = ucp_crypto_read_tls();
    if ((tls != NULL) && ucp_crypto_is_named(tls)) {
        ucp_crypto_guard_turn_on();
    }
    free(tls);
    return tls != NULL;
}

bool ucp_crypto_guard_update(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    if (!ucp_crypto_guard_on && !ucp_crypto_guard_decide()) {
        uct_crypto_stop("cannot tell whether UCX_TLS names crypto, because UCX's "
                        "settings are invalid. UCX's log says which");
    }
    pthread_mutex_unlock(&lock);
    return ucp_crypto_guard_on;
}

/* Invalid settings are no reason to stop a program that may never use UCX or MPI. */
UCS_STATIC_INIT
{
    static char path[PATH_MAX];

    uct_crypto_aead_folder = ucp_crypto_library_folder(UCT_CRYPTO_NAME, path);
    if (ucp_crypto_ucx_matches()) {
        uct_crypto_register();
    }
    ucp_crypto_guard_decide();
}
