/*
 * The UCT component and its memory domains: one for each domain of a transport in
 * UCX_CRYPTO_TLS. They register nothing, so no application buffer reaches a NIC.
 */

#include "crypto.h"
#include "crypto_log.h"

#include <ucp/guard.h>

#define UCT_CRYPTO_MAX_MDS 64

typedef struct {
    uct_component_h component;
    uct_md_resource_desc_t resource;
} uct_crypto_inner_md_t;

/* Found once, because UCP counts the domains in one call and copies them in
 * another. Our domain number N wraps entry N. */
static uct_crypto_inner_md_t uct_crypto_inner_mds[UCT_CRYPTO_MAX_MDS];
static unsigned uct_crypto_num_mds;

static atomic_int uct_crypto_offered_rc;

static uct_component_t uct_crypto_component;

/* sock takes its devices and settings from UCX's tcp. */
static const uct_tl_t *uct_crypto_component_tl(uct_component_h component,
                                               const char *name)
{
    const uct_tl_t *tl;

    name = (strcmp(name, UCT_CRYPTO_SOCK_NAME) == 0) ? "tcp" : name;
    if (component != &uct_crypto_component) {
        ucs_list_for_each(tl, &component->tl_list, list) {
            if (strcmp(tl->name, name) == 0) {
                return ucp_crypto_guard_original(tl);
            }
        }
    }
    return NULL;
}

static void uct_crypto_add_inner_mds(uct_component_h component)
{
    uct_md_resource_desc_t *resources;
    unsigned count;

    for (unsigned i = 0; i < uct_crypto_num_mds; ++i) {
        if (uct_crypto_inner_mds[i].component == component) {
            return;
        }
    }

    if (component->query_md_resources(component, &resources, &count) != UCS_OK) {
        return;
    }

    for (unsigned i = 0; (i < count) && (uct_crypto_num_mds < UCT_CRYPTO_MAX_MDS);
         ++i) {
        uct_crypto_inner_mds[uct_crypto_num_mds++] = (uct_crypto_inner_md_t){
                component, resources[i]};
    }
    ucs_free(resources);
}

/* These may be missing from a build of UCX without being misspelt. */
static bool uct_crypto_is_optional_tl(const char *name)
{
    static const char *names[] = {"dc_mlx5", "rc_mlx5",  "ud_mlx5", "rc_verbs",
                                  "srd",     "ud_verbs", NULL};

    return ucs_string_find_in_list(name, names, 1) >= 0;
}

static void uct_crypto_find_inner_mds(void)
{
    ucs_config_names_array_t *tls = &uct_crypto_process()->settings->tls;
    uct_component_t *component;

    /* Last first: sock carries the wire-up of the others, so it must not be what
     * UCX_MAX_COMPONENT_MDS cuts off. */
    for (unsigned i = tls->count; i-- > 0;) {
        char *name = tls->names[i];
        char *word = uct_crypto_clean_word(name);
        bool known = uct_crypto_is_optional_tl(word);

        memmove(name, word, strlen(word) + 1);
        ucs_list_for_each(component, &uct_components_list, list) {
            if (uct_crypto_component_tl(component, name) != NULL) {
                uct_crypto_add_inner_mds(component);
                known = true;
            }
        }

        if (!known) {
            uct_crypto_say("UCX_CRYPTO_TLS names '%s', which is not a transport. "
                           "Use sock, dc_mlx5, rc_mlx5, rc_verbs, srd or another "
                           "that 'ucx_info -d' lists",
                           name);
            uct_crypto_num_mds = 0;
            return;
        }
    }

    if (uct_crypto_num_mds == 0) {
        uct_crypto_say("this host has no device for the transports in "
                       "UCX_CRYPTO_TLS. Add sock to it");
    }
}

/* This is the one call whose failure makes ucp_init() fail. */
static ucs_status_t uct_crypto_query_md_resources(uct_component_h component,
                                                  uct_md_resource_desc_t **resources_p,
                                                  unsigned *count_p)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uct_md_resource_desc_t *resources;

    if (!ucp_crypto_guard_update()) {
        return uct_md_query_empty_md_resource(resources_p, count_p);
    }

    ucp_crypto_guard_hide_transports();
    if (uct_crypto_process() == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    pthread_once(&once, uct_crypto_find_inner_mds);
    if (uct_crypto_num_mds == 0) {
        return UCS_ERR_NO_DEVICE;
    }

    resources = ucs_calloc(uct_crypto_num_mds, sizeof(*resources), "crypto_mds");
    if (resources == NULL) {
        return uct_crypto_log_no_memory(UCS_ERR_NO_MEMORY);
    }

    for (unsigned i = 0; i < uct_crypto_num_mds; ++i) {
        ucs_snprintf_zero(resources[i].md_name, sizeof(resources[i].md_name),
                          UCT_CRYPTO_NAME "%u", i);
    }
    *resources_p = resources;
    *count_p     = uct_crypto_num_mds;
    return UCS_OK;
}

