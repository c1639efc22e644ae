/* Hides every transport of UCX that could leave the host. */

#include "guard.h"

#include <uct/crypto/crypto_log.h>
#include <uct/crypto/crypto_settings.h>

#define UCP_CRYPTO_MAX_HIDDEN 64

/* A transport that is not listed, such as one from a later UCX, is hidden. */
static const char *ucp_crypto_local_tls[] = {
        UCT_CRYPTO_NAME, "self",     "posix",     "sysv",     "xpmem",
        "cma",           "knem",     "cuda_copy", "cuda_ipc", "gdr_copy",
        "rocm_copy",     "rocm_ipc", "ze_copy",   "ze_ipc",   NULL};

static pthread_mutex_t ucp_crypto_hidden_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned ucp_crypto_num_hidden;
static struct {
    const uct_tl_t *tl;
    uct_tl_t original;
} ucp_crypto_hidden[UCP_CRYPTO_MAX_HIDDEN];

static ucs_status_t ucp_crypto_no_devices(uct_md_h md,
                                          uct_tl_device_resource_t **devices_p,
                                          unsigned *count_p)
{
    *devices_p = NULL;
    *count_p   = 0;
    return UCS_OK;
}

static ucs_status_t ucp_crypto_no_iface(uct_md_h md, uct_worker_h worker,
                                        const uct_iface_params_t *params,
                                        const uct_iface_config_t *config,
                                        uct_iface_h *iface_p)
{
    uct_crypto_say("refusing to open a plaintext transport while UCX_TLS names "
                   "crypto. Open the transport crypto instead");
    return UCS_ERR_NO_DEVICE;
}

/* The transport stays on its list, where its settings are looked up, and so does
 * its component, which may also be a connection manager. */
static void ucp_crypto_hide(uct_tl_t *tl)
{
    if ((tl->query_devices == ucp_crypto_no_devices) ||
        (ucs_string_find_in_list(tl->name, ucp_crypto_local_tls, 1) >= 0)) {
        return;
    }

    if (ucp_crypto_num_hidden < UCP_CRYPTO_MAX_HIDDEN) {
        ucp_crypto_hidden[ucp_crypto_num_hidden].tl         = tl;
        ucp_crypto_hidden[ucp_crypto_num_hidden++].original = *tl;
    }
    tl->query_devices = ucp_crypto_no_devices;
    tl->iface_open    = ucp_crypto_no_iface;
}

static bool ucp_crypto_has_setting(const ucs_config_global_list_entry_t *config,
                                   const char *name)
{
    for (const ucs_config_field_t *field = config->table; field->name != NULL;
         ++field) {
        if (strcmp(field->name, name) == 0) {
            return true;
        }
    }
    return false;
}

void ucp_crypto_guard_hide_transports(void)
{
    uct_component_t *component;
    uct_tl_t *tl;

    pthread_mutex_lock(&ucp_crypto_hidden_lock);
    ucs_list_for_each(component, &uct_components_list, list) {
        ucs_list_for_each(tl, &component->tl_list, list) {
            ucp_crypto_hide(tl);
        }

        /* cuda_ipc reaches other hosts over NVLink unless it is told not to. An
         * unused variable draws a warning, so set it only if it is read. */
        if ((strcmp(component->name, "cuda_ipc") == 0) &&
            ucp_crypto_has_setting(&component->md_config, "ENABLE_MNNVL") &&
            (setenv("UCX_CUDA_IPC_ENABLE_MNNVL", "n", 1) != 0)) {
            uct_crypto_stop("out of memory");
        }
    }
    pthread_mutex_unlock(&ucp_crypto_hidden_lock);
}

const uct_tl_t *ucp_crypto_guard_original(const uct_tl_t *tl)
{
    pthread_mutex_lock(&ucp_crypto_hidden_lock);
    for (unsigned i = 0; i < ucp_crypto_num_hidden; ++i) {
        if (ucp_crypto_hidden[i].tl == tl) {
            tl = &ucp_crypto_hidden[i].original;
        }
    }
    pthread_mutex_unlock(&ucp_crypto_hidden_lock);
    return tl;
}

/* UCP tells a transport nothing when it finds no way to a peer, and its own
 * message cannot know the likely cause. So watch the log for it. */
static ucs_log_func_rc_t ucp_crypto_watch_log(const char *file, unsigned line,
                                              const char *function,
                                              ucs_log_level_t level,
                                              const ucs_log_component_config_t *config,
                                              const char *format, va_list args)
{
    static const char pattern[] = "no %s transport to ";
    va_list copy;

    if ((level != UCS_LOG_LEVEL_ERROR) ||
        (strncmp(format, pattern, strlen(pattern)) != 0)) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }

    va_copy(copy, args);
    if (strcmp(va_arg(copy, const char *), "auxiliary") == 0) {
        uct_crypto_say("rc cannot connect without a second device. Add an "
                       "Ethernet or IPoIB device that the hosts share, such as "
                       "eth0 or ib0, to UCX_NET_DEVICES, and keep sock in "
                       "UCX_CRYPTO_TLS");
    } else {
        uct_crypto_say("a peer cannot be reached over crypto: it runs without the "
                       "plugin, or shares no network with this host. Start every rank "
                       "with 'ucx-crypto run', and check UCX_NET_DEVICES");
    }
    va_end(copy);
    return UCS_LOG_FUNC_RC_CONTINUE;
}

void ucp_crypto_guard_explain_unreachable(void)
{
    ucs_log_push_handler(ucp_crypto_watch_log);
}
