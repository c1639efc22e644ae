/* What all ifaces of a process share: settings and the key. */

#ifndef UCT_CRYPTO_PROCESS_H_
#define UCT_CRYPTO_PROCESS_H_

#include "channel/handshake.h"
#include "channel/keyfile.h"
#include "crypto_settings.h"
#include "pipeline/pipe.h"

typedef struct {
    uct_crypto_settings_t *settings;
    uct_crypto_suite_t suite;
    uct_crypto_credentials_t *credentials;
    unsigned threads;
    char fingerprint[UCT_CRYPTO_FINGERPRINT_SIZE];
} uct_crypto_process_t;

/* Reads the settings and the key on the first call, and keeps them to the end. If
 * that fails, it says why once and always returns NULL. */
const uct_crypto_process_t *uct_crypto_process(void);

#endif
