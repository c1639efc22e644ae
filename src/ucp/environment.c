#include "environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <ucs/sys/string.h>
#include <uct/crypto/crypto_log.h>

const ucp_crypto_ompi_rule_t ucp_crypto_ompi_rules[] = {
        {"pml", "ucx", {"ucx"}},
        {"osc", "ucx,sm", {"ucx", "sm", "pt2pt", "monitoring"}},
        {"btl", "self", {"self", "vader", "sm", "smcuda"}},
        {NULL},
};

static const char *const ucp_crypto_confinement[][2] = {
        /* Open MPI passes over UCX on transports and devices that it does not know.
         * With only crypto listed, a rank that inherits this but not the plugin cannot
         * start. */
        {"OMPI_MCA_pml_ucx_tls", "crypto"},
        {"OMPI_MCA_pml_ucx_devices", "any"},
        /* It would warn about these even if the site forces the same values. */
        {"OMPI_MCA_mca_base_suppress_override_warning", "1"},
        /* hcoll, and UCC's other transports, use verbs, NCCL or SHARP directly. */
        {"OMPI_MCA_coll_hcoll_enable", "0"},
        {"MPIR_CVAR_ENABLE_HCOLL", "0"},
        {"UCC_TLS", "ucp,self"},
        {"UCC_CL_BASIC_TLS", "ucp,self"},
        {"UCC_CL_HIER_TLS", "ucp,self"},
};

/* An empty list, or one that starts with ^, leaves the choice to Open MPI. */
static bool ucp_crypto_ompi_obeys(const ucp_crypto_ompi_rule_t *rule, const char *value)
{
    char *copy = strdup(value), *item, *rest;
    bool ok    = (copy != NULL) && (copy[strspn(copy, ",")] != '\0');

    for (item = ok ? strtok_r(copy, ",", &rest) : NULL; ok && (item != NULL);
         item = strtok_r(NULL, ",", &rest)) {
        ok = ucs_string_find_in_list(item, (const char **)rule->allowed, 1) >= 0;
    }
    free(copy);
    return ok;
}

void ucp_crypto_ompi_enforce(const ucp_crypto_ompi_rule_t *rule, const char *value)
{
    if (!ucp_crypto_ompi_obeys(rule, value)) {
        uct_crypto_stop("Open MPI's setting %s='%s' lets it send outside UCX, "
                        "in plaintext. Start each rank with 'ucx-crypto run' "
                        "or give '--mca %s %s', and remove any other value "
                        "from openmpi-mca-params-override.conf",
                        rule->framework, value, rule->framework, rule->setting);
    }
}

/* UCP has no call that returns one setting, so read its own print-out. */
char *ucp_crypto_read_tls(void)
{
    static const char prefix[] = "UCX_TLS=";
    const char *given          = getenv("UCX_TLS");
    char *text = NULL, *value = NULL, *line, *rest;
    ucp_config_t *config;
    size_t length;
    FILE *stream;

    if (given != NULL) {
        return strdup(given);
    }

    if (ucp_config_read(NULL, NULL, &config) != UCS_OK) {
        return NULL;
    }

    stream = open_memstream(&text, &length);
    if (stream != NULL) {
        ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
        fclose(stream);
        for (line = strtok_r(text, "\n", &rest); (line != NULL) && (value == NULL);
             line = strtok_r(NULL, "\n", &rest)) {
            if (strncmp(line, prefix, strlen(prefix)) == 0) {
                value = strdup(line + strlen(prefix));
            }
        }
    }

    free(text);
    ucp_config_release(config);
    return value;
}

bool ucp_crypto_confine(void)
{
    const size_t count = sizeof(ucp_crypto_confinement) /
                         sizeof(*ucp_crypto_confinement);
    const ucp_crypto_ompi_rule_t *rule;
    bool ok = true;
    char name[32];

    for (rule = ucp_crypto_ompi_rules; rule->framework != NULL; ++rule) {
        snprintf(name, sizeof(name), "OMPI_MCA_%s", rule->framework);
        ok = ok && (setenv(name, rule->setting, 1) == 0);
    }

    for (size_t i = 0; i < count; ++i) {
        ok = ok && (setenv(ucp_crypto_confinement[i][0], ucp_crypto_confinement[i][1],
                           1) == 0);
    }
    return ok;
}
