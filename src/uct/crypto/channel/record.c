#include "record.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/params.h>
#include <pthread.h>
#include <string.h>
#include <uct/crypto/aead/secret.h>

#define UCT_CRYPTO_BLOCK_LEN 16

/* Below this, copying the pieces together beats a cipher call for each. */
#define UCT_CRYPTO_GATHER_MAX 2304

unsigned uct_crypto_generation = 1;

static void uct_crypto_next_generation(void)
{
    ++uct_crypto_generation;
}

static void __attribute__((constructor)) uct_crypto_watch_forks(void)
{
    if (pthread_atfork(NULL, NULL, uct_crypto_next_generation) != 0) {
        abort(); /* a child would repeat its parent's nonces */
    }
}

bool uct_crypto_derive(const uint8_t *secret, const char *label, void *out,
                       size_t length)
{
    int mode                  = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM params[] = {
            OSSL_PARAM_int(OSSL_KDF_PARAM_MODE, &mode),
            OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", 6),
            OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret,
                                    UCT_CRYPTO_SECRET_LEN),
            OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, (void *)label, strlen(label)),
            OSSL_PARAM_END};
    EVP_KDF *kdf     = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
    EVP_KDF_CTX *ctx = EVP_KDF_CTX_new(kdf);
    bool ok          = (ctx != NULL) && (EVP_KDF_derive(ctx, out, length, params) > 0);

    EVP_KDF_CTX_free(ctx);
    EVP_KDF_free(kdf);
    return ok;
}

/* Overwrites the old secret, so a later compromise does not open old records. */
static bool uct_crypto_flow_ratchet(uct_crypto_flow_t *flow, const uint8_t *secret)
{
    uct_crypto_epoch_t next;
    bool ok = uct_crypto_derive(secret, UCT_CRYPTO_RATCHET_LABEL, &next,
                                sizeof(next)) &&
              flow->suite->aead->set_key(flow->ctx, next.key);

    if (ok) {
        flow->keys->epoch = next;
        flow->blocks_left = (UINT64_C(1) << flow->suite->rekey_log2) /
                            UCT_CRYPTO_BLOCK_LEN;
    }
    flow->keys->generation = ok ? uct_crypto_generation : 0;
    OPENSSL_cleanse(&next, sizeof(next));
    return ok;
}

bool uct_crypto_flow_init(uct_crypto_flow_t *flow, const uct_crypto_suite_t *suite,
                          const uint8_t *secret)
{
    *flow = (uct_crypto_flow_t){.suite = suite,
                                .keys  = uct_crypto_secret_alloc(sizeof(*flow->keys)),
                                .ctx   = suite->aead->create(suite->cipher)};
    return (flow->keys != NULL) && (flow->ctx != NULL) &&
           uct_crypto_flow_ratchet(flow, secret);
}

void uct_crypto_flow_cleanup(uct_crypto_flow_t *flow)
{
    if (flow->suite != NULL) {
        flow->suite->aead->destroy(flow->ctx);
    }
    uct_crypto_secret_free(flow->keys, sizeof(*flow->keys));
    *flow = (uct_crypto_flow_t){0};
}

bool uct_crypto_flow_claim(uct_crypto_flow_t *flow, size_t length, uint8_t *nonce)
{
    /* The tag costs one block. */
    uint64_t blocks = 1 + ((length + UCT_CRYPTO_BLOCK_LEN - 1) / UCT_CRYPTO_BLOCK_LEN);
    uint64_t tail;

    if ((flow->keys == NULL) || (flow->keys->generation != uct_crypto_generation) ||
        (flow->counter == UINT64_MAX) ||
        (length > UCT_CRYPTO_MAX_FRAME - UCT_CRYPTO_RECORD_OVERHEAD)) {
        return false;
    }

    if (blocks > flow->blocks_left) {
        if (!uct_crypto_flow_ratchet(flow, flow->keys->epoch.next_secret)) {
            return false;
        }
        if (flow->rekeys != NULL) {
            ++*flow->rekeys;
        }
    }
    flow->blocks_left -= blocks;

    /* RFC 8446, section 5.3: the IV, XORed with the big-endian counter. */
    memcpy(&tail, flow->keys->epoch.iv + 4, sizeof(tail));
    tail ^= htobe64(flow->counter++);
    memcpy(nonce, flow->keys->epoch.iv, 4);
    memcpy(nonce + 4, &tail, sizeof(tail));
    return true;
}

bool uct_crypto_record_seal(const uct_crypto_aead_t *aead, void *ctx,
                            const uint8_t *nonce, const struct iovec *iov,
                            size_t iovcnt, size_t length, uint8_t *frame)
{
    uint8_t gathered[UCT_CRYPTO_GATHER_MAX];
    struct iovec whole;

    /* Given NULL, the libraries skip the piece without an error. The frame would keep
     * what the buffer held before, which may be plaintext. */
    for (size_t i = 0; i < iovcnt; ++i) {
        if ((iov[i].iov_base == NULL) && (iov[i].iov_len > 0)) {
            return false;
        }
    }

    if ((iovcnt > 1) && (length <= sizeof(gathered))) {
        whole  = uct_crypto_gather(iov, iovcnt, gathered);
        iov    = &whole;
        iovcnt = 1;
    }

    uct_crypto_frame_start(frame, UCT_CRYPTO_FRAME_RECORD, length + UCT_CRYPTO_TAG_LEN);
    return aead->seal(ctx, nonce, frame, UCT_CRYPTO_HEADER_LEN, iov, iovcnt,
                      frame + UCT_CRYPTO_HEADER_LEN);
}

bool uct_crypto_record_open(const uct_crypto_aead_t *aead, void *ctx,
                            const uint8_t *nonce, const uint8_t *frame, size_t length,
                            uint8_t *message)
{
    return aead->open(ctx, nonce, frame, UCT_CRYPTO_HEADER_LEN,
                      frame + UCT_CRYPTO_HEADER_LEN, length, message);
}