static bool uct_crypto_has_device(const uct_tl_device_resource_t *devices,
                                  unsigned count, const char *name)
{
    for (unsigned i = 0; i < count; ++i) {
        if (strcmp(devices[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* Returns the transport at `index` in UCX_CRYPTO_TLS, if the domain has it. */
static const uct_tl_t *uct_crypto_md_query_tl(uct_md_h md, unsigned index,
                                              uct_tl_device_resource_t **devices_p,
                                              unsigned *count_p)
{
    uct_md_h inner     = ucs_derived_of(md, uct_crypto_md_t)->inner;
    const uct_tl_t *tl = uct_crypto_component_tl(
            inner->component, uct_crypto_process()->settings->tls.names[index]);

    return ((tl != NULL) && (tl->query_devices(inner, devices_p, count_p) == UCS_OK))
                   ? tl
                   : NULL;
}

const uct_tl_t *uct_crypto_md_find_tl(uct_md_h md, const char *device, bool *is_sock_p)
{
    const ucs_config_names_array_t *tls = &uct_crypto_process()->settings->tls;
    uct_tl_device_resource_t *devices;
    unsigned count;

    for (unsigned i = 0; i < tls->count; ++i) {
        const uct_tl_t *tl = uct_crypto_md_query_tl(md, i, &devices, &count);

        if (tl != NULL) {
            bool found = uct_crypto_has_device(devices, count, device);

            ucs_free(devices);
            if (found) {
                *is_sock_p = (strcmp(tls->names[i], UCT_CRYPTO_SOCK_NAME) == 0);
                return tl;
            }
        }
    }
    return NULL;
}

static int uct_crypto_compare_devices(const void *left, const void *right)
{
    return strcmp(((const uct_tl_device_resource_t *)left)->name,
                  ((const uct_tl_device_resource_t *)right)->name);
}

/* Each device appears once, under its own name. UCP pairs equally good devices in their
 * order, and the kernel's differs between hosts, which could put two rails on one NIC.
 */
static ucs_status_t uct_crypto_query_devices(uct_md_h md,
                                             uct_tl_device_resource_t **devices_p,
                                             unsigned *count_p)
{
    uct_tl_device_resource_t *all = NULL, *devices, *grown;
    unsigned total                = 0, count;

    for (unsigned i = 0; i < uct_crypto_process()->settings->tls.count; ++i) {
        const uct_tl_t *tl = uct_crypto_md_query_tl(md, i, &devices, &count);

        if (tl == NULL) {
            continue;
        }

        grown = ucs_realloc(all, (total + count + 1) * sizeof(*all), "crypto_devices");
        if (grown == NULL) {
            ucs_free(devices);
            ucs_free(all);
            return uct_crypto_log_no_memory(UCS_ERR_NO_MEMORY);
        }

        all = grown;
        for (unsigned j = 0; j < count; ++j) {
            if (!uct_crypto_has_device(all, total, devices[j].name)) {
                all[total++] = devices[j];
                uct_crypto_offered_rc |= (strncmp(tl->name, "rc_", 3) == 0);
            }
        }
        ucs_free(devices);
    }

    if (total > 0) {
        qsort(all, total, sizeof(*all), uct_crypto_compare_devices);
    }
    *devices_p = all;
    *count_p   = total;
    return UCS_OK;
}

bool uct_crypto_md_has_offered_rc(void)
{
    return uct_crypto_offered_rc;
}

/* UCP uses put and get only with a domain that claims to register memory. */
static ucs_status_t uct_crypto_md_query(uct_md_h md, uct_crypto_md_attr_t *attr)
{
    uct_md_attr_t inner;
    ucs_status_t status = uct_md_query(ucs_derived_of(md, uct_crypto_md_t)->inner,
                                       &inner);

    if (status != UCS_OK) {
        return status;
    }

    uct_crypto_md_attr_init(attr);
    UCT_CRYPTO_MD_CAP(attr).flags            = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY;
    UCT_CRYPTO_MD_CAP(attr).max_reg          = ULONG_MAX;
    UCT_CRYPTO_MD_CAP(attr).reg_mem_types    = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    UCT_CRYPTO_MD_CAP(attr).access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
#ifdef HAVE_UCT_MD_ATTR_V2_T
    attr->cache_mem_types = UCS_BIT(
            UCS_MEMORY_TYPE_HOST); /* UCP asserts this of a rendezvous lane */
#endif
    memcpy(&attr->local_cpus, &inner.local_cpus, sizeof(attr->local_cpus));
    return UCS_OK;
}

static ucs_status_t uct_crypto_mem_reg(uct_md_h md, void *address, size_t length,
                                       uct_crypto_reg_params_t params,
                                       uct_mem_h *memh_p)
{
    *memh_p = md; /* anything but the null handle */
    return UCS_OK;
}

static ucs_status_t
uct_crypto_rkey_unpack(uct_component_h component, const void *buffer,
                       UCT_CRYPTO_RKEY_UNPACK_PARAMS uct_rkey_t *rkey_p,
                       void **handle_p)
{
    *rkey_p   = 0;
    *handle_p = NULL;
    return UCS_OK;
}

static void uct_crypto_md_close(uct_md_h md)
{
    uct_md_close(ucs_derived_of(md, uct_crypto_md_t)->inner);
    free(md);
}

static uct_md_ops_t uct_crypto_md_ops = {
        .close     = uct_crypto_md_close,
        .query     = uct_crypto_md_query,
        .mem_reg   = uct_crypto_mem_reg,
        .mem_dereg = (uct_md_mem_dereg_func_t)ucs_empty_function_return_success,
        .mkey_pack = (uct_md_mkey_pack_func_t)ucs_empty_function_return_success,
};

static ucs_status_t uct_crypto_md_open(uct_component_h component, const char *name,
                                       const uct_md_config_t *unused, uct_md_h *md_p)
{
    const size_t prefix = strlen(UCT_CRYPTO_NAME);
    const uct_crypto_inner_md_t *inner;
    uct_md_config_t *config;
    unsigned long index;
    uct_crypto_md_t *md;
    ucs_status_t status;

    index = (strncmp(name, UCT_CRYPTO_NAME, prefix) == 0)
                    ? strtoul(name + prefix, NULL, 10)
                    : ULONG_MAX;
    if (index >= uct_crypto_num_mds) {
        return UCS_ERR_NO_DEVICE;
    }

    md = malloc(sizeof(*md));
    if (md == NULL) {
        return uct_crypto_log_no_memory(UCS_ERR_NO_MEMORY);
    }

    inner  = &uct_crypto_inner_mds[index];
    status = uct_md_config_read(inner->component, NULL, NULL, &config);
    if (status == UCS_OK) {
        /* With "odp", UCX 1.13 may register the whole address space instead of a
         * buffer. Other domains and later releases do not have the setting. */
        uct_config_modify(config, "REG_METHODS", "rcache,direct");
        status = uct_md_open(inner->component, inner->resource.md_name, config,
                             &md->inner);
        uct_config_release(config);
    }
    if (status != UCS_OK) {
        free(md);
        return status;
    }

    md->super = (uct_md_t){.ops = &uct_crypto_md_ops, .component = component};
    *md_p     = &md->super;
    return UCS_OK;
}

static uct_component_t uct_crypto_component = {
        .name               = UCT_CRYPTO_NAME,
        .query_md_resources = uct_crypto_query_md_resources,
        .md_open            = uct_crypto_md_open,
        .cm_open = (uct_component_cm_open_func_t)ucs_empty_function_return_unsupported,
        .rkey_unpack = uct_crypto_rkey_unpack,
        .rkey_ptr =
                (uct_component_rkey_ptr_func_t)ucs_empty_function_return_unsupported,
        .rkey_release =
                (uct_component_rkey_release_func_t)ucs_empty_function_return_success,
#ifdef HAVE_UCT_COMPONENT_T_RKEY_COMPARE
        .rkey_compare = uct_base_rkey_compare,
#endif
        .md_config   = UCT_CRYPTO_SETTINGS_ENTRY,
        .cm_config   = UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY,
        .tl_list     = UCT_COMPONENT_TL_LIST_INITIALIZER(&uct_crypto_component),
        .md_vfs_init = (uct_component_md_vfs_init_func_t)ucs_empty_function,
};

static uct_tl_t uct_crypto_tl = {
        .name          = UCT_CRYPTO_NAME,
        .query_devices = uct_crypto_query_devices,
        .iface_open    = uct_crypto_iface_open,
        .config        = {.name   = "crypto transport",
                          .prefix = "CRYPTO_",
                          .table  = uct_iface_config_table,
                          .size   = sizeof(uct_iface_config_t)},
};

void uct_crypto_register(void)
{
    uct_crypto_ops_decline_rest(&uct_crypto_md_ops, sizeof(uct_crypto_md_ops));
    uct_component_register(&uct_crypto_component);
    uct_tl_register(&uct_crypto_component, &uct_crypto_tl);
}

void uct_crypto_go_first(void)
{
    ucs_list_del(&uct_crypto_component.list);
    ucs_list_add_head(&uct_components_list, &uct_crypto_component.list);
}
