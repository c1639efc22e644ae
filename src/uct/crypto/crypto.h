/*
 * The crypto transport. Shared by the crypto_*.c files.
 *
 * An endpoint has no state on the wire. On its first send it joins the connection
 * to its peer, which either side may have dialled, which all endpoints between
 * the two ifaces share, and which lasts until one of the ifaces closes.
 */

#ifndef UCT_CRYPTO_H_
#define UCT_CRYPTO_H_

#include "crypto_audit.h"
#include "crypto_process.h"
#include "link/table.h"

/* The most that an active message holds. UCP sizes its own buffers by it. */
#define UCT_CRYPTO_MAX_AM (64 * UCS_KBYTE + UCT_CRYPTO_MAX_HDR)

typedef struct uct_crypto_conn uct_crypto_conn_t;
typedef struct uct_crypto_ep uct_crypto_ep_t;

/* Wraps one memory domain of a plaintext transport. */
typedef struct {
    uct_md_t super;
    uct_md_h inner;
} uct_crypto_md_t;

/* In front of the link's iface address, or of its endpoint address. */
typedef struct UCS_S_PACKED {
    uint16_t kind; /* of link, since all share one transport name */
    uint64_t id;   /* left out of the iface address if endpoints are paired */
} uct_crypto_address_t;

typedef struct {
    uct_base_iface_t super;
    const uct_crypto_process_t *process;
    uct_crypto_link_t *link;
    uct_crypto_pipeline_t pipeline;
    uct_crypto_address_t address;
    uct_iface_attr_t attr;
    uct_crypto_tally_t tally;
    uct_crypto_buf_t *scratch; /* plaintext from a pack callback */
    unsigned generation;       /* of the process that opened the iface */
    bool abort_on_error;
    bool closing;
    bool armed; /* the user may be asleep on the event descriptor */
    bool woken;
    int wake_fd;     /* is part of that descriptor */
    unsigned events; /* what the user has seen in this progress call */

    uct_crypto_table_t peers; /* by id: the connection that new endpoints join */
    ucs_list_link_t conns;
    ucs_list_link_t strangers; /* accepted but not authenticated; oldest first */
    ucs_time_t next_complaint;
    ucs_time_t next_review;
    unsigned rounds;      /* calls to progress */
    ucs_list_link_t work; /* connections that need uct_crypto_conn_progress() */
    ucs_mpool_t ops;

    pthread_mutex_t eps_lock; /* UCP may create an endpoint on its async thread */
    ucs_list_link_t eps;
} uct_crypto_iface_t;

typedef enum {
    UCT_CRYPTO_CONN_BACKOFF, /* initiator only: waits to dial again */
    UCT_CRYPTO_CONN_HANDSHAKE,
    UCT_CRYPTO_CONN_AWAIT_READY, /* initiator only */
    UCT_CRYPTO_CONN_OPEN,

    /* The rest are ends. The next progress call acts on them. */
    UCT_CRYPTO_CONN_RETRY,  /* nothing was sent, so the endpoints start again */
    UCT_CRYPTO_CONN_CLOSED, /* in good order */
    UCT_CRYPTO_CONN_LOST,   /* the peer or the network is gone */
    UCT_CRYPTO_CONN_FAILED  /* a refusal, a bad record or a fault of ours */
} uct_crypto_conn_state_t;

/* An operation that outlives the call that started it. */
typedef struct {
    ucs_queue_elem_t queue;
    uct_crypto_ep_t *ep; /* NULL if cancelled, or if it answers the peer */
    uct_completion_t *comp;
    uint64_t sn; /* order among the connection's operations */
    union {
        struct { /* put, get, answer to a get */
            uint8_t *buffer;
            uint64_t remote;
            size_t sent;
            size_t left;
        };
        struct {              /* am_zcopy, flush */
            uint64_t records; /* must have left */
            bool is_flush;
        };
    };
} uct_crypto_op_t;

struct uct_crypto_conn {
    uct_crypto_pipe_t pipe;
    uct_crypto_iface_t *iface;
    uct_crypto_conn_state_t state;
    bool is_initiator;
    uct_crypto_ep_t *pair; /* the only endpoint, on a link that pairs them */
    uint64_t peer_id;
    ucs_time_t due; /* to dial; for a stranger, to have finished */
    uct_crypto_handshake_t *handshake;
    char peer_name[UCT_CRYPTO_NAME_LEN + 1]; /* from its READY */
    uint64_t chatter; /* records, both ways, that carried nothing for the user */
    bool counted;     /* as a peer */
    struct {          /* as at the last review */
        uint64_t sent;
        uint64_t received;
        size_t partial;
        bool owes_filler;
        bool asked;
    } review;
    const char *cause;        /* of the end */
    ucs_status_t link_status; /* once the link has ended the stream */
    const char *link_cause;

    ucs_list_link_t eps;
    ucs_list_link_t blocked;      /* endpoints with pending requests */
    uct_crypto_ep_t *dispatching; /* whose pending request is running */

