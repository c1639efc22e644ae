/*
 * The uct link: frames over another UCT transport, the inner one. Shared by the
 * inner_*.c files.
 */

#ifndef UCT_CRYPTO_INNER_H_
#define UCT_CRYPTO_INNER_H_

#include "link.h"
#include "table.h"

#include <ucs/sys/event_set.h>

/*
 * Active message ids on the inner transport. Each message starts with the
 * receiver's 64-bit id for the stream. None is authenticated: like TCP's own
 * headers, a forged one can only break the stream.
 */
typedef enum {
    UCT_CRYPTO_INNER_OPEN,    /* uct_crypto_inner_open_t, then the addresses */
    UCT_CRYPTO_INNER_DATA,    /* a frame, or the next piece of one */
    UCT_CRYPTO_INNER_POOL,    /* the staging pool's address, then its rkey */
    UCT_CRYPTO_INNER_STAGED,  /* uct_crypto_inner_staged_t */
    UCT_CRYPTO_INNER_RELEASE, /* one byte: a slot that has been read */
    UCT_CRYPTO_INNER_END,
    UCT_CRYPTO_INNER_LAST
} uct_crypto_inner_kind_t;

typedef struct UCS_S_PACKED {
    uint64_t route_id; /* the receiver's end of a pair */
    uint8_t device_length;
    uint8_t address_length;
} uct_crypto_inner_open_t;

/* The next frame waits in the sender's pool for the receiver to read it. */
typedef struct UCS_S_PACKED {
    uint32_t length;
    uint8_t slot;
} uct_crypto_inner_staged_t;

#define UCT_CRYPTO_MIN_PIECE      512
#define UCT_CRYPTO_INNER_FRAGMENT (256 * UCS_KBYTE)
#define UCT_CRYPTO_SLOT_SIZE      (UCT_CRYPTO_INNER_FRAGMENT + 4096)

typedef struct uct_crypto_inner uct_crypto_inner_t;
typedef struct uct_crypto_inner_stream uct_crypto_inner_stream_t;

/* Registered memory, allocated on first use. It only ever holds ciphertext. */
typedef struct {
    uct_allocated_memory_t memory;
    uint32_t free; /* a bit per slot */
} uct_crypto_staging_t;

/* A slot of the sending pool. */
typedef struct {
    uct_crypto_buf_t super;
    uct_crypto_inner_t *link;
} uct_crypto_slot_t;

typedef enum {
    UCT_CRYPTO_FETCH_NONE, /* no staging: all frames travel as messages */
    UCT_CRYPTO_FETCH_GET,  /* by RDMA READ */
    UCT_CRYPTO_FETCH_MAP   /* the sender's pool is shared memory */
} uct_crypto_fetch_mode_t;

struct uct_crypto_inner {
    uct_crypto_link_t super;
    uct_md_h md;
    uct_worker_h worker; /* ours, so that callbacks come only in our progress */
    uct_iface_h iface;
    uct_iface_attr_t attr;
    ucs_sys_event_set_t *event_set; /* NULL if the inner iface has no descriptor */
    const char *name;
    char device[UCT_DEVICE_NAME_MAX];

    uct_crypto_table_t streams; /* by id */
    uct_crypto_table_t pairs;   /* routes, by the id that the peer knows */
    ucs_list_link_t routes;
    ucs_list_link_t chores;  /* routes that have failed or are closing */
    ucs_list_link_t stalled; /* streams whose arrivals may advance */
    unsigned busy_rounds;
    enum {
        UCT_CRYPTO_INNER_AWAKE,
        UCT_CRYPTO_INNER_ARMED,
        UCT_CRYPTO_INNER_MAY_SLEEP
    } sleep;
    uint64_t closed_ids[64]; /* the latest; messages to them may be on their way */
    unsigned num_closed;

    uct_crypto_fetch_mode_t fetch_mode;
    bool may_stage;
    uint32_t slot_mask; /* the slots of each pool that may be used */
    size_t rkey_length;
    unsigned depth; /* slots that one stream may hold */
    uct_crypto_staging_t tx, rx;
    uct_crypto_slot_t slots[UCT_CRYPTO_SLOTS];
    ucs_mpool_t fetches;
};

/* An inner endpoint. It outlives its users until what they sent has left. */
typedef struct {
    uct_crypto_route_t super;
    uct_ep_h ep;
    ucs_status_t status;
    unsigned refcount;
    uint64_t id;      /* of a pair's end, else 0 */
    uint64_t peer_id; /* of the other end, once connected */
    size_t piece;     /* that both ends take; the least until the peer has said */
    ucs_time_t deadline;

    ucs_queue_head_t backlog;
    uct_pending_req_t proxy; /* stands for all our sends in the inner queue */
    bool waiting;            /* the proxy is queued */

    ucs_list_link_t streams;
    ucs_list_link_t list;
    ucs_list_link_t chore;
} uct_crypto_inner_route_t;

