/*
 * The start of a channel: TLS 1.3 from libssl, with a pre-shared key and
 * ephemeral P-256. It does no I/O: the caller carries the frames.
 */

#ifndef UCT_CRYPTO_HANDSHAKE_H_
#define UCT_CRYPTO_HANDSHAKE_H_

#include "record.h"

/* The key and the suite that all of a process's handshakes use. */
typedef struct uct_crypto_credentials uct_crypto_credentials_t;

typedef struct uct_crypto_handshake uct_crypto_handshake_t;

typedef enum {
    UCT_CRYPTO_HANDSHAKE_MORE,
    UCT_CRYPTO_HANDSHAKE_DONE,
    UCT_CRYPTO_HANDSHAKE_FAILED
} uct_crypto_handshake_status_t;

typedef struct {
    /* A frame to send whatever the status, unless the length is 0. */
    uint8_t frame[UCT_CRYPTO_MAX_HANDSHAKE_FRAME];
    size_t length;
    const char *failure; /* if FAILED: the cause and the fix */
    bool meant_for_us;   /* if FAILED: the hello named our id, so it may be a peer's */
    uint64_t peer_id;    /* if DONE: authenticated */
} uct_crypto_handshake_output_t;

/* `psk` and `suite` must outlive the result. NULL if libssl cannot comply. */
uct_crypto_credentials_t *
uct_crypto_credentials_create(const uint8_t *psk, const uct_crypto_suite_t *suite);

void uct_crypto_credentials_destroy(uct_crypto_credentials_t *credentials);

uct_crypto_handshake_t *
uct_crypto_handshake_initiate(const uct_crypto_credentials_t *credentials,
                              uint64_t own_id, uint64_t target_id);

uct_crypto_handshake_t *
uct_crypto_handshake_accept(const uct_crypto_credentials_t *credentials,
                            uint64_t own_id);

/* Accepts NULL. */
void uct_crypto_handshake_destroy(uct_crypto_handshake_t *handshake);

/*
 * Takes the peer's next frame; an initiator starts with none. On DONE, and only
 * then, `tx` and `rx` are keyed. After DONE or FAILED, only destroy it.
 */
uct_crypto_handshake_status_t
uct_crypto_handshake_step(uct_crypto_handshake_t *handshake, const uint8_t *frame,
                          size_t length, uct_crypto_flow_t *tx, uct_crypto_flow_t *rx,
                          uct_crypto_handshake_output_t *output);

#endif
