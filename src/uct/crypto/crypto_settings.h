/* The UCX_CRYPTO_* settings, for the plugin and the command alike. */

#ifndef UCT_CRYPTO_SETTINGS_H_
#define UCT_CRYPTO_SETTINGS_H_

#include "aead/aead.h"
#include "compat.h"

#define UCT_CRYPTO_NAME "crypto"

/* With a device and its link. 'ucx-crypto doctor' watches the log for it. */
#define UCT_CRYPTO_LINK_LOG "crypto: %s carries ciphertext over %s"

typedef enum {
    UCT_CRYPTO_ON_ERROR_AUTO,
    UCT_CRYPTO_ON_ERROR_ABORT,
    UCT_CRYPTO_ON_ERROR_REPORT
} uct_crypto_on_error_t;

typedef enum {
    UCT_CRYPTO_AUDIT_OFF,
    UCT_CRYPTO_AUDIT_TEXT,
    UCT_CRYPTO_AUDIT_JSON,
    UCT_CRYPTO_AUDIT_SYSLOG
} uct_crypto_audit_format_t;

typedef struct {
    uct_md_config_t super;
    char *key_file;
    int trust_fs;
    ucs_config_names_array_t tls;
    unsigned cipher; /* uct_crypto_cipher_t */
    unsigned lib;    /* uct_crypto_lib_id_t */
    unsigned long threads;
    unsigned on_error; /* uct_crypto_on_error_t */
    int report;
    char *audit;
    size_t rekey;
    unsigned long staging_slots;
    unsigned allreduce; /* 0, or one of COLL_ALGORITHMS */
} uct_crypto_settings_t;

extern const char *uct_crypto_allreduce_names[];
extern ucs_config_field_t uct_crypto_settings_table[];

#define UCT_CRYPTO_SETTINGS_ENTRY                                                 \
    {                                                                             \
        .name = "Encrypting transport", .prefix = "CRYPTO_",                      \
        .table = uct_crypto_settings_table, .size = sizeof(uct_crypto_settings_t) \
    }

/* From the environment and ucx.conf. On failure, says why and returns NULL.
 * Release with uct_config_release(). */
uct_crypto_settings_t *uct_crypto_settings_read(void);

/* The key file's path, to be freed. On failure, says why and returns NULL. */
char *uct_crypto_settings_key_path(const uct_crypto_settings_t *settings);

/* The library, with the cipher. On failure, says why and returns NULL. */
const uct_crypto_aead_t *
uct_crypto_settings_aead(const uct_crypto_settings_t *settings);

/* Opens where the records go. On failure, says why. */
bool uct_crypto_settings_open_audit(const uct_crypto_settings_t *settings,
                                    uct_crypto_audit_format_t *format_p, int *fd_p);

/* Trims and lower-cases a word in place. */
char *uct_crypto_clean_word(char *word);

#endif
