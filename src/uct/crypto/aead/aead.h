/* AES-GCM, as one interface over the cipher libraries. */

#ifndef UCT_CRYPTO_AEAD_H_
#define UCT_CRYPTO_AEAD_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#define UCT_CRYPTO_MAX_KEY_LEN 32
#define UCT_CRYPTO_NONCE_LEN   12
#define UCT_CRYPTO_TAG_LEN     16

/* The values appear on the wire. */
typedef enum {
    UCT_CRYPTO_AES256GCM,
    UCT_CRYPTO_AES128GCM,
    UCT_CRYPTO_CIPHER_LAST
} uct_crypto_cipher_t;

typedef enum {
    UCT_CRYPTO_LIB_AUTO,
    UCT_CRYPTO_LIB_OPENSSL,
    UCT_CRYPTO_LIB_IPSECMB,
    UCT_CRYPTO_LIB_BORINGSSL,
    UCT_CRYPTO_LIB_SODIUM,
    UCT_CRYPTO_LIB_CRYPTOPP,
    UCT_CRYPTO_LIB_LAST
} uct_crypto_lib_id_t;

/*
 * A cipher library. A context holds one expanded key and serves one thread at a
 * time.
 */
typedef struct uct_crypto_aead {
    uct_crypto_lib_id_t id;
    bool only_aes256;

    /* Version and code path, or NULL if the library cannot run on this CPU. */
    const char *(*probe)(void);

    void *(*create)(uct_crypto_cipher_t cipher);

    /* Wipes the key. Accepts NULL. */
    void (*destroy)(void *ctx);

    bool (*set_key)(void *ctx, const uint8_t *key);

    /* Writes the ciphertext of the pieces, then the tag, to `out`. */
    bool (*seal)(void *ctx, const uint8_t *nonce, const uint8_t *aad, size_t aad_length,
                 const struct iovec *iov, size_t iovcnt, uint8_t *out);

    /* `in` holds `length` bytes and then the tag, and may equal `out`. After a
     * failure `out` holds unauthenticated bytes. */
    bool (*open)(void *ctx, const uint8_t *nonce, const uint8_t *aad, size_t aad_length,
                 const uint8_t *in, size_t length, uint8_t *out);
} uct_crypto_aead_t;

extern const uct_crypto_aead_t uct_crypto_aead_openssl;
extern const uct_crypto_aead_t uct_crypto_aead_ipsecmb;

/* What a back end that is a module exports. */
extern const uct_crypto_aead_t uct_crypto_aead_module
        __attribute__((visibility("default")));

/* Indexed by the enums above, and terminated by NULL. */
extern const char *uct_crypto_cipher_names[];
extern const char *uct_crypto_lib_names[];

/* Where the modules are. Set it before the first use of the next call. */
extern const char *uct_crypto_aead_folder;

/* NULL if the library was not built or cannot run on this CPU. If its module did not
 * load, dlerror() says why. */
const uct_crypto_aead_t *uct_crypto_aead_find(uct_crypto_lib_id_t id);

bool uct_crypto_aead_uses_vaes(const uct_crypto_aead_t *aead);

static inline bool uct_crypto_aead_has(const uct_crypto_aead_t *aead,
                                       uct_crypto_cipher_t cipher)
{
    return !aead->only_aes256 || (cipher == UCT_CRYPTO_AES256GCM);
}

/* Copies the pieces together. */
static inline struct iovec uct_crypto_gather(const struct iovec *iov, size_t iovcnt,
                                             uint8_t *storage)
{
    struct iovec whole = {storage, 0};

    for (size_t i = 0; i < iovcnt; ++i) {
        if (iov[i].iov_len > 0) {
            memcpy(storage + whole.iov_len, iov[i].iov_base, iov[i].iov_len);
            whole.iov_len += iov[i].iov_len;
        }
    }
    return whole;
}

static inline size_t uct_crypto_cipher_key_length(uct_crypto_cipher_t cipher)
{
    return (cipher == UCT_CRYPTO_AES128GCM) ? 16 : 32;
}

#endif
