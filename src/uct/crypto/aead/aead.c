/* Choice of the cipher library. */

#include "aead.h"

#include <openssl/evp.h>

const char *uct_crypto_cipher_names[] = {
        [UCT_CRYPTO_AES256GCM]   = "aes256gcm",
        [UCT_CRYPTO_AES128GCM]   = "aes128gcm",
        [UCT_CRYPTO_CIPHER_LAST] = NULL,
};

const char *uct_crypto_lib_names[] = {
        [UCT_CRYPTO_LIB_AUTO]    = "auto",
        [UCT_CRYPTO_LIB_OPENSSL] = "openssl",
        [UCT_CRYPTO_LIB_IPSECMB] = "ipsecmb",
        [UCT_CRYPTO_LIB_LAST]    = NULL,
};

/* Fastest first. */
static const uct_crypto_aead_t *const uct_crypto_aeads[] = {
#ifdef HAVE_IPSECMB
        &uct_crypto_aead_ipsecmb,
#endif
        &uct_crypto_aead_openssl,
        NULL,
};

const uct_crypto_aead_t *uct_crypto_aead_find(uct_crypto_lib_id_t id)
{
    const uct_crypto_aead_t *const *aead;

    /* OpenSSL turns this property on by itself on a host in FIPS mode, once it
     * has read its configuration. */
    if ((id == UCT_CRYPTO_LIB_AUTO) &&
        OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL) &&
        EVP_default_properties_is_fips_enabled(NULL)) {
        id = UCT_CRYPTO_LIB_OPENSSL;
    }

    for (aead = uct_crypto_aeads; *aead != NULL; ++aead) {
        if (((id == UCT_CRYPTO_LIB_AUTO) || (id == (*aead)->id)) &&
            ((*aead)->probe() != NULL)) {
            return *aead;
        }
    }
    return NULL;
}
