/*
 * The structures and limits of a channel, as docs/protocol.md defines them.
 * Integers are little-endian.
 */

#ifndef UCT_CRYPTO_WIRE_H_
#define UCT_CRYPTO_WIRE_H_

#include <uct/crypto/aead/aead.h>

#define UCT_CRYPTO_WIRE_VERSION 2

/* A frame is a 24-bit header, kind << 20 | length, and `length` bytes. */
#define UCT_CRYPTO_HEADER_LEN  3
#define UCT_CRYPTO_LENGTH_BITS 20

typedef enum {
    UCT_CRYPTO_FRAME_HANDSHAKE = 1, /* one flight of TLS records */
    UCT_CRYPTO_FRAME_REFUSAL   = 2, /* one byte: uct_crypto_refusal_t */
    UCT_CRYPTO_FRAME_RECORD    = 3  /* a sealed message and its tag */
} uct_crypto_frame_kind_t;

/* Why an acceptor turned a handshake down. Not authenticated. */
typedef enum {
    UCT_CRYPTO_REFUSAL_KEY,
    UCT_CRYPTO_REFUSAL_VERSION,
    UCT_CRYPTO_REFUSAL_CIPHER,
    UCT_CRYPTO_REFUSAL_REKEY,
    UCT_CRYPTO_REFUSAL_TARGET,
    UCT_CRYPTO_REFUSAL_LAST
} uct_crypto_refusal_t;

/* The PSK identity. Its first byte is the version in every version. */
typedef struct __attribute__((packed)) {
    uint8_t version;
    uint8_t cipher;
    uint8_t rekey_log2;
    uint64_t initiator;
    uint64_t target;
} uct_crypto_identity_t;

#define UCT_CRYPTO_PSK_LEN        32
#define UCT_CRYPTO_SECRET_LEN     32
#define UCT_CRYPTO_EXPORTER_LABEL "EXPORTER-ucx-crypto"
#define UCT_CRYPTO_RATCHET_LABEL  "ucx-crypto epoch"

/* One key seals at most 2^rekey_log2 bytes. 2^36 bytes are 2^32 blocks, well
 * inside the 2^34.5 blocks that RFC 8446, section 5.5, allows. The least holds
 * the largest record. */
#define UCT_CRYPTO_MAX_REKEY_LOG2 36
#define UCT_CRYPTO_MIN_REKEY_LOG2 20

/* The last byte of a message is its type. */
typedef enum {
    /* 0 to 31: an active message with that id */
    UCT_CRYPTO_MSG_READY    = 32, /* either side's first: uct_crypto_ready_t */
    UCT_CRYPTO_MSG_CLOSE    = 33, /* either side's last record */
    UCT_CRYPTO_MSG_PUT      = 34, /* data, then its 64-bit address */
    UCT_CRYPTO_MSG_PUT_LAST = 35, /* the same, answered by PUT_ACK */
    UCT_CRYPTO_MSG_PUT_ACK  = 36,
    UCT_CRYPTO_MSG_GET      = 37, /* uct_crypto_get_t */
    UCT_CRYPTO_MSG_GET_DATA = 38, /* the next bytes of the oldest GET */
    UCT_CRYPTO_MSG_FILLER   = 39, /* any bytes, which are ignored */
    UCT_CRYPTO_MSG_STALLED  = 40  /* answered by the longest FILLER */
} uct_crypto_msg_type_t;

typedef struct __attribute__((packed)) {
    uint64_t address;
    uint64_t length;
} uct_crypto_get_t;

#define UCT_CRYPTO_NAME_LEN 96

typedef struct __attribute__((packed)) {
    uint32_t piece; /* the most of a frame that its link takes at once */
    char name[UCT_CRYPTO_NAME_LEN]; /* for messages; padded with zeros */
} uct_crypto_ready_t;

/* What a record adds to a message. */
#define UCT_CRYPTO_RECORD_OVERHEAD (UCT_CRYPTO_HEADER_LEN + UCT_CRYPTO_TAG_LEN)

/* What a frame can add to its data: the above, a PUT's address and the type. */
#define UCT_CRYPTO_MAX_OVERHEAD (UCT_CRYPTO_RECORD_OVERHEAD + 8 + 1)

#define UCT_CRYPTO_MAX_DATA  (512UL * 1024)
#define UCT_CRYPTO_MAX_FRAME (UCT_CRYPTO_MAX_DATA + UCT_CRYPTO_MAX_OVERHEAD)

/* The limit until the peer is authenticated. */
#define UCT_CRYPTO_MAX_HANDSHAKE_FRAME 8192UL

static inline void uct_crypto_frame_start(uint8_t *frame, uct_crypto_frame_kind_t kind,
                                          size_t body_length)
{
    size_t header = ((size_t)kind << UCT_CRYPTO_LENGTH_BITS) | body_length;

    frame[0] = (uint8_t)header;
    frame[1] = (uint8_t)(header >> 8);
    frame[2] = (uint8_t)(header >> 16);
}

static inline unsigned uct_crypto_frame_kind(const uint8_t *frame)
{
    return frame[2] >> 4;
}

/* The length of the whole frame, header included. */
static inline size_t uct_crypto_frame_length(const uint8_t *frame)
{
    return UCT_CRYPTO_HEADER_LEN +
           (frame[0] | (frame[1] << 8) | ((frame[2] & 0xf) << 16));
}

#endif
