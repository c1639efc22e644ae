/* How a connection ends, and who is told. */

#include "crypto.h"
#include "crypto_log.h"

/* With the longest pause between them, about a minute. */
#define UCT_CRYPTO_MAX_RETRIES 600

/* Linux looks for a host for 3 seconds, which count as this many pauses. */
#define UCT_CRYPTO_UNREACHABLE_RETRIES 30

#define UCT_CRYPTO_COMPLAINT_SEC 10.0

/* The first end counts. */
void uct_crypto_conn_end(uct_crypto_conn_t *conn, uct_crypto_conn_state_t state,
                         const char *cause)
{
    if (conn->state > UCT_CRYPTO_CONN_OPEN) {
        return;
    }

    conn->state = state;
    conn->cause = cause;
    uct_crypto_table_remove(&conn->iface->peers, conn->peer_id, conn);
    uct_crypto_conn_unlist_stranger(conn);
    uct_crypto_conn_schedule(conn);
}

/* The stream has ended without an authenticated close. */
void uct_crypto_conn_judge_link(uct_crypto_conn_t *conn)
{
    uct_crypto_conn_state_t state = UCT_CRYPTO_CONN_LOST;

    if (conn->link_status == UCS_ERR_INVALID_PARAM) {
        ++conn->iface->pipeline.counters.rejected;
        state = UCT_CRYPTO_CONN_FAILED;
    } else if (!uct_crypto_conn_is_used(conn) &&
               (!conn->is_initiator ||
                (conn->link_status == UCS_ERR_CONNECTION_RESET) ||
                (conn->link_status == UCS_ERR_UNREACHABLE))) {
        state = UCT_CRYPTO_CONN_RETRY;
    }
    uct_crypto_conn_end(conn, state, conn->link_cause);
}

/* For what anyone on the network can cause, as often as they like. */
void uct_crypto_iface_complain(uct_crypto_iface_t *iface, ucs_log_level_t level,
                               const char *peer, const char *cause)
{
    if (ucs_log_is_enabled(level) && (ucs_get_time() >= iface->next_complaint)) {
        iface->next_complaint = ucs_get_time() +
                                ucs_time_from_sec(UCT_CRYPTO_COMPLAINT_SEC);
        ucs_log(level, "crypto: turned away %s: %s", peer, cause);
    }
}

/* Stops all traffic and wipes the keys. */
static void uct_crypto_conn_disconnect(uct_crypto_conn_t *conn, bool linger)
{
    uct_crypto_conn_count_peer(conn);
    uct_crypto_pipe_cleanup(&conn->pipe);
    uct_crypto_handshake_destroy(conn->handshake);
    if (conn->pipe.stream != NULL) {
        conn->iface->link->ops->close(conn->pipe.stream, linger);
    }
}

static void uct_crypto_conn_free(uct_crypto_conn_t *conn)
{
    ucs_list_del(&conn->list);
    ucs_list_del(&conn->work);
    free(conn);
}

static uct_crypto_ep_t *uct_crypto_conn_take_ep(uct_crypto_conn_t *conn)
{
    uct_crypto_ep_t *ep;

    if (ucs_list_is_empty(&conn->eps)) {
        return NULL;
    }

    ep = ucs_list_head(&conn->eps, uct_crypto_ep_t, list);
    uct_crypto_ep_detach(ep);
    return ep;
}

static bool uct_crypto_conn_may_retry(uct_crypto_conn_t *conn)
{
    uct_crypto_ep_t *ep;

    ucs_list_for_each(ep, &conn->eps, list) {
        ep->retries += (conn->link_status == UCS_ERR_UNREACHABLE)
                               ? UCT_CRYPTO_UNREACHABLE_RETRIES
                               : 1;
        if (ep->retries > UCT_CRYPTO_MAX_RETRIES) {
            return false;
        }
    }
    return true;
}

/* Returns false if a handler was called and did not take the error. */
static bool uct_crypto_conn_fail_eps(uct_crypto_conn_t *conn, ucs_status_t status,
                                     bool quietly)
{
    uct_iface_h iface = &conn->iface->super.super;
    bool handled      = true;
    uct_crypto_ep_t *ep;

    /* The completions may send, or destroy endpoints. */
    ucs_list_for_each(ep, &conn->eps, list) {
        ep->status = quietly ? UCS_ERR_NOT_CONNECTED : status;
    }
    uct_crypto_conn_fail_ops(conn, status);

    while ((ep = uct_crypto_conn_take_ep(conn)) != NULL) {
        ep->status = quietly ? UCS_ERR_NOT_CONNECTED : status;
        if (!quietly) {
            ++conn->iface->events;
            handled &= (uct_iface_handle_ep_err(iface, &ep->super.super, status) ==
                        UCS_OK);
        }
    }
    return handled;
}

/* MPI takes any failed endpoint for an error, so it hears of an orderly close
 * only if that cut something short. */
static void uct_crypto_conn_finish_closed(uct_crypto_conn_t *conn)
{
    bool idle = ucs_list_is_empty(&conn->blocked) && ucs_queue_is_empty(&conn->puts) &&
                ucs_queue_is_empty(&conn->gets);

    if (idle) {
        uct_crypto_conn_fail_ops(conn, UCS_OK);
    }
    uct_crypto_conn_fail_eps(conn, UCS_ERR_CONNECTION_RESET,
                             idle && conn->iface->abort_on_error);
}

