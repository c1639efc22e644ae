/* How a connection comes about: dialling, accepting and the handshake. */

#include "crypto.h"
#include "crypto_job.h"

#include <ctype.h>

/* Unfinished handshakes in the whole process. Each holds a descriptor, and up to about
 * 64 KiB. */
#define UCT_CRYPTO_MAX_STRANGERS ucs_min(256, ucs_sys_max_open_files() / 8)

#define UCT_CRYPTO_HANDSHAKE_SEC 5.0

/* The pause before dialling again doubles each time. */
#define UCT_CRYPTO_FIRST_PAUSE_USEC 200
#define UCT_CRYPTO_MAX_PAUSE_USEC   100000

static atomic_int uct_crypto_num_strangers;

/* A busy peer looks like a stranger, so any may go; a peer will dial again. But one
 * that has shown a valid hello gets time to finish, or in a crowd none ever would. */
static bool uct_crypto_iface_evict(uct_crypto_iface_t *iface)
{
    uct_crypto_conn_t *conn;

    ucs_list_for_each(conn, &iface->strangers, stranger) {
        if ((conn->handshake == NULL) || (ucs_get_time() > conn->due)) {
            uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_RETRY, NULL);
            return true;
        }
    }
    return false;
}

static uct_crypto_conn_t *uct_crypto_conn_new(uct_crypto_iface_t *iface,
                                              uct_crypto_ep_t *ep)
{
    uct_crypto_conn_t *conn = calloc(1, sizeof(*conn));

    if (conn == NULL) {
        return NULL;
    }

    conn->iface = iface;
    conn->pair  = uct_crypto_iface_pairs_eps(iface) ? ep : NULL;
    uct_crypto_pipe_init(&conn->pipe, &iface->pipeline);
    ucs_queue_head_init(&conn->puts);
    ucs_queue_head_init(&conn->gets);
    ucs_queue_head_init(&conn->answers);
    ucs_queue_head_init(&conn->waiters);
    ucs_list_head_init(&conn->eps);
    ucs_list_head_init(&conn->blocked);
    ucs_list_head_init(&conn->stranger);
    ucs_list_head_init(&conn->work);
    ucs_list_add_tail(&iface->conns, &conn->list);
    return conn;
}

/* Dials once the time has come, for the first of the connection's endpoints. */
void uct_crypto_conn_dial(uct_crypto_conn_t *conn)
{
    uct_crypto_iface_t *iface = conn->iface;
    const char *cause         = "out of memory";
    uct_crypto_ep_t *ep;

    if (ucs_list_is_empty(&conn->eps)) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_RETRY, NULL);
        return;
    }

    if (ucs_get_time() < conn->due) {
        uct_crypto_conn_schedule(conn);
        return;
    }

    ep              = ucs_list_head(&conn->eps, uct_crypto_ep_t, list);
    conn->state     = UCT_CRYPTO_CONN_HANDSHAKE;
    conn->handshake = uct_crypto_handshake_initiate(iface->process->credentials, ep->id,
                                                    ep->peer_id);
    if (conn->handshake != NULL) {
        conn->pipe.stream = iface->link->ops->dial(ep->route, conn, &cause);
    }

    if (conn->pipe.stream != NULL) {
        uct_crypto_conn_shake(conn, NULL, 0);
    } else {
        /* A stranger may hold the descriptor that we lack. */
        uct_crypto_conn_end(conn,
                            uct_crypto_iface_evict(iface) ? UCT_CRYPTO_CONN_RETRY
                                                          : UCT_CRYPTO_CONN_LOST,
                            cause);
    }
}

static ucs_time_t uct_crypto_dial_time(unsigned retries)
{
    double usec = (double)UCS_MASK(ucs_min(retries, 16)) * UCT_CRYPTO_FIRST_PAUSE_USEC;

    return ucs_get_time() +
           ucs_time_from_usec(ucs_min(usec, UCT_CRYPTO_MAX_PAUSE_USEC));
}

