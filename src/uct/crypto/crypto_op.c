/* Operations in progress: completing them, waiting for them, cancelling them. */

#include "crypto.h"

/* Without memory for it, the connection fails. */
uct_crypto_op_t *uct_crypto_op_add(uct_crypto_conn_t *conn, ucs_queue_head_t *queue,
                                   uct_crypto_ep_t *ep, uct_completion_t *comp)
{
    uct_crypto_op_t *op = ucs_mpool_get(&conn->iface->ops);

    if (op == NULL) {
        uct_crypto_conn_end(conn, UCT_CRYPTO_CONN_FAILED, "out of memory");
        return NULL;
    }

    *op = (uct_crypto_op_t){.ep = ep, .comp = comp, .sn = conn->next_sn++};
    ucs_queue_push(queue, &op->queue);
    return op;
}

uct_crypto_op_t *uct_crypto_op_head(ucs_queue_head_t *queue)
{
    return ucs_queue_is_empty(queue)
                   ? NULL
                   : ucs_queue_head_elem_non_empty(queue, uct_crypto_op_t, queue);
}

static void uct_crypto_complete(uct_crypto_conn_t *conn, uct_completion_t *comp,
                                ucs_status_t status)
{
    if (comp != NULL) {
        ++conn->iface->events;
        uct_invoke_completion(comp, status);
    }
}

void uct_crypto_op_complete_head(uct_crypto_conn_t *conn, ucs_queue_head_t *queue,
                                 ucs_status_t status)
{
    uct_crypto_op_t *op = ucs_queue_pull_elem_non_empty(queue, uct_crypto_op_t, queue);
    uct_completion_t *comp = op->comp;

    ucs_mpool_put(op);
    uct_crypto_complete(conn, comp, status);
}

static bool uct_crypto_has_op_before(ucs_queue_head_t *queue, uint64_t sn)
{
    const uct_crypto_op_t *op = uct_crypto_op_head(queue);

    return (op != NULL) && (op->sn < sn);
}

/*
 * A send is done when its record needs no more progress to leave. A flush also
 * waits for earlier puts and gets. Neither waits for the peer to read an active
 * message: it may have left MPI_Finalize.
 */
static bool uct_crypto_conn_has_reached(uct_crypto_conn_t *conn,
                                        const uct_crypto_op_t *waiter)
{
    const uct_crypto_link_ops_t *link = conn->iface->link->ops;
    ucs_status_t status;

    if ((conn->state != UCT_CRYPTO_CONN_OPEN) || (conn->pipe.failure != NULL) ||
        (uct_crypto_pipe_posted(&conn->pipe) < waiter->records)) {
        return false;
    }

    if (!waiter->is_flush) {
        return link->sent(conn->pipe.stream);
    }

    if (uct_crypto_has_op_before(&conn->puts, waiter->sn) ||
        uct_crypto_has_op_before(&conn->gets, waiter->sn)) {
        return false;
    }

    status = link->flush(conn->pipe.stream);
    if (status == UCS_ERR_BUSY) {
        uct_crypto_conn_schedule(conn);
    }
    return status == UCS_OK;
}

/* Returns OK if all that was sent so far is done, else arranges the completion. */
ucs_status_t uct_crypto_conn_wait(uct_crypto_conn_t *conn, uct_crypto_ep_t *ep,
                                  bool is_flush, uct_completion_t *comp)
{
    const uct_crypto_op_t now = {.sn       = conn->next_sn,
                                 .records  = uct_crypto_pipe_accepted(&conn->pipe),
                                 .is_flush = is_flush};
    uct_crypto_op_t *waiter;

    /* After a flush, the caller may free the completions of earlier sends. */
    if ((!is_flush || ucs_queue_is_empty(&conn->waiters)) &&
        uct_crypto_conn_has_reached(conn, &now)) {
        return UCS_OK;
    }

    if (comp != NULL) {
        waiter = uct_crypto_op_add(conn, &conn->waiters, ep, comp);
        if (waiter == NULL) {
            /* The caller will take its buffer back at once. */
            uct_crypto_conn_finish_sealing(conn);
            return UCS_ERR_NO_MEMORY;
        }

        waiter->records  = now.records;
        waiter->is_flush = is_flush;
    }
    return UCS_INPROGRESS;
}

void uct_crypto_conn_complete_waiters(uct_crypto_conn_t *conn)
{
    const uct_crypto_op_t *waiter;

    while (((waiter = uct_crypto_op_head(&conn->waiters)) != NULL) &&
           uct_crypto_conn_has_reached(conn, waiter)) {
        uct_crypto_op_complete_head(conn, &conn->waiters, UCS_OK);
    }
}

/* A cancelled operation keeps its place, because the peer will still answer it. A
 * completion may change the queue, so the search starts again after each. */
static bool uct_crypto_cancel_one(uct_crypto_conn_t *conn, ucs_queue_head_t *queue,
                                  const uct_crypto_ep_t *ep)
{
    uct_completion_t *comp;
    uct_crypto_op_t *op;

    ucs_queue_for_each(op, queue, queue) {
        if (op->ep == ep) {
            comp     = op->comp;
            op->ep   = NULL;
            op->comp = NULL;
            uct_crypto_complete(conn, comp, UCS_ERR_CANCELED);
            return true;
        }
    }
    return false;
}

void uct_crypto_conn_cancel(uct_crypto_conn_t *conn, const uct_crypto_ep_t *ep)
{
    /* No worker may read a buffer after its completion. */
    uct_crypto_conn_finish_sealing(conn);
    if ((conn->put != NULL) && (conn->put->ep == ep)) {
        conn->put->left = 0; /* its last fragment will be empty */
    }

    while (uct_crypto_cancel_one(conn, &conn->puts, ep) ||
           uct_crypto_cancel_one(conn, &conn->gets, ep) ||
           uct_crypto_cancel_one(conn, &conn->waiters, ep)) {
    }
    uct_crypto_conn_schedule(conn);
}

/* The pipe must have been cleaned up. */
void uct_crypto_conn_fail_ops(uct_crypto_conn_t *conn, ucs_status_t status)
{
    ucs_queue_head_t *queues[] = {&conn->answers, &conn->puts, &conn->gets,
                                  &conn->waiters};

    conn->put = NULL;
    for (size_t i = 0; i < ucs_static_array_size(queues); ++i) {
        while (!ucs_queue_is_empty(queues[i])) {
            uct_crypto_op_complete_head(conn, queues[i], status);
        }
    }
}