static void uct_crypto_conn_finish_failed(uct_crypto_conn_t *conn, const char *peer)
{
    const uct_crypto_iface_t *iface = conn->iface;
    bool lost                       = (conn->state == UCT_CRYPTO_CONN_LOST);
    bool stop                       = iface->abort_on_error;
    bool handled                    = false;

    if (!stop) {
        handled = uct_crypto_conn_fail_eps(
                conn, lost ? UCS_ERR_CONNECTION_RESET : UCS_ERR_REJECTED, false);
        /* A program with no handler would wait for ever. A lost peer may just
         * have exited, though, which such a program survives without us. */
        stop = !handled && !lost &&
               (iface->process->settings->on_error == UCT_CRYPTO_ON_ERROR_AUTO);
    }

    if (stop) {
        uct_crypto_audit_end("failure");
        uct_crypto_stop("the channel to %s failed: %s", peer, conn->cause);
    }

    /* A dial that got no stream failed on this host, which a handler cannot tell. */
    ucs_log((lost && handled && (conn->pipe.stream != NULL))
                    ? iface->super.config.failure_level
                    : UCS_LOG_LEVEL_ERROR,
            "crypto: the channel to %s failed: %s", peer, conn->cause);
}

void uct_crypto_conn_finish(uct_crypto_conn_t *conn)
{
    /* Until a connection is used or waited for, it may be anyone's doing. */
    bool is_peer = uct_crypto_conn_is_used(conn) ||
                   ((conn->state == UCT_CRYPTO_CONN_FAILED) &&
                    (conn->pipe.stream != NULL) && conn->pipe.stream->authenticated);
    bool matters = is_peer || !ucs_list_is_empty(&conn->eps);
    char peer[UCS_SOCKADDR_STRING_LEN + sizeof(conn->peer_name) + 3] = "a peer";
    uct_crypto_ep_t *ep;

    if (conn->pipe.stream != NULL) {
        snprintf(peer, sizeof(peer), (conn->peer_name[0] == '\0') ? "%s" : "%s (%s)",
                 conn->pipe.stream->peer, conn->peer_name);
    }

    if ((conn->state == UCT_CRYPTO_CONN_RETRY) && !uct_crypto_conn_may_retry(conn)) {
        conn->state = UCT_CRYPTO_CONN_LOST;
        conn->cause =
                (conn->link_status == UCS_ERR_UNREACHABLE)
                        ? conn->link_cause
                        : "the peer keeps closing new connections. Check that it runs "
                          "ucx-crypto, has file descriptors left and is not being "
                          "flooded";
    }

    if (is_peer && !conn->iface->abort_on_error) {
        uct_crypto_conn_attach_idle_eps(conn);
    }

    uct_crypto_conn_disconnect(conn, false);
    if (conn->state == UCT_CRYPTO_CONN_RETRY) {
        uct_crypto_conn_fail_ops(conn, UCS_OK); /* flushes of nothing */
        while ((ep = uct_crypto_conn_take_ep(conn)) != NULL) {
            if (!ucs_queue_is_empty(&ep->pending)) {
                uct_crypto_ep_join(ep);
            }
            if (ep->status != UCS_OK) {
                uct_iface_handle_ep_err(ep->super.super.iface, &ep->super.super,
                                        ep->status);
            }
        }
    } else if (conn->state == UCT_CRYPTO_CONN_CLOSED) {
        ucs_info("crypto: the channel to %s is closed", peer);
        uct_crypto_conn_finish_closed(conn);
    } else if (matters) {
        uct_crypto_conn_finish_failed(conn, peer);
    } else {
        uct_crypto_iface_complain(conn->iface, UCS_LOG_LEVEL_DIAG, peer, conn->cause);
    }
    uct_crypto_conn_free(conn);
}

/* rc has no end of stream to authenticate, so a pair sends no CLOSE. */
void uct_crypto_ep_close_pair(uct_crypto_ep_t *ep)
{
    uct_crypto_conn_t *conn;

    ucs_list_for_each(conn, &uct_crypto_ep_iface(ep)->conns, list) {
        if (conn->pair == ep) {
            /* No worker may go on reading memory for the peer's gets. */
            uct_crypto_conn_finish_sealing(conn);
            uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_CLOSED, NULL);
            conn->pair = NULL;
        }
    }
}

void uct_crypto_iface_close_conns(uct_crypto_iface_t *iface)
{
    uct_crypto_conn_t *conn, *next;
    uct_crypto_ep_t *ep;

    iface->closing = true;
    ucs_list_for_each_safe(conn, next, &iface->conns, list) {
        if ((conn->state == UCT_CRYPTO_CONN_OPEN) && iface->link->says_goodbye) {
            uct_crypto_conn_signal(conn, UCT_CRYPTO_MSG_CLOSE);
            uct_crypto_conn_finish_sealing(conn);
        }

        uct_crypto_conn_unlist_stranger(conn);
        uct_crypto_conn_disconnect(conn, conn->state == UCT_CRYPTO_CONN_OPEN);
        while ((ep = uct_crypto_conn_take_ep(conn)) != NULL) {
            ep->status = UCS_ERR_CANCELED;
        }
        uct_crypto_conn_fail_ops(conn, UCS_ERR_CANCELED);
        uct_crypto_conn_free(conn);
    }
}
