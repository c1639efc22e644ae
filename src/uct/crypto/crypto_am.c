/* Sending active messages. Each is one record: its bytes, then its id. */

#include "crypto.h"

#include <uct/base/uct_iov.inl>

static ucs_status_t uct_crypto_am_check(uct_crypto_ep_t *ep, uint8_t id, size_t length,
                                        size_t max_length)
{
    /* Not left to UCX's optional checks: a larger id is another message type. */
    if (ucs_unlikely((id >= UCT_AM_ID_MAX) || (length > max_length))) {
        if (id >= UCT_AM_ID_MAX) {
            ucs_error("crypto: invalid active message id %u", id);
        } else {
            ucs_error("crypto: the length of an active message or of its header is "
                      "over the limit");
        }
        return UCS_ERR_INVALID_PARAM;
    }
    return uct_crypto_ep_ready(ep);
}

/* The caller is told that the message has gone and may not call progress again, so it
 * cannot wait behind the workers. A record that could not be sent ends the connection,
 * and is reported so. */
static void uct_crypto_am_send(uct_crypto_ep_t *ep, const struct iovec *pieces,
                               size_t count, size_t length)
{
    uct_crypto_pipe_send(&ep->conn->pipe, pieces, count, length + 1);
    uct_crypto_conn_finish_sealing(ep->conn);
}

static ucs_status_t uct_crypto_ep_am_short(uct_ep_h tl_ep, uint8_t id, uint64_t header,
                                           const void *payload, unsigned length)
{
    const struct iovec pieces[] = {
            {&header, sizeof(header)}, {(void *)payload, length}, {&id, 1}};
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    size_t total        = sizeof(header) + length;
    ucs_status_t status = uct_crypto_am_check(
            ep, id, total, uct_crypto_ep_iface(ep)->attr.cap.am.max_short);

    if (status == UCS_OK) {
        uct_crypto_am_send(ep, pieces, ucs_static_array_size(pieces), total);
        UCT_TL_EP_STAT_OP(&ep->super, AM, SHORT, total);
    }
    return status;
}

/* Fills in the pieces between the first and the last. Returns their length, or
 * one that no check accepts if there are too many. */
static size_t uct_crypto_am_pieces(const uct_iov_t *iov, size_t iovcnt,
                                   struct iovec *pieces)
{
    size_t length = 0;

    if (iovcnt > UCT_CRYPTO_MAX_IOV) {
        return SSIZE_MAX;
    }

    for (size_t i = 0; i < iovcnt; ++i) {
        pieces[i] = (struct iovec){iov[i].buffer, uct_iov_get_length(&iov[i])};
        length += pieces[i].iov_len;
    }
    return length;
}

static ucs_status_t uct_crypto_ep_am_short_iov(uct_ep_h tl_ep, uint8_t id,
                                               const uct_iov_t *iov, size_t iovcnt)
{
    struct iovec pieces[UCT_CRYPTO_MAX_PIECES];
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    size_t length       = uct_crypto_am_pieces(iov, iovcnt, pieces);
    ucs_status_t status = uct_crypto_am_check(
            ep, id, length, uct_crypto_ep_iface(ep)->attr.cap.am.max_short);

    if (status == UCS_OK) {
        pieces[iovcnt] = (struct iovec){&id, 1};
        uct_crypto_am_send(ep, pieces, iovcnt + 1, length);
        UCT_TL_EP_STAT_OP(&ep->super, AM, SHORT, length);
    }
    return status;
}

/* Packs into private memory, since the link's may be registered with a NIC. */
static ssize_t uct_crypto_ep_am_bcopy(uct_ep_h tl_ep, uint8_t id,
                                      uct_pack_callback_t pack, void *arg,
                                      unsigned flags)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    uint8_t *message    = uct_crypto_ep_iface(ep)->scratch->data +
                       UCT_CRYPTO_HEADER_LEN; /* aligned */
    ucs_status_t status = uct_crypto_am_check(ep, id, 0, 0);
    size_t length;

    if (status != UCS_OK) {
        return status;
    }

    length          = pack(message, arg);
    message[length] = id;
    uct_crypto_am_send(ep, &(struct iovec){message, length + 1}, 1, length);
    UCT_TL_EP_STAT_OP(&ep->super, AM, BCOPY, length);
    return (ssize_t)length;
}

static ucs_status_t uct_crypto_ep_am_zcopy(uct_ep_h tl_ep, uint8_t id,
                                           const void *header, unsigned header_length,
                                           const uct_iov_t *iov, size_t iovcnt,
                                           unsigned flags, uct_completion_t *comp)
{
    struct iovec pieces[UCT_CRYPTO_MAX_PIECES];
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    size_t length       = header_length + uct_crypto_am_pieces(iov, iovcnt, pieces + 1);
    ucs_status_t status = uct_crypto_am_check(
            ep, id, (header_length > UCT_CRYPTO_MAX_HDR) ? SIZE_MAX : length,
            uct_crypto_ep_iface(ep)->attr.cap.am.max_zcopy);

    if (status != UCS_OK) {
        return status;
    }

    pieces[0]          = (struct iovec){(void *)header, header_length};
    pieces[iovcnt + 1] = (struct iovec){&id, 1};
    uct_crypto_pipe_send_bulk(&ep->conn->pipe, pieces, iovcnt + 2, length + 1);
    uct_crypto_conn_watch_pipe(ep->conn);
    UCT_TL_EP_STAT_OP(&ep->super, AM, ZCOPY, length);
    return uct_crypto_conn_wait(ep->conn, ep, false, comp);
}

void uct_crypto_set_am_ops(uct_iface_ops_t *ops)
{
    ops->ep_am_short     = uct_crypto_ep_am_short;
    ops->ep_am_short_iov = uct_crypto_ep_am_short_iov;
    ops->ep_am_bcopy     = uct_crypto_ep_am_bcopy;
    ops->ep_am_zcopy     = uct_crypto_ep_am_zcopy;
}