    uint64_t next_sn;
    uct_crypto_op_t *put;     /* the last of `puts`, while it is being cut up */
    ucs_queue_head_t puts;    /* not yet acknowledged */
    ucs_queue_head_t gets;    /* not yet answered in full */
    ucs_queue_head_t answers; /* to the peer's gets */
    ucs_queue_head_t waiters;
    bool fenced; /* nothing may be sent until `gets` is empty */

    ucs_list_link_t list;
    ucs_list_link_t stranger;
    ucs_list_link_t work;
};

struct uct_crypto_ep {
    uct_base_ep_t super;
    uct_crypto_conn_t *conn;
    uct_crypto_route_t *route;
    uint64_t id; /* the iface's, or its own if it is one of a pair */
    uint64_t peer_id;
    ucs_status_t status;
    unsigned retries; /* since it last had an open connection */
    ucs_queue_head_t pending;
    ucs_list_link_t in_iface;
    ucs_list_link_t list;
    ucs_list_link_t blocked;
};

static inline uct_crypto_iface_t *uct_crypto_iface(uct_iface_h iface)
{
    return ucs_derived_of(iface, uct_crypto_iface_t);
}

static inline uct_crypto_ep_t *uct_crypto_ep(uct_ep_h ep)
{
    return ucs_derived_of(ep, uct_crypto_ep_t);
}

static inline uct_crypto_iface_t *uct_crypto_ep_iface(const uct_crypto_ep_t *ep)
{
    return uct_crypto_iface(ep->super.super.iface);
}

static inline bool uct_crypto_iface_pairs_eps(const uct_crypto_iface_t *iface)
{
    return iface->link->attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP;
}

/* A forked child must leave its parent's channels alone. */
static inline bool uct_crypto_iface_is_inherited(const uct_crypto_iface_t *iface)
{
    return iface->generation != uct_crypto_generation;
}

/* For the callers that pass this status on without a word. */
static inline ucs_status_t uct_crypto_log_no_memory(ucs_status_t status)
{
    if (status == UCS_ERR_NO_MEMORY) {
        ucs_error("crypto: out of memory");
    }
    return status;
}

/* For work that one thread starts while another sleeps. */
void uct_crypto_iface_wake(uct_crypto_iface_t *iface);

static inline void uct_crypto_conn_schedule(uct_crypto_conn_t *conn)
{
    uct_crypto_list_join(&conn->iface->work, &conn->work);
    if (ucs_unlikely(conn->iface->armed)) {
        uct_crypto_iface_wake(conn->iface);
    }
}

/* Call after each use of the pipe. */
static inline void uct_crypto_conn_watch_pipe(uct_crypto_conn_t *conn)
{
    if (uct_crypto_pipe_is_busy(&conn->pipe) || (conn->pipe.failure != NULL)) {
        uct_crypto_conn_schedule(conn);
    }
}

/* Waits for the workers to seal what they have. That may complete operations. */
static inline void uct_crypto_conn_finish_sealing(uct_crypto_conn_t *conn)
{
    uct_crypto_conn_watch_pipe(conn);
    uct_crypto_pipe_drain(&conn->pipe, &conn->pipe.tx, 0);
}

static inline bool uct_crypto_conn_has_room(uct_crypto_conn_t *conn)
{
    return (conn->state == UCT_CRYPTO_CONN_OPEN) && (conn->pipe.failure == NULL) &&
           uct_crypto_pipe_ready(&conn->pipe);
}

static inline bool uct_crypto_conn_is_used(const uct_crypto_conn_t *conn)
{
    return (conn->pipe.tx.flow.counter + conn->pipe.rx.flow.counter) > conn->chatter;
}

static inline void uct_crypto_conn_count_peer(uct_crypto_conn_t *conn)
{
    if (!conn->counted && uct_crypto_conn_is_used(conn)) {
        conn->counted = true;
        ++conn->iface->pipeline.counters.peers;
    }
}

/* Whether an endpoint may send now. */
static inline bool uct_crypto_conn_ready(uct_crypto_conn_t *conn)
{
    return (conn->put == NULL) && !conn->fenced && uct_crypto_conn_has_room(conn);
}

/* Records keep their order, so only a get can be overtaken: the peer may apply
 * what follows it before it has read the data. */
static inline void uct_crypto_conn_fence(uct_crypto_conn_t *conn)
{
    conn->fenced = !ucs_queue_is_empty(&conn->gets);
}

/* crypto_md.c */
void uct_crypto_register(void);
void uct_crypto_go_first(void); /* among the components */
bool uct_crypto_md_has_offered_rc(void);
const uct_tl_t *uct_crypto_md_find_tl(uct_md_h md, const char *device, bool *is_sock_p);

/* crypto_iface.c */
ucs_status_t uct_crypto_iface_open(uct_md_h md, uct_worker_h worker,
                                   const uct_iface_params_t *params,
                                   const uct_iface_config_t *config,
                                   uct_iface_h *iface_p);

/* crypto_caps.c */
void uct_crypto_iface_describe(uct_crypto_iface_t *iface);
ucs_status_t uct_crypto_iface_estimate_perf(uct_iface_h iface, uct_perf_attr_t *perf);

