#include "doctor.h"
#include "tool.h"

#include <sys/resource.h>
#include <ucp/api/ucp.h>
#include <ucp/environment.h>
#include <uct/crypto/channel/keyfile.h>
#include <uct/crypto/crypto_log.h>
#include <uct/crypto/crypto_settings.h>
#include <uct/crypto/pipeline/pool.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#define UCX_CRYPTO_MIN_DESCRIPTORS 1024
#define UCX_CRYPTO_MIN_LOCKED_MIB  64

#define ucx_crypto_saw(_value, ...) snprintf(_value, UCX_CRYPTO_VALUE_SIZE, __VA_ARGS__)
#define ucx_crypto_warn(...)        (uct_crypto_say(__VA_ARGS__), UCX_CRYPTO_WARNING)

static const uct_crypto_settings_t *ucx_crypto_settings(void)
{
    const uct_crypto_settings_t *settings = uct_crypto_settings_read();

    if (settings == NULL) {
        _exit(UCX_CRYPTO_FAILED);
    }
    return settings;
}

static ucx_crypto_level_t ucx_crypto_check_plugin(char *value)
{
    ucx_crypto_saw(value, UCT_CRYPTO_VERSION ", preloaded by run");
    ucx_crypto_turn_on(false);
    return UCX_CRYPTO_OK;
}

static ucx_crypto_level_t ucx_crypto_check_ucx(char *value)
{
    ucx_crypto_saw(value, "%s", ucp_get_version_string());
    if (strcmp(value, UCT_CRYPTO_UCX_VERSION) != 0) {
        uct_crypto_stop("the plugin was built for UCX " UCT_CRYPTO_UCX_VERSION
                        ". Put the UCX in " UCT_CRYPTO_UCX_PREFIX
                        " first in LD_LIBRARY_PATH, or rebuild ucx-crypto");
    }
    return UCX_CRYPTO_OK;
}

/* Shows those that must be the same on all hosts. */
static ucx_crypto_level_t ucx_crypto_check_settings(char *value)
{
    const uct_crypto_settings_t *settings = ucx_crypto_settings();
    uct_crypto_audit_format_t format;
    int fd;

    ucx_crypto_saw(value, "%s, new keys after %zu MiB, %s all-reduce",
                   uct_crypto_cipher_names[settings->cipher], settings->rekey >> 20,
                   uct_crypto_allreduce_names[settings->allreduce]);
    return uct_crypto_settings_open_audit(settings, &format, &fd) ? UCX_CRYPTO_OK
                                                                  : UCX_CRYPTO_FAILED;
}

static ucx_crypto_level_t ucx_crypto_check_key(char *value)
{
    const uct_crypto_settings_t *settings = ucx_crypto_settings();
    char *path                            = uct_crypto_settings_key_path(settings);
    uint8_t key[UCT_CRYPTO_PSK_LEN];
    uct_crypto_key_error_t error;

    if ((path != NULL) &&
        !uct_crypto_keyfile_load(path, settings->trust_fs, key, &error)) {
        uct_crypto_stop("%s", error.text);
    }
    return ((path != NULL) && uct_crypto_key_fingerprint(key, value))
                   ? UCX_CRYPTO_OK
                   : UCX_CRYPTO_FAILED;
}

static bool ucx_crypto_cpu_has_vaes(void)
{
#ifdef __x86_64__
    unsigned unused, features = 0;

    __get_cpuid_count(7, 0, &unused, &unused, &features, &unused);
    return features & bit_VAES;
#else
    return false;
#endif
}

static ucx_crypto_level_t ucx_crypto_check_cipher(char *value)
{
    const uct_crypto_aead_t *aead;

    uct_crypto_aead_folder = ucx_crypto_plugin_folder();
    aead                   = uct_crypto_settings_aead(ucx_crypto_settings());
    if (aead == NULL) {
        return UCX_CRYPTO_FAILED;
    }

    ucx_crypto_saw(value, "%s/%s", uct_crypto_lib_names[aead->id], aead->probe());
    return (ucx_crypto_cpu_has_vaes() && !uct_crypto_aead_uses_vaes(aead))
                   ? ucx_crypto_warn(
                             "this CPU has vector AES, which is twice as fast, and "
                             "the library is not known to use it. Leave "
                             "UCX_CRYPTO_LIB at auto, and build with "
                             "intel-ipsec-mb 2.0 or later")
                   : UCX_CRYPTO_OK;
}

static char *ucx_crypto_links;

/* Each iface logs its device and its link. */
static ucs_log_func_rc_t ucx_crypto_note_link(const char *file, unsigned line,
                                              const char *function,
                                              ucs_log_level_t level,
                                              const ucs_log_component_config_t *config,
                                              const char *format, va_list args)
{
    size_t used = strlen(ucx_crypto_links);

    if (strcmp(format, UCT_CRYPTO_LINK_LOG) == 0) {
        vsnprintf(ucx_crypto_links + used, UCX_CRYPTO_VALUE_SIZE - used,
                  (used > 0) ? ",%s/%s" : "%s/%s", args);
    }
    return (level > UCS_LOG_LEVEL_ERROR) ? UCS_LOG_FUNC_RC_STOP
                                         : UCS_LOG_FUNC_RC_CONTINUE;
}

