/*
 * Put and get. Both are cut into records, and the target's progress copies each
 * to its place after the tag is verified. As in UCP's own emulation, the address
 * is taken on trust from the authenticated peer.
 */

#include "crypto.h"

#include <uct/base/uct_iov.inl>

static uct_crypto_op_t *uct_crypto_rma_add(uct_crypto_conn_t *conn,
                                           ucs_queue_head_t *queue, uct_crypto_ep_t *ep,
                                           uct_completion_t *comp, void *buffer,
                                           size_t length)
{
    uct_crypto_op_t *op = uct_crypto_op_add(conn, queue, ep, comp);

    if (op != NULL) {
        op->buffer = buffer;
        op->left   = length;
    }
    return op;
}

/* Large fragments cost the sender least, but the receiver starts on one only when it
 * has all of it. So unless another transfer follows, they grow from the start and
 * shrink towards the end. */
static size_t uct_crypto_rma_fragment(uct_crypto_conn_t *conn, uct_crypto_op_t *op)
{
    const uct_crypto_link_t *link = conn->iface->link;
    bool is_last = (op == conn->put) ? ucs_list_is_empty(&conn->blocked)
                                     : ucs_queue_is_tail(&conn->answers, &op->queue);
    size_t units = ucs_min(op->sent, op->left / 2) / link->small_fragment;
    size_t most  = is_last ? (ucs_max(units, 1) * link->small_fragment) : SIZE_MAX;

    return ucs_min(op->left, ucs_min(most, link->fragment));
}

/* Sends the next fragment of a put, or of the answer to a get. */
static void uct_crypto_rma_send(uct_crypto_conn_t *conn, uct_crypto_op_t *op)
{
    size_t length = uct_crypto_rma_fragment(conn, op);
    struct UCS_S_PACKED {
        uint64_t address;
        uint8_t type;
    } trailer             = {htole64(op->remote), UCT_CRYPTO_MSG_GET_DATA};
    struct iovec pieces[] = {{NULL, 0}, {op->buffer, length}, {&trailer.type, 1}};

    op->left -= length;
    if (op == conn->put) {
        trailer.type = (op->left > 0) ? UCT_CRYPTO_MSG_PUT : UCT_CRYPTO_MSG_PUT_LAST;
        pieces[2]    = (struct iovec){&trailer, sizeof(trailer)};
    }

    uct_crypto_pipe_send_bulk(&conn->pipe, pieces, ucs_static_array_size(pieces),
                              length + pieces[2].iov_len);
    if (op->left > 0) {
        op->buffer += length;
        op->remote += length;
        op->sent += length;
    } else if (op == conn->put) {
        conn->put = NULL;
    } else {
        uct_crypto_op_complete_head(conn, &conn->answers, UCS_OK);
    }
}

/* Sends a few fragments and comes back for more, so that receiving goes on. */
void uct_crypto_rma_pump(uct_crypto_conn_t *conn)
{
    unsigned budget = conn->pipe.pipeline->window;
    uct_crypto_op_t *op;

    while (((op = uct_crypto_op_head(&conn->answers)) != NULL) ||
           ((op = conn->put) != NULL)) {
        if (!uct_crypto_conn_has_room(conn)) {
            break;
        }

        if (budget-- == 0) {
            uct_crypto_conn_schedule(conn);
            break;
        }
        uct_crypto_rma_send(conn, op);
    }

    if (!ucs_list_is_empty(&conn->blocked) && uct_crypto_conn_ready(conn)) {
        uct_crypto_conn_schedule(conn);
    }
    uct_crypto_conn_watch_pipe(conn);
}

/* Returns INPROGRESS, with the operation queued, if there is anything to do. */
static ucs_status_t uct_crypto_rma_start(uct_crypto_ep_t *ep, bool is_put,
                                         const uct_iov_t *iov, size_t iovcnt,
                                         uint64_t remote, uct_completion_t *comp,
                                         uct_crypto_op_t **op_p)
{
    size_t length = uct_iov_total_length(iov, iovcnt);
    ucs_status_t status;

    if (iovcnt > 1) {
        ucs_error("crypto: put and get take one buffer, not %zu", iovcnt);
        return UCS_ERR_INVALID_PARAM;
    }

    status = (length == 0) ? UCS_OK : uct_crypto_ep_ready(ep);
    if ((length == 0) || (status != UCS_OK)) {
        return status;
    }

    *op_p = uct_crypto_rma_add(ep->conn, is_put ? &ep->conn->puts : &ep->conn->gets, ep,
                               comp, iov->buffer, length);
    if (*op_p == NULL) {
        return uct_crypto_log_no_memory(UCS_ERR_NO_MEMORY);
    }

    (*op_p)->remote = remote;
    return UCS_INPROGRESS;
}

