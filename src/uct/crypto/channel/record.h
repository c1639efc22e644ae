/*
 * Records: the keys and nonces of one direction of a channel.
 *
 * Every nonce comes from uct_crypto_flow_claim(), which counts up and never
 * back, and every flow has a secret of its own from one handshake. That is the
 * whole argument that no (key, nonce) pair repeats.
 */

#ifndef UCT_CRYPTO_RECORD_H_
#define UCT_CRYPTO_RECORD_H_

#include "wire.h"

/* How records are protected. Peers must agree on all but the library. */
typedef struct {
    const uct_crypto_aead_t *aead;
    uct_crypto_cipher_t cipher;
    unsigned rekey_log2;
} uct_crypto_suite_t;

/* What one step of the ratchet yields, in the order that HKDF writes it. */
typedef struct {
    uint8_t next_secret[UCT_CRYPTO_SECRET_LEN];
    uint8_t key[UCT_CRYPTO_MAX_KEY_LEN];
    uint8_t iv[UCT_CRYPTO_NONCE_LEN];
} uct_crypto_epoch_t;

/* In secret memory, so all zeros in a child process. */
typedef struct {
    unsigned generation; /* of the process that may use the flow; 0 if none */
    uct_crypto_epoch_t epoch;
} uct_crypto_flow_keys_t;

typedef struct {
    const uct_crypto_suite_t *suite;
    uct_crypto_flow_keys_t *keys;
    void *ctx;            /* the library's context, with the epoch's key */
    uint64_t counter;     /* records so far, over all epochs */
    uint64_t blocks_left; /* that this epoch's key may still process */
    uint64_t *rekeys;     /* if not NULL, counts the changes of key */
} uct_crypto_flow_t;

/* Never 0, and different in a forked child. */
extern unsigned uct_crypto_generation;

/* HKDF-Expand with SHA-256. Each use has a label of its own. */
bool uct_crypto_derive(const uint8_t *secret, const char *label, void *out,
                       size_t length);

bool uct_crypto_flow_init(uct_crypto_flow_t *flow, const uct_crypto_suite_t *suite,
                          const uint8_t *secret);

/* Wipes the flow. Accepts a zeroed one. */
void uct_crypto_flow_cleanup(uct_crypto_flow_t *flow);

/*
 * Spends the next nonce on a message of `length` bytes, after moving to the next
 * key if that is due. The message belongs under the epoch's key as it is when
 * this returns. Fails for good in a forked child and after any failure.
 */
bool uct_crypto_flow_claim(uct_crypto_flow_t *flow, size_t length, uint8_t *nonce);

/* Writes the frame for a message of `length` bytes in all. */
bool uct_crypto_record_seal(const uct_crypto_aead_t *aead, void *ctx,
                            const uint8_t *nonce, const struct iovec *iov,
                            size_t iovcnt, size_t length, uint8_t *frame);

/* `message` may be the frame's own body. Use it only if this succeeds. */
bool uct_crypto_record_open(const uct_crypto_aead_t *aead, void *ctx,
                            const uint8_t *nonce, const uint8_t *frame, size_t length,
                            uint8_t *message);

#endif