/* crypto_address.c */
uint64_t uct_crypto_new_id(void);
void uct_crypto_set_address_ops(uct_iface_ops_t *ops,
                                uct_iface_internal_ops_t *internal_ops);
ucs_status_t uct_crypto_ep_find_route(uct_crypto_ep_t *ep,
                                      const uct_ep_params_t *params);

/* crypto_ep.c */
void uct_crypto_set_ep_ops(uct_iface_ops_t *ops);
ucs_status_t uct_crypto_ep_stalled(uct_crypto_ep_t *ep);
void uct_crypto_ep_attach(uct_crypto_ep_t *ep, uct_crypto_conn_t *conn);
void uct_crypto_ep_detach(uct_crypto_ep_t *ep);
void uct_crypto_conn_attach_idle_eps(uct_crypto_conn_t *conn);
void uct_crypto_conn_dispatch(uct_crypto_conn_t *conn);

/* UCS_OK if the endpoint may send now. */
static inline ucs_status_t uct_crypto_ep_ready(uct_crypto_ep_t *ep)
{
    uct_crypto_conn_t *conn = ep->conn;

    if (ucs_likely((conn != NULL) && !uct_crypto_iface_is_inherited(conn->iface) &&
                   (ucs_queue_is_empty(&ep->pending) || (conn->dispatching == ep)) &&
                   uct_crypto_conn_ready(conn))) {
        return UCS_OK;
    }
    return uct_crypto_ep_stalled(ep);
}

/* crypto_am.c */
void uct_crypto_set_am_ops(uct_iface_ops_t *ops);

/* crypto_connect.c: from the first send or the accept, to OPEN */
void uct_crypto_ep_join(uct_crypto_ep_t *ep);
void uct_crypto_conn_dial(uct_crypto_conn_t *conn);
bool uct_crypto_conn_accept(void *iface, uct_crypto_stream_t *stream,
                            uct_crypto_route_t *route);
void uct_crypto_conn_shake(uct_crypto_conn_t *conn, const uint8_t *frame,
                           size_t length);
bool uct_crypto_conn_on_ready(uct_crypto_conn_t *conn, const uint8_t *data,
                              size_t length);
void uct_crypto_conn_unlist_stranger(uct_crypto_conn_t *conn);
bool uct_crypto_iface_starved(void *iface, const char *cause);

/* crypto_conn.c: while OPEN */
extern const uct_crypto_link_events_t uct_crypto_link_events;
void uct_crypto_conn_deliver(uct_crypto_pipe_t *pipe, uint8_t *message, size_t length);
void uct_crypto_conn_signal(uct_crypto_conn_t *conn, uct_crypto_msg_type_t type);
void uct_crypto_conn_chat(uct_crypto_conn_t *conn, uct_crypto_msg_type_t type,
                          const void *data, size_t length);
void uct_crypto_conn_progress(uct_crypto_conn_t *conn);

/* crypto_stall.c */
void uct_crypto_iface_review(uct_crypto_iface_t *iface);
void uct_crypto_conn_on_stalled(uct_crypto_conn_t *conn);

/* crypto_close.c: the ends */
void uct_crypto_conn_end(uct_crypto_conn_t *conn, uct_crypto_conn_state_t state,
                         const char *cause);
void uct_crypto_conn_judge_link(uct_crypto_conn_t *conn);
void uct_crypto_conn_finish(uct_crypto_conn_t *conn);
void uct_crypto_iface_close_conns(uct_crypto_iface_t *iface);
void uct_crypto_ep_close_pair(uct_crypto_ep_t *ep);
void uct_crypto_iface_complain(uct_crypto_iface_t *iface, ucs_log_level_t level,
                               const char *peer, const char *cause);

/* crypto_rma.c. receive() returns false for a message that makes no sense. */
void uct_crypto_set_rma_ops(uct_iface_ops_t *ops);
bool uct_crypto_rma_receive(uct_crypto_conn_t *conn, uint8_t type, const uint8_t *data,
                            size_t length);
void uct_crypto_rma_pump(uct_crypto_conn_t *conn);

/* crypto_op.c: completions, flush and cancellation */
uct_crypto_op_t *uct_crypto_op_add(uct_crypto_conn_t *conn, ucs_queue_head_t *queue,
                                   uct_crypto_ep_t *ep, uct_completion_t *comp);
uct_crypto_op_t *uct_crypto_op_head(ucs_queue_head_t *queue);
void uct_crypto_op_complete_head(uct_crypto_conn_t *conn, ucs_queue_head_t *queue,
                                 ucs_status_t status);
ucs_status_t uct_crypto_conn_wait(uct_crypto_conn_t *conn, uct_crypto_ep_t *ep,
                                  bool is_flush, uct_completion_t *comp);
void uct_crypto_conn_complete_waiters(uct_crypto_conn_t *conn);
void uct_crypto_conn_cancel(uct_crypto_conn_t *conn, const uct_crypto_ep_t *ep);
void uct_crypto_conn_fail_ops(uct_crypto_conn_t *conn, ucs_status_t status);

#endif
