/* AES-GCM from the direct interface of intel-ipsec-mb. */

#include "aead.h"
#include "secret.h"

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The library's entry points for one key size on this CPU. */
typedef struct {
    aes_gcm_pre_t expand;
    aes_gcm_enc_dec_t encrypt;
    aes_gcm_enc_dec_t decrypt;
    aes_gcm_init_t start;
    aes_gcm_enc_dec_update_t update;
    aes_gcm_enc_dec_finalize_t finish;
} uct_crypto_ipsecmb_calls_t;

typedef struct {
    _Alignas(UCT_CRYPTO_SECRET_ALIGN) struct gcm_key_data key;
    struct gcm_context_data message;
    const uct_crypto_ipsecmb_calls_t *calls;
} uct_crypto_ipsecmb_ctx_t;

static uct_crypto_ipsecmb_calls_t uct_crypto_ipsecmb_calls[UCT_CRYPTO_CIPHER_LAST];
static char uct_crypto_ipsecmb_about[32];

#define UCT_CRYPTO_MGR_CALLS(_mgr, _bits)                                             \
    (uct_crypto_ipsecmb_calls_t)                                                      \
    {                                                                                 \
        (_mgr)->gcm##_bits##_pre, (_mgr)->gcm##_bits##_enc, (_mgr)->gcm##_bits##_dec, \
                (_mgr)->gcm##_bits##_init, (_mgr)->gcm##_bits##_enc_update,           \
                (_mgr)->gcm##_bits##_enc_finalize                                     \
    }

#ifdef HAVE_IPSECMB_VAES_AVX2
/* The library exports these but declares them only in its private lib/include/gcm.h.
 * It picks them itself only on a CPU with GFNI, which they do not use and which AMD's
 * Zen 3 lacks. There they are twice as fast as what it picks. */
#define UCT_CRYPTO_VAES_AVX2_CALLS(_bits)                                              \
    ({                                                                                 \
        extern __typeof__(*(aes_gcm_pre_t)NULL) aes_gcm_pre_##_bits##_vaes_avx2;       \
        extern __typeof__(*(aes_gcm_enc_dec_t)NULL) aes_gcm_enc_##_bits##_vaes_avx2;   \
        extern __typeof__(*(aes_gcm_enc_dec_t)NULL) aes_gcm_dec_##_bits##_vaes_avx2;   \
        extern __typeof__(*(aes_gcm_init_t)NULL) aes_gcm_init_##_bits##_vaes_avx2;     \
        extern __typeof__(*(                                                           \
                aes_gcm_enc_dec_update_t)NULL) aes_gcm_enc_##_bits##_update_vaes_avx2; \
        extern __typeof__(*(aes_gcm_enc_dec_finalize_t)                                \
                                  NULL) aes_gcm_enc_##_bits##_finalize_vaes_avx2;      \
        (uct_crypto_ipsecmb_calls_t){aes_gcm_pre_##_bits##_vaes_avx2,                  \
                                     aes_gcm_enc_##_bits##_vaes_avx2,                  \
                                     aes_gcm_dec_##_bits##_vaes_avx2,                  \
                                     aes_gcm_init_##_bits##_vaes_avx2,                 \
                                     aes_gcm_enc_##_bits##_update_vaes_avx2,           \
                                     aes_gcm_enc_##_bits##_finalize_vaes_avx2};        \
    })
#endif

/* Returns the name of the code path. */
static const char *uct_crypto_ipsecmb_choose(const IMB_MGR *mgr, IMB_ARCH arch)
{
    const uint64_t features           = IMB_FEATURE_VAES | IMB_FEATURE_VPCLMULQDQ;
    uct_crypto_ipsecmb_calls_t *calls = uct_crypto_ipsecmb_calls;
    bool has_vaes                     = (mgr->features & features) == features;

#ifdef HAVE_IPSECMB_VAES_AVX2
    if (has_vaes && (arch == IMB_ARCH_AVX2)) {
        calls[UCT_CRYPTO_AES256GCM] = UCT_CRYPTO_VAES_AVX2_CALLS(256);
        calls[UCT_CRYPTO_AES128GCM] = UCT_CRYPTO_VAES_AVX2_CALLS(128);
        return "avx2-vaes";
    }
#endif

    calls[UCT_CRYPTO_AES256GCM] = UCT_CRYPTO_MGR_CALLS(mgr, 256);
    calls[UCT_CRYPTO_AES128GCM] = UCT_CRYPTO_MGR_CALLS(mgr, 128);
    return (has_vaes && (arch == IMB_ARCH_AVX512)) ? "avx512-vaes" : "aesni";
}

static void uct_crypto_ipsecmb_load(void)
{
    IMB_MGR *mgr  = alloc_mb_mgr(0);
    IMB_ARCH arch = IMB_ARCH_NONE;

    if (mgr == NULL) {
        return;
    }

    init_mb_mgr_auto(mgr, &arch);
    if ((imb_get_errno(mgr) == 0) && (arch >= IMB_ARCH_SSE)) {
        snprintf(uct_crypto_ipsecmb_about, sizeof(uct_crypto_ipsecmb_about), "%s/%s",
                 imb_get_version_str(), uct_crypto_ipsecmb_choose(mgr, arch));
    }
    free_mb_mgr(mgr);
}

static const char *uct_crypto_ipsecmb_probe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_crypto_ipsecmb_load);
    return (uct_crypto_ipsecmb_about[0] != '\0') ? uct_crypto_ipsecmb_about : NULL;
}