struct uct_crypto_inner_stream {
    uct_crypto_stream_t super;
    uct_crypto_inner_route_t *route;
    uint64_t id; /* the peer's differs in the lowest bit */
    bool ended;
    bool peer_ended; /* it has sent END */
    ucs_list_link_t list;

    ucs_queue_head_t arrivals; /* a read in progress, and all that follows it */
    ucs_list_link_t stalled;

    ucs_time_t next_check;
    bool pool_sent;
    uint32_t lent; /* our slots that the peer has yet to read */
    bool pool_known;
    uint64_t pool_address;
    uct_rkey_bundle_t pool_rkey;
};

static inline uct_crypto_inner_t *uct_crypto_inner(uct_crypto_link_t *link)
{
    return ucs_derived_of(link, uct_crypto_inner_t);
}

static inline uct_crypto_inner_route_t *
uct_crypto_inner_route(uct_crypto_route_t *route)
{
    return ucs_derived_of(route, uct_crypto_inner_route_t);
}

static inline uct_crypto_inner_stream_t *
uct_crypto_inner_stream(uct_crypto_stream_t *stream)
{
    return ucs_derived_of(stream, uct_crypto_inner_stream_t);
}

static inline bool uct_crypto_inner_is_paired(const uct_crypto_inner_t *link)
{
    return link->super.attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP;
}

/* inner_route.c */
ucs_status_t uct_crypto_inner_route_create(uct_crypto_link_t *link, const void *device,
                                           const void *address, unsigned path_index,
                                           uint64_t id, uct_crypto_route_t **route_p);
ucs_status_t uct_crypto_inner_route_get_address(uct_crypto_route_t *route,
                                                void *address);
ucs_status_t uct_crypto_inner_route_connect(uct_crypto_route_t *route,
                                            const void *device, const void *address,
                                            uint64_t peer_id);
void uct_crypto_inner_route_destroy(uct_crypto_route_t *route);
void uct_crypto_inner_route_put(uct_crypto_inner_route_t *route);
bool uct_crypto_inner_route_ready(uct_crypto_inner_route_t *route);
void uct_crypto_inner_route_send(uct_crypto_inner_route_t *route,
                                 uct_crypto_buf_t *buf);
void uct_crypto_inner_route_fail(uct_crypto_inner_route_t *route, ucs_status_t status);
ucs_status_t uct_crypto_inner_route_flush(uct_crypto_inner_route_t *route);
ucs_status_t uct_crypto_inner_error(void *arg, uct_ep_h ep, ucs_status_t status);
void uct_crypto_inner_do_chores(uct_crypto_inner_t *link, bool force);

/* inner_stream.c */
uct_crypto_stream_t *uct_crypto_inner_dial(uct_crypto_route_t *route, void *owner,
                                           const char **cause_p);
void uct_crypto_inner_close(uct_crypto_stream_t *stream, bool linger);
void uct_crypto_inner_post(uct_crypto_inner_stream_t *stream,
                           uct_crypto_inner_kind_t kind, uct_crypto_buf_t *buf);
void uct_crypto_inner_signal(uct_crypto_inner_stream_t *stream,
                             uct_crypto_inner_kind_t kind, const void *data,
                             size_t length);
void uct_crypto_inner_end(uct_crypto_inner_stream_t *stream, ucs_status_t status,
                          const char *cause);
void uct_crypto_inner_arrive(uct_crypto_inner_stream_t *stream,
                             uct_crypto_inner_kind_t kind, uint8_t *data, size_t length,
                             uct_crypto_buf_t *buf);
ucs_status_t uct_crypto_inner_set_handlers(uct_crypto_inner_t *link);

/* inner_staging.c. The on_ functions return false for a malformed message. */
ucs_status_t uct_crypto_staging_init(uct_crypto_inner_t *link, unsigned slots);
void uct_crypto_staging_cleanup(uct_crypto_inner_t *link);
uct_crypto_buf_t *uct_crypto_staging_alloc(uct_crypto_stream_t *stream, size_t length);
void uct_crypto_staging_send(uct_crypto_stream_t *stream, uct_crypto_buf_t *buf);
bool uct_crypto_staging_on_pool(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                size_t length);
bool uct_crypto_staging_on_staged(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                  size_t length);
bool uct_crypto_staging_on_release(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                   size_t length);
void uct_crypto_staging_advance(uct_crypto_inner_stream_t *stream);
void uct_crypto_staging_forget(uct_crypto_inner_stream_t *stream);

#endif