void uct_crypto_ep_join(uct_crypto_ep_t *ep)
{
    uct_crypto_iface_t *iface = uct_crypto_ep_iface(ep);
    uct_crypto_conn_t *conn   = uct_crypto_table_get(&iface->peers, ep->peer_id);

    if (conn != NULL) {
        uct_crypto_ep_attach(ep, conn);
        return;
    }

    conn = uct_crypto_conn_new(iface, ep);
    if (conn == NULL) {
        ep->status = uct_crypto_log_no_memory(UCS_ERR_NO_MEMORY);
        return;
    }

    /* Outside the table, a connection is only not shared. */
    conn->is_initiator = true;
    conn->peer_id      = ep->peer_id;
    conn->due          = uct_crypto_dial_time(ep->retries);
    uct_crypto_table_set(&iface->peers, conn->peer_id, conn);
    uct_crypto_ep_attach(ep, conn);
    uct_crypto_conn_dial(conn);
}

void uct_crypto_conn_unlist_stranger(uct_crypto_conn_t *conn)
{
    uct_crypto_num_strangers -= !ucs_list_is_empty(&conn->stranger);
    uct_crypto_list_leave(&conn->stranger);
}

bool uct_crypto_iface_starved(void *iface, const char *cause)
{
    bool evicted = uct_crypto_iface_evict(iface);

    if (!evicted) {
        uct_crypto_iface_complain(iface, UCS_LOG_LEVEL_ERROR, "a new peer", cause);
    }
    return evicted;
}

bool uct_crypto_conn_accept(void *arg, uct_crypto_stream_t *stream,
                            uct_crypto_route_t *route)
{
    uct_crypto_iface_t *iface = arg;
    uct_crypto_conn_t *conn;

    /* Other ifaces' strangers do not keep out this one's first. */
    if (iface->closing ||
        ((uct_crypto_num_strangers >= UCT_CRYPTO_MAX_STRANGERS) &&
         !ucs_list_is_empty(&iface->strangers) && !uct_crypto_iface_evict(iface))) {
        return false;
    }

    conn = uct_crypto_conn_new(iface, (route != NULL) ? route->owner : NULL);
    if (conn == NULL) {
        return false;
    }

    conn->state       = UCT_CRYPTO_CONN_HANDSHAKE;
    conn->due         = ucs_get_time() + ucs_time_from_sec(UCT_CRYPTO_HANDSHAKE_SEC);
    conn->pipe.stream = stream;
    stream->owner     = conn;
    ucs_list_add_tail(&iface->strangers, &conn->stranger);
    ++uct_crypto_num_strangers;
    return true;
}

static uint64_t uct_crypto_conn_own_id(const uct_crypto_conn_t *conn)
{
    return (conn->pair != NULL) ? conn->pair->id : le64toh(conn->iface->address.id);
}

static void uct_crypto_conn_open(uct_crypto_conn_t *conn)
{
    uct_crypto_ready_t ready = {.piece = htole32(conn->iface->link->piece)};

    uct_crypto_job_describe_self(ready.name, sizeof(ready.name));
    conn->state = UCT_CRYPTO_CONN_OPEN;
    ++conn->iface->pipeline.counters.handshakes;
    uct_crypto_conn_chat(conn, UCT_CRYPTO_MSG_READY, &ready, sizeof(ready));
}

bool uct_crypto_conn_on_ready(uct_crypto_conn_t *conn, const uint8_t *data,
                              size_t length)
{
    const uct_crypto_ready_t *ready = (const void *)data;

    if ((length != sizeof(*ready)) || (ready->name[0] == '\0')) {
        return false;
    }

    for (size_t i = 0; (i < sizeof(ready->name)) && (ready->name[i] != '\0'); ++i) {
        conn->peer_name[i] = (char)(isprint((uint8_t)ready->name[i]) ? ready->name[i]
                                                                     : '?');
    }
    conn->iface->link->ops->agree(conn->pipe.stream, le32toh(ready->piece));
    ucs_info("crypto: the channel to %s (%s) is open", conn->pipe.stream->peer,
             conn->peer_name);

    if (conn->is_initiator) {
        uct_crypto_conn_open(conn);
        uct_crypto_conn_schedule(conn);
    }
    return true;
}

