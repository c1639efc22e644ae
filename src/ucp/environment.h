/*
 * The settings of UCX and MPI that decide where traffic goes. Shared by the guard
 * and 'ucx-crypto run', and safe to use under any release of UCX.
 */

#ifndef UCP_CRYPTO_ENVIRONMENT_H_
#define UCP_CRYPTO_ENVIRONMENT_H_

#include <stdbool.h>

/* Set by 'ucx-crypto run'. UCX would warn about a name that starts with UCX_. */
#define UCP_CRYPTO_RUN_MARK "UCXCRYPTO_RUN"

/* Open MPI's frameworks that can send, and the components that each may have. */
typedef struct {
    const char *framework;
    const char *setting;
    const char *allowed[7];
} ucp_crypto_ompi_rule_t;

/* Ends with a NULL framework. */
extern const ucp_crypto_ompi_rule_t ucp_crypto_ompi_rules[];

/* Stops the process if that value of the framework allows another component. */
void ucp_crypto_ompi_enforce(const ucp_crypto_ompi_rule_t *rule, const char *value);

/* The process-wide UCX_TLS, from the environment or ucx.conf, to be freed. NULL
 * if UCX's settings are invalid, which UCX has then logged. */
char *ucp_crypto_read_tls(void);

/* Rewrites UCX_TLS so that it keeps its local transports and has crypto for the rest.
 * Fails as the above does. */
bool ucp_crypto_name_in_tls(void);

/* Makes the libraries that have networks of their own use UCX alone. */
bool ucp_crypto_confine(void);

#endif
