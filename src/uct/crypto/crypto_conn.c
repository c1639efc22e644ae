/* A connection at work: what arrives on it, and what progress does for it. */

#include "crypto.h"

void uct_crypto_conn_signal(uct_crypto_conn_t *conn, uct_crypto_msg_type_t type)
{
    uint8_t message = type;

    uct_crypto_pipe_send(&conn->pipe, &(struct iovec){&message, 1}, 1, 1);
    uct_crypto_conn_watch_pipe(conn);
}

/* A record that does not make the connection a used one. */
void uct_crypto_conn_chat(uct_crypto_conn_t *conn, uct_crypto_msg_type_t type,
                          const void *data, size_t length)
{
    uint8_t last = type;

    ++conn->chatter;
    uct_crypto_pipe_send(&conn->pipe,
                         (struct iovec[]){{(void *)data, length}, {&last, 1}}, 2,
                         length + 1);
    uct_crypto_conn_watch_pipe(conn);
}

static bool uct_crypto_conn_handle(uct_crypto_conn_t *conn, uint8_t type, uint8_t *data,
                                   size_t length)
{
    if (ucs_unlikely(conn->peer_name[0] == '\0')) {
        ++conn->chatter;
        return (type == UCT_CRYPTO_MSG_READY) &&
               uct_crypto_conn_on_ready(conn, data, length);
    }

    switch (type) {
    case UCT_CRYPTO_MSG_CLOSE:
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_CLOSED, NULL);
        return true;
    case UCT_CRYPTO_MSG_STALLED:
        uct_crypto_conn_on_stalled(conn);
        /* fall through */
    case UCT_CRYPTO_MSG_FILLER:
        ++conn->chatter;
        return true;
    default:
        break;
    }

    ++conn->iface->events;
    if (type >= UCT_AM_ID_MAX) {
        return uct_crypto_rma_receive(conn, type, data, length);
    }

    uct_iface_trace_am(&conn->iface->super, UCT_AM_TRACE_TYPE_RECV, type, data, length,
                       "RX");
    uct_iface_invoke_am(&conn->iface->super, type, data, length, 0);
    return true;
}

void uct_crypto_conn_deliver(uct_crypto_pipe_t *pipe, uint8_t *message, size_t length)
{
    uct_crypto_conn_t *conn = ucs_container_of(pipe, uct_crypto_conn_t, pipe);

    if ((conn->state <= UCT_CRYPTO_CONN_OPEN) &&
        !uct_crypto_conn_handle(conn, message[length - 1], message, length - 1)) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED,
                            "the peer holds the key but broke the protocol. "
                            "Install the same release of ucx-crypto on every host");
    }
}

static void uct_crypto_conn_received(void *owner, uint8_t *frame, size_t length,
                                     uct_crypto_buf_t *buf)
{
    uct_crypto_conn_t *conn = owner;

    if (ucs_unlikely(conn->state == UCT_CRYPTO_CONN_HANDSHAKE)) {
        uct_crypto_conn_shake(conn, frame, length);
    } else if (conn->state <= UCT_CRYPTO_CONN_OPEN) {
        uct_crypto_pipe_recv(&conn->pipe, frame, length, buf);
        uct_crypto_conn_watch_pipe(conn);
    }
}

static void uct_crypto_conn_writable(void *owner)
{
    uct_crypto_conn_schedule(owner);
}

static void uct_crypto_conn_link_ended(void *owner, ucs_status_t status,
                                       const char *cause)
{
    uct_crypto_conn_t *conn = owner;

    conn->link_status = status;
    conn->link_cause  = cause;
    uct_crypto_conn_schedule(conn);
}

static void uct_crypto_iface_stray(void *arg)
{
    uct_crypto_iface_t *iface = arg;

    iface->pipeline.counters.rejected += !iface->closing;
}

const uct_crypto_link_events_t uct_crypto_link_events = {
        .accepted = uct_crypto_conn_accept,
        .received = uct_crypto_conn_received,
        .writable = uct_crypto_conn_writable,
        .ended    = uct_crypto_conn_link_ended,
        .starved  = uct_crypto_iface_starved,
        .stray    = uct_crypto_iface_stray,
};

/* Callbacks only mark a connection as ended. It is freed here, with nothing that
 * uses it further up the stack. */
void uct_crypto_conn_progress(uct_crypto_conn_t *conn)
{
    uct_crypto_pipe_progress(&conn->pipe);
    if (conn->link_status != UCS_OK) {
        /* The peer's CLOSE may still be with a worker. */
        uct_crypto_pipe_drain(&conn->pipe, &conn->pipe.rx, 0);
    }

    if (conn->pipe.failure != NULL) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED, conn->pipe.failure);
    } else if (conn->link_status != UCS_OK) {
        uct_crypto_conn_judge_link(conn);
    }

    if (conn->state > UCT_CRYPTO_CONN_OPEN) {
        uct_crypto_conn_finish(conn);
    } else if (conn->state == UCT_CRYPTO_CONN_BACKOFF) {
        uct_crypto_conn_dial(conn);
    } else if (conn->state == UCT_CRYPTO_CONN_OPEN) {
        uct_crypto_conn_complete_waiters(conn);
        uct_crypto_conn_dispatch(conn);
        uct_crypto_rma_pump(conn);
    }
}
