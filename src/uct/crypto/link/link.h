/*
 * A link carries frames, reliably and in order, and trusts none of them.
 *
 *   link     one per iface
 *   route    the way to one peer; one per endpoint
 *   stream   one two-way connection, dialled along a route or accepted
 */

#ifndef UCT_CRYPTO_LINK_H_
#define UCT_CRYPTO_LINK_H_

#include "buf.h"

#include <ucs/sys/sock.h>

#define UCT_CRYPTO_SOCK_NAME "sock"
#define UCT_CRYPTO_SLOTS     32

typedef struct uct_crypto_link uct_crypto_link_t;

typedef struct {
    uct_crypto_link_t *link;
    void *owner;
} uct_crypto_route_t;

typedef struct {
    uct_crypto_link_t *link;
    void *owner;
    bool authenticated; /* set by the owner; lifts the limit on frames */
    char peer[UCS_SOCKADDR_STRING_LEN]; /* for messages */
    uct_crypto_buf_t *partial;          /* what has come of the next frame */
} uct_crypto_stream_t;

/* Calls from a link to its user, who may send from them but not close. */
typedef struct {
    /* Sets the stream's owner, or returns false. `route` is the local end on a
     * link that connects endpoints, and otherwise NULL. */
    bool (*accepted)(void *user, uct_crypto_stream_t *stream,
                     uct_crypto_route_t *route);

    /* A whole frame. If `buf` is not NULL it holds the frame, and a reference
     * keeps it valid until the stream is closed. */
    void (*received)(void *owner, uint8_t *frame, size_t length, uct_crypto_buf_t *buf);

    /* Worth asking ready(), sent() and flush() again. */
    void (*writable)(void *owner);

    /* No more frames will come. CONNECTION_RESET if the peer or the network
     * ended the stream, INVALID_PARAM if it broke the framing, UNREACHABLE if there was
     * no way to the peer's host. */
    void (*ended)(void *owner, ucs_status_t status, const char *cause);

    /* The link cannot accept a stream until another is closed. Returns whether one will
     * be; if not, the link turns the caller away. */
    bool (*starved)(void *user, const char *cause);

    /* The link dropped a message that belongs to no stream. */
    void (*stray)(void *user);
} uct_crypto_link_events_t;

typedef struct {
    void (*destroy)(uct_crypto_link_t *link);
    void (*progress)(uct_crypto_link_t *link);
    ucs_status_t (*arm)(uct_crypto_link_t *link, unsigned events);

    ucs_status_t (*get_device_address)(uct_crypto_link_t *link, void *address);
    ucs_status_t (*get_address)(uct_crypto_link_t *link, void *address);
    bool (*is_reachable)(uct_crypto_link_t *link, const void *device,
                         const void *address);

    /* With a NULL `device`, one end of a pair, which the peer knows by `id`. */
    ucs_status_t (*route_create)(uct_crypto_link_t *link, const void *device,
                                 const void *address, unsigned path_index, uint64_t id,
                                 uct_crypto_route_t **route_p);
    ucs_status_t (*route_get_address)(uct_crypto_route_t *route, void *address);
    ucs_status_t (*route_connect)(uct_crypto_route_t *route, const void *device,
                                  const void *address, uint64_t peer_id);
    void (*route_destroy)(uct_crypto_route_t *route);

    /* On failure, returns NULL and the cause. */
    uct_crypto_stream_t *(*dial)(uct_crypto_route_t *route, void *owner,
                                 const char **cause_p);

    /* Whether a frame would leave without piling up. Advice, not a condition. */
    bool (*ready)(uct_crypto_stream_t *stream);

    /* Room for one frame. Once this has succeeded, send() cannot refuse. */
    uct_crypto_buf_t *(*alloc)(uct_crypto_stream_t *stream, size_t length);
    void (*send)(uct_crypto_stream_t *stream, uct_crypto_buf_t *buf);

    /* Whether all frames will leave even if progress() is not called again. */
    bool (*sent)(uct_crypto_stream_t *stream);

    /* OK once all frames would survive close(). INPROGRESS if writable() will
     * follow, and BUSY if the caller has to ask again. */
    ucs_status_t (*flush)(uct_crypto_stream_t *stream);

    /* Tells the link the peer's `piece`. */
    void (*agree)(uct_crypto_stream_t *stream, size_t piece);

    /* Probes the peer. A failure comes through ended(). */
    void (*check)(uct_crypto_stream_t *stream);

    /* With `linger`, destroy() gives the frames a short time to leave. */
    void (*close)(uct_crypto_stream_t *stream, bool linger);
} uct_crypto_link_ops_t;

struct uct_crypto_link {
    const uct_crypto_link_ops_t *ops;
    const uct_crypto_link_events_t *events;
    void *user;
    uct_crypto_buffers_t *buffers;
    int event_fd;
    bool says_goodbye; /* it is safe, and of use, to send to a peer that may be gone */
    size_t piece;      /* of a frame, in one message of the link; 0 if it has none */
    size_t fragment;   /* the best amount of bulk data per frame */
    size_t small_fragment; /* the same for a receiver that waits; at most 64 KiB */

    /* As a plaintext transport would describe itself. cap.am.max_bcopy is the
     * longest frame that ready() vouches for. */
    uct_iface_attr_t attr;
};

typedef struct {
    const uct_crypto_link_events_t *events;
    void *user;
    uct_crypto_buffers_t *buffers;
    uct_md_h md;        /* of the plaintext transport; tcp's for sock */
    const uct_tl_t *tl; /* that transport, as it was before it was hidden */
    ucs_async_context_t *async;
    const uct_iface_params_t *iface_params;
    int wake_fd;    /* to be made part of the event descriptor */
    unsigned depth; /* fragments to keep in flight to one peer */
    unsigned slots; /* of each staging pool, up to UCT_CRYPTO_SLOTS */
} uct_crypto_link_params_t;

ucs_status_t uct_crypto_sock_open(const uct_crypto_link_params_t *params,
                                  uct_crypto_link_t **link_p);

ucs_status_t uct_crypto_inner_open(const uct_crypto_link_params_t *params,
                                   uct_crypto_link_t **link_p);

static inline size_t uct_crypto_stream_max_frame(const uct_crypto_stream_t *s)
{
    return s->authenticated ? UCT_CRYPTO_MAX_FRAME : UCT_CRYPTO_MAX_HANDSHAKE_FRAME;
}

#endif
