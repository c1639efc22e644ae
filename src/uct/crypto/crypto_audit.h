/* Evidence that a process encrypted: UCX_CRYPTO_AUDIT, UCX_CRYPTO_REPORT and live
 * counters. */

#ifndef UCT_CRYPTO_AUDIT_H_
#define UCT_CRYPTO_AUDIT_H_

#include "crypto_process.h"

/* Writes the first record. If that fails, says why. */
bool uct_crypto_audit_start(const uct_crypto_process_t *process);

/* Writes the last record and the report, once. An exit does so by itself. */
void uct_crypto_audit_end(const char *event);

/* One iface's part of the counters. */
typedef struct {
    ucs_list_link_t list;
    const char *link_name;
    const uct_crypto_counters_t *counters;
} uct_crypto_tally_t;

void uct_crypto_tally_begin(uct_crypto_tally_t *tally);
void uct_crypto_tally_end(uct_crypto_tally_t *tally);

/* Shows them in the iface's folder of UCX's virtual file system. */
void uct_crypto_tally_publish(const uct_crypto_tally_t *tally, uct_iface_h iface);

#endif