/* Starts UCX as a job would. */
static ucx_crypto_level_t ucx_crypto_check_links(char *value)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features   = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;

    ucx_crypto_turn_on(false);
    setenv("UCX_CRYPTO_AUDIT", "off", 1); /* this is no job */
    ucx_crypto_links = value;
    ucs_global_opts_set_value("LOG_LEVEL", "info");
    ucs_log_push_handler(ucx_crypto_note_link);
    if ((ucp_init(&params, NULL, &context) != UCS_OK) ||
        (ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) != UCS_OK)) {
        return UCX_CRYPTO_FAILED;
    }
    ucp_worker_destroy(worker);

    if ((value[0] == '\0') ||
        ((strncmp(value, "lo/", 3) == 0) && !strchr(value, ','))) {
        uct_crypto_stop(
                "no device leads to another host. Unset UCX_NET_DEVICES, or name "
                "a device that is up and has an address");
    }
    return (strstr(value, "/tcp") || strstr(value, "/ud_"))
                   ? ucx_crypto_warn(
                             "UCX's tcp and ud write to addresses that they take "
                             "from the wire. Unset UCX_CRYPTO_TLS")
                   : UCX_CRYPTO_OK;
}

static ucx_crypto_level_t ucx_crypto_check_cores(char *value)
{
    unsigned long threads = ucx_crypto_settings()->threads;
    unsigned spare        = uct_crypto_spare_cpus();

    ucx_crypto_saw(value, "%u spare", spare);
    return ((threads != UCS_ULUNITS_AUTO) && (threads > spare))
                   ? ucx_crypto_warn("%lu workers may take CPUs from the ranks. Unset "
                                     "UCX_CRYPTO_THREADS",
                                     threads)
                   : UCX_CRYPTO_OK;
}

static rlim_t ucx_crypto_limit(int resource, rlim_t unit, const char *format,
                               char *value)
{
    struct rlimit limit = {0};

    getrlimit(resource, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
        ucx_crypto_saw(value, "unlimited");
    } else {
        ucx_crypto_saw(value, format, limit.rlim_cur / unit);
    }
    return limit.rlim_cur / unit;
}

static ucx_crypto_level_t ucx_crypto_check_locked(char *value)
{
    return ((ucx_crypto_limit(RLIMIT_MEMLOCK, UCS_MBYTE, "%lu MiB", value) <
             UCX_CRYPTO_MIN_LOCKED_MIB) &&
            (access("/dev/infiniband", F_OK) == 0))
                   ? ucx_crypto_warn("RDMA needs more locked memory. Run 'ulimit -l "
                                     "unlimited' where the ranks start")
                   : UCX_CRYPTO_OK;
}

static ucx_crypto_level_t ucx_crypto_check_descriptors(char *value)
{
    return (ucx_crypto_limit(RLIMIT_NOFILE, 1, "%lu", value) <
            UCX_CRYPTO_MIN_DESCRIPTORS)
                   ? ucx_crypto_warn(
                             "over TCP, a rank needs a descriptor for each peer. "
                             "Raise 'ulimit -n' where the ranks start")
                   : UCX_CRYPTO_OK;
}

/* All that a fixed command prints, or NULL if there is no such command. */
static char *ucx_crypto_output_of(const char *command)
{
    FILE *pipe  = popen(command, "r"); /* NOLINT(cert-env33-c) */
    char *text  = NULL;
    size_t size = 0;

    return ((pipe != NULL) && (getdelim(&text, &size, '\0', pipe) > 0)) ? text : NULL;
}

static void ucx_crypto_check_ompi_rule(const char *listing,
                                       const ucp_crypto_ompi_rule_t *rule)
{
    char text[UCX_CRYPTO_VALUE_SIZE];
    const char *found;

    snprintf(text, sizeof(text), ":param:%s:value:", rule->framework);
    found = strstr(listing, text);
    if (found != NULL) {
        found += strlen(text);
        ucx_crypto_saw(text, "%.*s", (int)strcspn(found, "\n"), found);
        ucp_crypto_ompi_enforce(rule, text);
    }
}

/* Of the libraries on PATH, with the settings that a rank would have. */
static ucx_crypto_level_t ucx_crypto_check_mpi(char *value)
{
    const char *ompi, *mpich;
    int usable;

    ucp_crypto_confine();
    ompi  = ucx_crypto_output_of("ompi_info --all --parsable 2>/dev/null");
    mpich = ucx_crypto_output_of("mpichversion --device 2>/dev/null");
    ucx_crypto_saw(value, "%s",
                   ompi ? (mpich ? "openmpi,mpich" : "openmpi")
                        : (mpich ? "mpich" : "none"));

    for (const ucp_crypto_ompi_rule_t *rule = ucp_crypto_ompi_rules;
         (ompi != NULL) && (rule->framework != NULL); ++rule) {
        ucx_crypto_check_ompi_rule(ompi, rule);
    }

    usable = ((ompi != NULL) && (strstr(ompi, "mca:pml:ucx:") != NULL)) +
             ((mpich != NULL) && (strstr(mpich, "ucx") != NULL));
    if (usable == (ompi != NULL) + (mpich != NULL)) {
        return UCX_CRYPTO_OK;
    }

    uct_crypto_say(
            "an MPI on the PATH does not use UCX, so its jobs would stop. Use an "
            "Open MPI built with --with-ucx, or an MPICH with --with-device=ch4:ucx");
    return (usable > 0) ? UCX_CRYPTO_WARNING : UCX_CRYPTO_FAILED;
}

const ucx_crypto_check_t ucx_crypto_checks[] = {
        {"ucx", ucx_crypto_check_ucx},
        {"plugin", ucx_crypto_check_plugin},
        {"settings", ucx_crypto_check_settings},
        {"key", ucx_crypto_check_key},
        {"cipher", ucx_crypto_check_cipher},
        {"links", ucx_crypto_check_links},
        {"cores", ucx_crypto_check_cores},
        {"memlock", ucx_crypto_check_locked},
        {"descriptors", ucx_crypto_check_descriptors},
        {"mpi", ucx_crypto_check_mpi},
};
