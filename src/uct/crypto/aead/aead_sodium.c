/* AES-GCM from libsodium, which has only AES-256 and seals only whole messages. */

#include "aead.h"
#include "secret.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <uct/crypto/channel/wire.h>

/* Each thread joins pieces in a buffer of its own. It cannot do so in the output,
 * which may be registered with a NIC. */
static pthread_key_t uct_crypto_sodium_scratch;
static bool uct_crypto_sodium_works;

static void __attribute__((constructor)) uct_crypto_sodium_init(void)
{
    uct_crypto_sodium_works =
            (sodium_init() >= 0) && crypto_aead_aes256gcm_is_available() &&
            (pthread_key_create(&uct_crypto_sodium_scratch, free) == 0);
}

static const char *uct_crypto_sodium_probe(void)
{
    return uct_crypto_sodium_works ? sodium_version_string() : NULL;
}

static void *uct_crypto_sodium_create(uct_crypto_cipher_t cipher)
{
    return (cipher == UCT_CRYPTO_AES256GCM)
                   ? uct_crypto_secret_alloc(sizeof(crypto_aead_aes256gcm_state))
                   : NULL;
}

static void uct_crypto_sodium_destroy(void *ctx)
{
    uct_crypto_secret_free(ctx, sizeof(crypto_aead_aes256gcm_state));
}

static bool uct_crypto_sodium_set_key(void *ctx, const uint8_t *key)
{
    return crypto_aead_aes256gcm_beforenm(ctx, key) == 0;
}

static bool uct_crypto_sodium_join(const struct iovec *iov, size_t iovcnt,
                                   struct iovec *whole)
{
    uint8_t *scratch = pthread_getspecific(uct_crypto_sodium_scratch);

    if (scratch == NULL) {
        scratch = malloc(UCT_CRYPTO_MAX_FRAME);
        if ((scratch == NULL) ||
            (pthread_setspecific(uct_crypto_sodium_scratch, scratch) != 0)) {
            free(scratch);
            return false;
        }
    }

    *whole = uct_crypto_gather(iov, iovcnt, scratch);
    return true;
}

static bool uct_crypto_sodium_seal(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                   size_t aad_length, const struct iovec *iov,
                                   size_t iovcnt, uint8_t *out)
{
    struct iovec whole = *iov;

    return ((iovcnt == 1) || uct_crypto_sodium_join(iov, iovcnt, &whole)) &&
           (crypto_aead_aes256gcm_encrypt_afternm(out, NULL, whole.iov_base,
                                                  whole.iov_len, aad, aad_length, NULL,
                                                  nonce, ctx) == 0);
}

static bool uct_crypto_sodium_open(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                   size_t aad_length, const uint8_t *in, size_t length,
                                   uint8_t *out)
{
    return crypto_aead_aes256gcm_decrypt_detached_afternm(out, NULL, in, length,
                                                          in + length, aad, aad_length,
                                                          nonce, ctx) == 0;
}

const uct_crypto_aead_t uct_crypto_aead_module = {
        .id          = UCT_CRYPTO_LIB_SODIUM,
        .only_aes256 = true,
        .probe       = uct_crypto_sodium_probe,
        .create      = uct_crypto_sodium_create,
        .destroy     = uct_crypto_sodium_destroy,
        .set_key     = uct_crypto_sodium_set_key,
        .seal        = uct_crypto_sodium_seal,
        .open        = uct_crypto_sodium_open,
};
