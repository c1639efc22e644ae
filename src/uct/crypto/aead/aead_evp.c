/* AES-GCM through the EVP interface. Compiled once for OpenSSL and once for BoringSSL.
 */

#include "aead.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>

#ifdef OPENSSL_IS_BORINGSSL
#define UCT_CRYPTO_EVP_AEAD uct_crypto_aead_module
#define UCT_CRYPTO_EVP_ID   UCT_CRYPTO_LIB_BORINGSSL

/* BoringSSL frees through this if any library has it. With jemalloc in the process,
 * that would not be the allocator that deep binding gave it. */
__attribute__((visibility("default"))) void sdallocx(void *memory, size_t size,
                                                     int flags)
{
    free(memory);
}

/* It has no releases. */
static const char *uct_crypto_evp_probe(void)
{
#if defined(HAVE_BORINGSSL_VAES) && defined(__x86_64__)
    if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2")) {
        return "vaes";
    }
#endif
    return EVP_has_aes_hardware() ? "hardware" : "software";
}
#else
#define UCT_CRYPTO_EVP_AEAD uct_crypto_aead_openssl
#define UCT_CRYPTO_EVP_ID   UCT_CRYPTO_LIB_OPENSSL

static const char *uct_crypto_evp_probe(void)
{
    return OpenSSL_version(OPENSSL_VERSION_STRING);
}
#endif

static void *uct_crypto_evp_create(uct_crypto_cipher_t cipher)
{
    EVP_CIPHER_CTX *ctx   = EVP_CIPHER_CTX_new();
    const EVP_CIPHER *evp = (cipher == UCT_CRYPTO_AES128GCM) ? EVP_aes_128_gcm()
                                                             : EVP_aes_256_gcm();

    if ((ctx == NULL) || !EVP_EncryptInit_ex(ctx, evp, NULL, NULL, NULL)) {
        EVP_CIPHER_CTX_free(ctx);
        return NULL;
    }
    return ctx;
}

static void uct_crypto_evp_destroy(void *ctx)
{
    EVP_CIPHER_CTX_free(ctx);
}

/* GCM runs AES forwards in both directions, so one key schedule serves both. */
static bool uct_crypto_evp_set_key(void *ctx, const uint8_t *key)
{
    return EVP_EncryptInit_ex(ctx, NULL, NULL, key, NULL);
}

/* With no `out`, the bytes are associated data. BoringSSL may take an empty piece for
 * the end of the message. */
static bool uct_crypto_evp_update(void *ctx, uint8_t *out, const void *in,
                                  size_t length)
{
    int written;

    return (length == 0) || EVP_CipherUpdate(ctx, out, &written, in, (int)length);
}

static bool uct_crypto_evp_seal(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                size_t aad_length, const struct iovec *iov,
                                size_t iovcnt, uint8_t *out)
{
    int written;

    if (!EVP_EncryptInit_ex(ctx, NULL, NULL, NULL, nonce) ||
        !uct_crypto_evp_update(ctx, NULL, aad, aad_length)) {
        return false;
    }

    for (size_t i = 0; i < iovcnt; ++i) {
        if (!uct_crypto_evp_update(ctx, out, iov[i].iov_base, iov[i].iov_len)) {
            return false;
        }
        out += iov[i].iov_len;
    }

    return EVP_EncryptFinal_ex(ctx, out, &written) &&
           (EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_GET_TAG, UCT_CRYPTO_TAG_LEN, out) >
            0);
}

static bool uct_crypto_evp_open(void *ctx, const uint8_t *nonce, const uint8_t *aad,
                                size_t aad_length, const uint8_t *in, size_t length,
                                uint8_t *out)
{
    int written;

    return EVP_DecryptInit_ex(ctx, NULL, NULL, NULL, nonce) &&
           (EVP_CIPHER_CTX_ctrl(ctx, EVP_CTRL_AEAD_SET_TAG, UCT_CRYPTO_TAG_LEN,
                                (void *)(in + length)) > 0) &&
           uct_crypto_evp_update(ctx, NULL, aad, aad_length) &&
           uct_crypto_evp_update(ctx, out, in, length) &&
           (EVP_DecryptFinal_ex(ctx, out + length, &written) > 0);
}

const uct_crypto_aead_t UCT_CRYPTO_EVP_AEAD = {
        .id      = UCT_CRYPTO_EVP_ID,
        .probe   = uct_crypto_evp_probe,
        .create  = uct_crypto_evp_create,
        .destroy = uct_crypto_evp_destroy,
        .set_key = uct_crypto_evp_set_key,
        .seal    = uct_crypto_evp_seal,
        .open    = uct_crypto_evp_open,
};