static void *uct_crypto_ipsecmb_create(uct_crypto_cipher_t cipher)
{
    uct_crypto_ipsecmb_ctx_t *ctx = uct_crypto_secret_alloc(sizeof(*ctx));

    if (ctx != NULL) {
        ctx->calls = &uct_crypto_ipsecmb_calls[cipher];
    }
    return ctx;
}

static void uct_crypto_ipsecmb_destroy(void *ctx)
{
    uct_crypto_secret_free(ctx, sizeof(uct_crypto_ipsecmb_ctx_t));
}

static bool uct_crypto_ipsecmb_set_key(void *arg, const uint8_t *key)
{
    uct_crypto_ipsecmb_ctx_t *ctx = arg;

    ctx->calls->expand(key, &ctx->key);
    return true;
}

static bool uct_crypto_ipsecmb_seal(void *arg, const uint8_t *nonce, const uint8_t *aad,
                                    size_t aad_length, const struct iovec *iov,
                                    size_t iovcnt, uint8_t *out)
{
    uct_crypto_ipsecmb_ctx_t *ctx = arg;

    if (iovcnt == 1) {
        ctx->calls->encrypt(&ctx->key, &ctx->message, out, iov->iov_base, iov->iov_len,
                            nonce, aad, aad_length, out + iov->iov_len,
                            UCT_CRYPTO_TAG_LEN);
        return true;
    }

    ctx->calls->start(&ctx->key, &ctx->message, nonce, aad, aad_length);
    for (size_t i = 0; i < iovcnt; ++i) {
        ctx->calls->update(&ctx->key, &ctx->message, out, iov[i].iov_base,
                           iov[i].iov_len);
        out += iov[i].iov_len;
    }
    ctx->calls->finish(&ctx->key, &ctx->message, out, UCT_CRYPTO_TAG_LEN);
    return true;
}

static bool uct_crypto_ipsecmb_open(void *arg, const uint8_t *nonce, const uint8_t *aad,
                                    size_t aad_length, const uint8_t *in, size_t length,
                                    uint8_t *out)
{
    uct_crypto_ipsecmb_ctx_t *ctx = arg;
    uint8_t tag[UCT_CRYPTO_TAG_LEN];

    /* The library computes the tag and leaves the comparison to us. It returns
     * no status, so start from a tag that cannot match. */
    memcpy(tag, in + length, sizeof(tag));
    tag[0] ^= 1;
    ctx->calls->decrypt(&ctx->key, &ctx->message, out, in, length, nonce, aad,
                        aad_length, tag, sizeof(tag));
    return CRYPTO_memcmp(tag, in + length, sizeof(tag)) == 0;
}

const uct_crypto_aead_t uct_crypto_aead_ipsecmb = {
        .id      = UCT_CRYPTO_LIB_IPSECMB,
        .probe   = uct_crypto_ipsecmb_probe,
        .create  = uct_crypto_ipsecmb_create,
        .destroy = uct_crypto_ipsecmb_destroy,
        .set_key = uct_crypto_ipsecmb_set_key,
        .seal    = uct_crypto_ipsecmb_seal,
        .open    = uct_crypto_ipsecmb_open,
};
