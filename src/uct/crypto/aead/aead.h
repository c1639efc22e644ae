/* AES-GCM, as one interface over the cipher libraries. */

#ifndef UCT_CRYPTO_AEAD_H_
#define UCT_CRYPTO_AEAD_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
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
    UCT_CRYPTO_LIB_LAST
} uct_crypto_lib_id_t;

/*
 * A cipher library. A context holds one expanded key and serves one thread at a
 * time. seal and open neither allocate nor lock.
 */
typedef struct uct_crypto_aead {
    uct_crypto_lib_id_t id;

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

/* Indexed by the enums above, and terminated by NULL. */
extern const char *uct_crypto_cipher_names[];
extern const char *uct_crypto_lib_names[];

/* NULL if the library was not built in or cannot run on this CPU. */
const uct_crypto_aead_t *uct_crypto_aead_find(uct_crypto_lib_id_t id);

static inline size_t uct_crypto_cipher_key_length(uct_crypto_cipher_t cipher)
{
    return (cipher == UCT_CRYPTO_AES128GCM) ? 16 : 32;
}

#endif
