/* What all ifaces of a process share: settings, the key and the counters. */

#ifndef UCT_CRYPTO_PROCESS_H_
#define UCT_CRYPTO_PROCESS_H_

#include "channel/handshake.h"
#include "crypto_settings.h"
#include "pipeline/pipe.h"

typedef struct {
    uct_crypto_settings_t *settings;
    uct_crypto_suite_t suite;
    uct_crypto_credentials_t *credentials;
    unsigned threads;
} uct_crypto_process_t;

/* Reads the settings and the key on the first call, and keeps them to the end. If
 * that fails, it says why once and always returns NULL. */
const uct_crypto_process_t *uct_crypto_process(void);

/* One iface's part of UCX_CRYPTO_REPORT. */
typedef struct {
    ucs_list_link_t list;
    const char *link_name;
    const uct_crypto_counters_t *counters;
} uct_crypto_tally_t;

void uct_crypto_tally_begin(uct_crypto_tally_t *tally);
void uct_crypto_tally_end(uct_crypto_tally_t *tally);

#endif