/*
 * Peers often dial each other at once. One connection is faster than two, since
 * data then carries the acknowledgements, so the one that the lower id dialled
 * wins. Neither has carried data yet: an initiator waits for READY.
 */
static void uct_crypto_conn_admit(uct_crypto_conn_t *conn)
{
    uct_crypto_table_t *peers = &conn->iface->peers;
    uct_crypto_conn_t *rival  = uct_crypto_table_get(peers, conn->peer_id);
    uint64_t own_id           = uct_crypto_conn_own_id(conn);

    if ((conn->pair != NULL) && (conn->pair->peer_id != conn->peer_id)) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_RETRY, NULL);
        return;
    }

    if ((rival != NULL) && (rival->state < UCT_CRYPTO_CONN_OPEN) &&
        (own_id != conn->peer_id)) {
        if ((own_id < conn->peer_id) && (rival->state != UCT_CRYPTO_CONN_BACKOFF)) {
            uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_RETRY, NULL);
            return;
        }
        uct_crypto_conn_end(rival, UCT_CRYPTO_CONN_RETRY, NULL);
        rival = NULL;
    }

    /* If this fails, endpoints only dial a connection of their own. */
    if (rival == NULL) {
        uct_crypto_table_set(peers, conn->peer_id, conn);
    }

    uct_crypto_conn_open(conn);
}

static bool uct_crypto_conn_send_plain(uct_crypto_conn_t *conn,
                                       const uct_crypto_handshake_output_t *output)
{
    const uct_crypto_link_ops_t *link = conn->iface->link->ops;
    uct_crypto_buf_t *buf;

    if (output->length == 0) {
        return true;
    }

    buf = link->alloc(conn->pipe.stream, output->length);
    if (buf != NULL) {
        uct_crypto_buf_append(buf, output->frame, output->length);
        link->send(conn->pipe.stream, buf);
    }
    return buf != NULL;
}

void uct_crypto_conn_shake(uct_crypto_conn_t *conn, const uint8_t *frame, size_t length)
{
    uct_crypto_handshake_output_t output;
    uct_crypto_handshake_status_t status;

    /* Only now, so that a silent stranger costs next to nothing. */
    if (conn->handshake == NULL) {
        conn->handshake = uct_crypto_handshake_accept(conn->iface->process->credentials,
                                                      uct_crypto_conn_own_id(conn));
    }
    if (conn->handshake == NULL) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED, "out of memory");
        return;
    }

    status = uct_crypto_handshake_step(conn->handshake, frame, length,
                                       &conn->pipe.tx.flow, &conn->pipe.rx.flow,
                                       &output);
    if (!uct_crypto_conn_send_plain(conn, &output)) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED, "out of memory");
    } else if (status == UCT_CRYPTO_HANDSHAKE_FAILED) {
        ++conn->iface->pipeline.counters.rejected;
        if (output.meant_for_us) {
            uct_crypto_iface_complain(conn->iface, UCS_LOG_LEVEL_WARN,
                                      conn->pipe.stream->peer, output.failure);
        }
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED, output.failure);
    } else if (status == UCT_CRYPTO_HANDSHAKE_DONE) {
        uct_crypto_handshake_destroy(conn->handshake);
        uct_crypto_conn_unlist_stranger(conn);
        conn->handshake                  = NULL;
        conn->peer_id                    = output.peer_id;
        conn->pipe.stream->authenticated = true;
        conn->pipe.tx.flow.rekeys        = &conn->iface->pipeline.counters.rekeys;
        conn->pipe.rx.flow.rekeys        = conn->pipe.tx.flow.rekeys;
        if (conn->is_initiator) {
            conn->state = UCT_CRYPTO_CONN_AWAIT_READY;
        } else {
            uct_crypto_conn_admit(conn);
        }
    }
}
