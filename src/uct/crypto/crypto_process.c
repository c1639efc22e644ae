#include "crypto_process.h"

#include "crypto_audit.h"
#include "crypto_log.h"

#include <pthread.h>
#include <sys/mman.h>

static uct_crypto_process_t uct_crypto_process_state;

/* The key gets a page of its own, which stays out of core dumps and of swap. */
static uint8_t *uct_crypto_process_load_key(const uct_crypto_settings_t *settings)
{
    char *path   = uct_crypto_settings_key_path(settings);
    uint8_t *key = mmap(NULL, UCT_CRYPTO_PSK_LEN, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uct_crypto_key_error_t error = {"out of memory"};
    bool ok                      = false;

    if ((path != NULL) && (key != MAP_FAILED)) {
        madvise(key, UCT_CRYPTO_PSK_LEN, MADV_DONTDUMP);
        mlock(key, UCT_CRYPTO_PSK_LEN);
        ok = uct_crypto_keyfile_load(path, settings->trust_fs, key, &error);
    }

    if (!ok && (path != NULL)) {
        uct_crypto_say("%s", error.text);
    }
    free(path);
    return ok ? key : NULL;
}

static void uct_crypto_process_init(void)
{
    uct_crypto_process_t *process   = &uct_crypto_process_state;
    uct_crypto_settings_t *settings = uct_crypto_settings_read();
    uct_crypto_credentials_t *credentials;
    const uint8_t *key;

    if (settings == NULL) {
        return;
    }

    process->settings = settings;
    process->suite    = (uct_crypto_suite_t){uct_crypto_settings_aead(settings),
                                             settings->cipher, ucs_ilog2(settings->rekey)};
    key = (process->suite.aead == NULL) ? NULL : uct_crypto_process_load_key(settings);
    if (key == NULL) {
        return;
    }

    process->threads = (settings->threads == UCS_ULUNITS_AUTO) ? uct_crypto_spare_cpus()
                                                               : settings->threads;
    credentials      = uct_crypto_credentials_create(key, &process->suite);
    if ((credentials == NULL) ||
        !uct_crypto_key_fingerprint(key, process->fingerprint)) {
        uct_crypto_say("OpenSSL does not offer TLS 1.3 with AES-256-GCM and "
                       "P-256. Check openssl.cnf and its providers");
        return;
    }
    if (uct_crypto_audit_start(process)) {
        process->credentials = credentials;
        ucs_info("crypto: %s from %s %s, with the key %s and %u workers",
                 uct_crypto_cipher_names[settings->cipher],
                 uct_crypto_lib_names[process->suite.aead->id],
                 process->suite.aead->probe(), process->fingerprint, process->threads);
    }
}

const uct_crypto_process_t *uct_crypto_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_crypto_process_init);
    return (uct_crypto_process_state.credentials == NULL) ? NULL
                                                          : &uct_crypto_process_state;
}