static ucs_status_t uct_crypto_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                            size_t iovcnt, uint64_t remote,
                                            uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    uct_crypto_op_t *op = NULL;
    ucs_status_t status = uct_crypto_rma_start(ep, true, iov, iovcnt, remote, comp,
                                               &op);

    if (op != NULL) {
        UCT_TL_EP_STAT_OP(&ep->super, PUT, ZCOPY, op->left);
        ep->conn->put = op;
        uct_crypto_rma_pump(ep->conn);
    }
    return status;
}

static ucs_status_t uct_crypto_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                                            size_t iovcnt, uint64_t remote,
                                            uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    uct_crypto_op_t *op = NULL;
    ucs_status_t status = uct_crypto_rma_start(ep, false, iov, iovcnt, remote, comp,
                                               &op);

    if (op != NULL) {
        struct UCS_S_PACKED {
            uct_crypto_get_t get;
            uint8_t type;
        } message = {{htole64(remote), htole64(op->left)}, UCT_CRYPTO_MSG_GET};

        UCT_TL_EP_STAT_OP(&ep->super, GET, ZCOPY, op->left);
        uct_crypto_pipe_send(&ep->conn->pipe,
                             &(struct iovec){&message, sizeof(message)}, 1,
                             sizeof(message));
        uct_crypto_conn_watch_pipe(ep->conn);
    }
    return status;
}

static bool uct_crypto_rma_on_put(uct_crypto_conn_t *conn, const uint8_t *data,
                                  size_t length, bool is_last)
{
    uint64_t address;

    if (length < sizeof(address)) {
        return false;
    }

    length -= sizeof(address);
    memcpy(&address, data + length, sizeof(address));
    memcpy((void *)(uintptr_t)le64toh(address), data, length);
    if (is_last) {
        uct_crypto_conn_signal(conn, UCT_CRYPTO_MSG_PUT_ACK);
    }
    return true;
}

static bool uct_crypto_rma_on_put_ack(uct_crypto_conn_t *conn)
{
    uct_crypto_op_t *op = uct_crypto_op_head(&conn->puts);

    if ((op == NULL) || (op == conn->put)) {
        return false;
    }

    uct_crypto_op_complete_head(conn, &conn->puts, UCS_OK);
    return true;
}

static bool uct_crypto_rma_on_get(uct_crypto_conn_t *conn, const uint8_t *data,
                                  size_t length)
{
    uct_crypto_get_t get;

    if (length != sizeof(get)) {
        return false;
    }

    memcpy(&get, data, sizeof(get));
    uct_crypto_rma_add(conn, &conn->answers, NULL, NULL,
                       (void *)(uintptr_t)le64toh(get.address), le64toh(get.length));
    return true;
}

static bool uct_crypto_rma_on_get_data(uct_crypto_conn_t *conn, const uint8_t *data,
                                       size_t length)
{
    uct_crypto_op_t *op = uct_crypto_op_head(&conn->gets);

    if ((op == NULL) || (length > op->left)) {
        return false;
    }

    if (op->ep != NULL) {
        memcpy(op->buffer, data, length);
    }

    op->buffer += length;
    op->left -= length;
    if (op->left == 0) {
        conn->fenced = conn->fenced && !ucs_queue_is_tail(&conn->gets, &op->queue);
        uct_crypto_op_complete_head(conn, &conn->gets, UCS_OK);
    }
    return true;
}

bool uct_crypto_rma_receive(uct_crypto_conn_t *conn, uint8_t type, const uint8_t *data,
                            size_t length)
{
    uct_crypto_conn_schedule(conn);
    switch (type) {
    case UCT_CRYPTO_MSG_PUT:
    case UCT_CRYPTO_MSG_PUT_LAST:
        return uct_crypto_rma_on_put(conn, data, length,
                                     type == UCT_CRYPTO_MSG_PUT_LAST);
    case UCT_CRYPTO_MSG_PUT_ACK:
        return uct_crypto_rma_on_put_ack(conn);
    case UCT_CRYPTO_MSG_GET:
        return uct_crypto_rma_on_get(conn, data, length);
    case UCT_CRYPTO_MSG_GET_DATA:
        return uct_crypto_rma_on_get_data(conn, data, length);
    default:
        return false;
    }
}

void uct_crypto_set_rma_ops(uct_iface_ops_t *ops)
{
    ops->ep_put_zcopy = uct_crypto_ep_put_zcopy;
    ops->ep_get_zcopy = uct_crypto_ep_get_zcopy;
}
