/* Checks the settings of the Open MPI in the process. */

#include "guard.h"

#include "environment.h"

#include <stdatomic.h>
#include <uct/crypto/crypto_log.h>

static atomic_uint ucp_crypto_ifaces_opened;

bool ucp_crypto_guard_under_mpi(void)
{
    return ucp_crypto_find_symbol("PMPI_Comm_rank") != NULL;
}

/* Where the value of one of Open MPI's variables is, after all of its files and
 * overrides. NULL if this is not Open MPI or it has no such variable yet. MPI_T
 * would give the same, but first loads every component. */
static const void *ucp_crypto_ompi_variable(const char *name)
{
    int (*count)(void) = ucp_crypto_find_symbol("mca_base_var_get_count");
    int (*find)(const char *, int *);
    int (*get)(int, const void *, void *, void *);
    const void *value;
    int index;

    if ((count == NULL) || (count() == 0)) {
        return NULL;
    }

    find = ucp_crypto_mpi_symbol("mca_base_var_find_by_name");
    get  = ucp_crypto_mpi_symbol("mca_base_var_get_value");
    return ((find(name, &index) == 0) && (get(index, (void *)&value, NULL, NULL) == 0))
                   ? value
                   : NULL;
}

void ucp_crypto_guard_iface_opened(void)
{
    const int *hcoll = ucp_crypto_ompi_variable("coll_hcoll_enable");
    const ucp_crypto_ompi_rule_t *rule;

    for (rule = ucp_crypto_ompi_rules; rule->framework != NULL; ++rule) {
        const char *const *variable = ucp_crypto_ompi_variable(rule->framework);

        if (variable != NULL) {
            ucp_crypto_ompi_enforce(rule, (*variable == NULL) ? "" : *variable);
        }
    }

    if ((hcoll != NULL) && (*hcoll != 0)) {
        uct_crypto_stop("hcoll would send outside UCX, in plaintext. Give '--mca "
                        "coll_hcoll_enable 0'");
    }
    ++ucp_crypto_ifaces_opened;
}

unsigned ucp_crypto_guard_ifaces_opened(void)
{
    return ucp_crypto_ifaces_opened;
}
