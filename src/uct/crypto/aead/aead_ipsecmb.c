/* AES-GCM from the direct interface of intel-ipsec-mb. */

#include "aead.h"

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UCT_CRYPTO_IPSECMB_ALIGN 64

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
    _Alignas(UCT_CRYPTO_IPSECMB_ALIGN) struct gcm_key_data key;
    struct gcm_context_data message;
    const uct_crypto_ipsecmb_calls_t *calls;
} uct_crypto_ipsecmb_ctx_t;

static uct_crypto_ipsecmb_calls_t uct_crypto_ipsecmb_calls[UCT_CRYPTO_CIPHER_LAST];
static char uct_crypto_ipsecmb_about[32];

static const char *uct_crypto_ipsecmb_code_path(const IMB_MGR *mgr, IMB_ARCH arch)
{
    const uint64_t vaes = IMB_FEATURE_VAES | IMB_FEATURE_VPCLMULQDQ;

    if (arch != IMB_ARCH_AVX512) {
        return (arch == IMB_ARCH_AVX2) ? "avx2" : "aesni";
    }
    return ((mgr->features & vaes) == vaes) ? "avx512-vaes" : "avx512";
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
        uct_crypto_ipsecmb_calls[UCT_CRYPTO_AES256GCM] = (uct_crypto_ipsecmb_calls_t){
                mgr->gcm256_pre,  mgr->gcm256_enc,        mgr->gcm256_dec,
                mgr->gcm256_init, mgr->gcm256_enc_update, mgr->gcm256_enc_finalize};
        uct_crypto_ipsecmb_calls[UCT_CRYPTO_AES128GCM] = (uct_crypto_ipsecmb_calls_t){
                mgr->gcm128_pre,  mgr->gcm128_enc,        mgr->gcm128_dec,
                mgr->gcm128_init, mgr->gcm128_enc_update, mgr->gcm128_enc_finalize};
        snprintf(uct_crypto_ipsecmb_about, sizeof(uct_crypto_ipsecmb_about), "%s/%s",
                 imb_get_version_str(), uct_crypto_ipsecmb_code_path(mgr, arch));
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
    uct_crypto_ipsecmb_ctx_t *ctx = aligned_alloc(UCT_CRYPTO_IPSECMB_ALIGN,
                                                  sizeof(*ctx));

    if (ctx != NULL) {
        ctx->calls = &uct_crypto_ipsecmb_calls[cipher];
    }
    return ctx;
}

static void uct_crypto_ipsecmb_destroy(void *ctx)
{
    if (ctx != NULL) {
        OPENSSL_cleanse(ctx, sizeof(uct_crypto_ipsecmb_ctx_t));
        free(ctx);
    }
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
