/* AES-GCM from OpenSSL's EVP interface. */

#include "aead.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>

static const char *uct_crypto_openssl_probe(void)
{
    return OpenSSL_version(OPENSSL_VERSION_STRING);
}

static void *uct_crypto_openssl_create(uct_crypto_cipher_t cipher)
{
    EVP_CIPHER_CTX *ctx   = EVP_CIPHER_CTX_new();
    const EVP_CIPHER *evp = (cipher == UCT_CRYPTO_AES128GCM) ? EVP_aes_128_gcm()
                                                             : EVP_aes_256_gcm();

    if ((ctx == NULL) || !EVP_EncryptInit_ex2(ctx, evp, NULL, NULL, NULL)) {
        EVP_CIPHER_CTX_free(ctx);
        return NULL;
    }
    return ctx;
}

static void uct_crypto_openssl_destroy(void *ctx)
{
    EVP_CIPHER_CTX_free(ctx);
}

/* GCM runs AES forwards in both directions, so one key schedule serves both. */
static bool uct_crypto_openssl_set_key(void *ctx, const uint8_t *key)
{
    return EVP_EncryptInit_ex2(ctx, NULL, key, NULL, NULL);
}

static bool uct_crypto_openssl_seal(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                    size_t aad_length, const struct iovec *iov,
                                    size_t iovcnt, uint8_t *out)
{
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, NULL,
                                                UCT_CRYPTO_TAG_LEN),
                        OSSL_PARAM_END};
    int written;

    if (!EVP_EncryptInit_ex2(ctx, NULL, NULL, nonce, NULL) ||
        !EVP_EncryptUpdate(ctx, NULL, &written, aad, (int)aad_length)) {
        return false;
    }

    for (size_t i = 0; i < iovcnt; ++i) {
        if (!EVP_EncryptUpdate(ctx, out, &written, iov[i].iov_base,
                               (int)iov[i].iov_len)) {
            return false;
        }
        out += iov[i].iov_len;
    }

    tag[0].data = out;
    return EVP_EncryptFinal_ex(ctx, out, &written) &&
           EVP_CIPHER_CTX_get_params(ctx, tag);
}

static bool uct_crypto_openssl_open(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                    size_t aad_length, const uint8_t *in, size_t length,
                                    uint8_t *out)
{
    const OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
                                                      (void *)(in + length),
                                                      UCT_CRYPTO_TAG_LEN),
                              OSSL_PARAM_END};
    int written;

    return EVP_DecryptInit_ex2(ctx, NULL, NULL, nonce, tag) &&
           EVP_DecryptUpdate(ctx, NULL, &written, aad, (int)aad_length) &&
           EVP_DecryptUpdate(ctx, out, &written, in, (int)length) &&
           (EVP_DecryptFinal_ex(ctx, out + length, &written) > 0);
}

const uct_crypto_aead_t uct_crypto_aead_openssl = {
        .id      = UCT_CRYPTO_LIB_OPENSSL,
        .probe   = uct_crypto_openssl_probe,
        .create  = uct_crypto_openssl_create,
        .destroy = uct_crypto_openssl_destroy,
        .set_key = uct_crypto_openssl_set_key,
        .seal    = uct_crypto_openssl_seal,
        .open    = uct_crypto_openssl_open,
};
