/*
 * The guard. Once UCX_TLS names crypto, it leaves UCP, and the MPI above it, no
 * other way off the host. Until then it does nothing.
 */

#ifndef UCP_CRYPTO_GUARD_H_
#define UCP_CRYPTO_GUARD_H_

#include "symbols.h"

#include <uct/crypto/compat.h>

/* guard.c */
bool ucp_crypto_guard_is_on(void);

/* The same, after another look: a program may set UCX_TLS itself before it starts UCX
 * or MPI. Once on, the guard stays on. */
bool ucp_crypto_guard_update(void);

/* guard_transports.c. Hiding is for the whole process, and may be repeated. */
void ucp_crypto_guard_hide_transports(void);
void ucp_crypto_guard_explain_unreachable(void);

/* The transport as it was before it was hidden. */
const uct_tl_t *ucp_crypto_guard_original(const uct_tl_t *tl);

/* guard_mpi.c */
bool ucp_crypto_guard_under_mpi(void);

/* Stops the process if its Open MPI could send outside UCX. */
void ucp_crypto_guard_iface_opened(void);
unsigned ucp_crypto_guard_ifaces_opened(void);

/* guard_peers.c */
void ucp_crypto_guard_watch_init(bool on);
void ucp_crypto_guard_check_peers(void);

#endif
