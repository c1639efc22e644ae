/* Endpoints: their life cycle, pending requests, flush and fence. */

#include "crypto.h"

/* UCP may call this from its async thread, so it touches no connection. */
static UCS_CLASS_INIT_FUNC(uct_crypto_ep_t, const uct_ep_params_t *params)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(params->iface);
    ucs_status_t status;

    UCS_CLASS_CALL_SUPER_INIT(uct_base_ep_t, &iface->super);

    self->conn    = NULL;
    self->id      = 0;
    self->peer_id = 0;
    self->status  = UCS_OK;
    self->retries = 0;
    ucs_queue_head_init(&self->pending);
    ucs_list_head_init(&self->list);
    ucs_list_head_init(&self->blocked);

    status = uct_crypto_ep_find_route(self, params);
    if (status == UCS_OK) {
        pthread_mutex_lock(&iface->eps_lock);
        ucs_list_add_tail(&iface->eps, &self->in_iface);
        pthread_mutex_unlock(&iface->eps_lock);
    }
    return status;
}

/* Ends all that the endpoint has in progress. It is then fit only to destroy. */
static void uct_crypto_ep_cancel(uct_crypto_ep_t *ep)
{
    uct_crypto_conn_t *conn = ep->conn;

    ep->status = (ep->status == UCS_OK) ? UCS_ERR_CANCELED : ep->status;
    uct_crypto_ep_detach(ep);
    if (uct_crypto_iface_pairs_eps(uct_crypto_ep_iface(ep))) {
        uct_crypto_ep_close_pair(ep);
    }
    if (conn != NULL) {
        uct_crypto_conn_cancel(conn, ep);
    }
}

static UCS_CLASS_CLEANUP_FUNC(uct_crypto_ep_t)
{
    uct_crypto_iface_t *iface = uct_crypto_ep_iface(self);

    if (!uct_crypto_iface_is_inherited(iface)) {
        uct_crypto_ep_cancel(self);
        iface->link->ops->route_destroy(self->route);
        pthread_mutex_lock(&iface->eps_lock);
        ucs_list_del(&self->in_iface);
        pthread_mutex_unlock(&iface->eps_lock);
    }
}

UCS_CLASS_DEFINE(uct_crypto_ep_t, uct_base_ep_t);
static UCS_CLASS_DEFINE_DELETE_FUNC(uct_crypto_ep_t, uct_ep_t);

static ucs_status_t uct_crypto_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    return uct_crypto_log_no_memory(UCS_CLASS_NEW(uct_crypto_ep_t, ep_p, params));
}

void uct_crypto_ep_attach(uct_crypto_ep_t *ep, uct_crypto_conn_t *conn)
{
    ep->conn = conn;
    ucs_list_add_tail(&conn->eps, &ep->list);
    if (!ucs_queue_is_empty(&ep->pending)) {
        ucs_list_add_tail(&conn->blocked, &ep->blocked);
        uct_crypto_conn_schedule(conn);
    }
}

/* Endpoints to the same peer that have never sent must hear of its loss too. */
void uct_crypto_conn_attach_idle_eps(uct_crypto_conn_t *conn)
{
    uct_crypto_iface_t *iface = conn->iface;
    uct_crypto_ep_t *ep;

    pthread_mutex_lock(&iface->eps_lock);
    ucs_list_for_each(ep, &iface->eps, in_iface) {
        if ((ep->peer_id == conn->peer_id) && (ep->conn == NULL) &&
            (ep->status == UCS_OK)) {
            uct_crypto_ep_attach(ep, conn);
        }
    }
    pthread_mutex_unlock(&iface->eps_lock);
}

void uct_crypto_ep_detach(uct_crypto_ep_t *ep)
{
    if ((ep->conn != NULL) && (ep->conn->dispatching == ep)) {
        ep->conn->dispatching = NULL;
    }

    ep->conn = NULL;
    uct_crypto_list_leave(&ep->list);
    uct_crypto_list_leave(&ep->blocked);
}

/* Makes sure that the endpoint has a connection, in whatever state. */
static ucs_status_t uct_crypto_ep_connect(uct_crypto_ep_t *ep)
{
    if (uct_crypto_iface_is_inherited(uct_crypto_ep_iface(ep))) {
        return UCS_ERR_NOT_CONNECTED;
    }

    if ((ep->status == UCS_OK) && (ep->conn == NULL)) {
        if (ep->peer_id == 0) {
            return UCS_ERR_NOT_CONNECTED; /* one of a pair, not yet connected */
        }
        uct_crypto_ep_join(ep);
    }
    return ep->status;
}

ucs_status_t uct_crypto_ep_stalled(uct_crypto_ep_t *ep)
{
    bool first          = (ep->conn == NULL);
    ucs_status_t status = uct_crypto_ep_connect(ep);

    if (status != UCS_OK) {
        return status;
    }

    if (first && ucs_queue_is_empty(&ep->pending) && uct_crypto_conn_ready(ep->conn)) {
        return UCS_OK;
    }

    UCS_STATS_UPDATE_COUNTER(ep->super.stats, UCT_EP_STAT_NO_RES, 1);
    return UCS_ERR_NO_RESOURCE;
}

static ucs_status_t uct_crypto_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *req,
                                              unsigned flags)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);

    /* After an error too: the caller then tries the send, and learns of it. */
    if (uct_crypto_ep_ready(ep) != UCS_ERR_NO_RESOURCE) {
        return UCS_ERR_BUSY;
    }

    uct_pending_req_queue_push(&ep->pending, req);
    uct_crypto_list_join(&ep->conn->blocked, &ep->blocked);
    UCT_TL_EP_STAT_PEND(&ep->super);
    return UCS_OK;
}

static uct_pending_req_t *uct_crypto_ep_pending_pull(uct_crypto_ep_t *ep)
{
    void *priv = ucs_queue_pull_non_empty(&ep->pending);

    if (ucs_queue_is_empty(&ep->pending)) {
        uct_crypto_list_leave(&ep->blocked);
    }
    return ucs_container_of(priv, uct_pending_req_t, priv);
}

static void uct_crypto_ep_pending_purge(uct_ep_h tl_ep, uct_pending_purge_callback_t cb,
                                        void *arg)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);

    while (!ucs_queue_is_empty(&ep->pending)) {
        uct_pending_req_t *req = uct_crypto_ep_pending_pull(ep);

        if (cb != NULL) {
            cb(req, arg);
        }
    }
}

/* Runs one request. Returns whether it got anywhere. */
static bool uct_crypto_ep_dispatch(uct_crypto_conn_t *conn, uct_crypto_ep_t *ep)
{
    uct_pending_req_t *req = uct_crypto_ep_pending_pull(ep);
    ucs_status_t status;

    ep->retries       = 0;
    conn->dispatching = ep;
    status            = req->func(req);
    if (conn->dispatching == NULL) {
        return true; /* the callback destroyed or cancelled the endpoint */
    }

    conn->dispatching = NULL;
    if (status != UCS_OK) {
        ucs_queue_push_head(&ep->pending, uct_pending_req_priv_queue_elem(req));
    }

    /* To the back, so that endpoints take turns. */
    uct_crypto_list_leave(&ep->blocked);
    if (!ucs_queue_is_empty(&ep->pending)) {
        ucs_list_add_tail(&conn->blocked, &ep->blocked);
    }

    conn->iface->events += !UCS_STATUS_IS_ERR(status);
    return !UCS_STATUS_IS_ERR(status);
}

void uct_crypto_conn_dispatch(uct_crypto_conn_t *conn)
{
    while (!ucs_list_is_empty(&conn->blocked) && uct_crypto_conn_ready(conn)) {
        if (!uct_crypto_ep_dispatch(
                    conn, ucs_list_head(&conn->blocked, uct_crypto_ep_t, blocked))) {
            /* It may lack something else than our resources. */
            uct_crypto_conn_schedule(conn);
            return;
        }
    }
}

static ucs_status_t uct_crypto_ep_flush(uct_ep_h tl_ep, unsigned flags,
                                        uct_completion_t *comp)
{
    uct_crypto_ep_t *ep     = uct_crypto_ep(tl_ep);
    uct_crypto_conn_t *conn = ep->conn;

    if (uct_crypto_iface_is_inherited(uct_crypto_ep_iface(ep))) {
        return UCS_ERR_NOT_CONNECTED;
    }

    UCT_TL_EP_STAT_FLUSH(&ep->super);
    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        uct_crypto_ep_cancel(ep);
        return UCS_OK;
    }

    /* A peer that closed in good order has had all that it wanted. */
    if ((conn == NULL) || (ep->status != UCS_OK)) {
        return (ep->status == UCS_ERR_NOT_CONNECTED) ? UCS_OK : ep->status;
    }

    if (!ucs_queue_is_empty(&ep->pending) && (conn->dispatching != ep)) {
        return UCS_ERR_NO_RESOURCE;
    }

    return (conn->state < UCT_CRYPTO_CONN_OPEN) ||
                           (conn->state == UCT_CRYPTO_CONN_RETRY)
                   ? UCS_OK /* nothing has been sent */
                   : uct_crypto_conn_wait(conn, ep, true, comp);
}

static ucs_status_t uct_crypto_ep_fence(uct_ep_h tl_ep, unsigned flags)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);

    if (ep->conn != NULL) {
        uct_crypto_conn_fence(ep->conn);
    }
    UCT_TL_EP_STAT_FENCE(&ep->super);
    return UCS_OK;
}

static ucs_status_t uct_crypto_ep_check(uct_ep_h tl_ep, unsigned flags,
                                        uct_completion_t *comp)
{
    uct_crypto_ep_t *ep = uct_crypto_ep(tl_ep);
    ucs_status_t status = uct_crypto_ep_connect(ep);

    if ((status == UCS_OK) && (ep->conn->state == UCT_CRYPTO_CONN_OPEN)) {
        ep->conn->iface->link->ops->check(ep->conn->pipe.stream);
    }
    return status;
}

void uct_crypto_set_ep_ops(uct_iface_ops_t *ops)
{
    ops->ep_create        = uct_crypto_ep_create;
    ops->ep_destroy       = UCS_CLASS_DELETE_FUNC_NAME(uct_crypto_ep_t);
    ops->ep_pending_add   = uct_crypto_ep_pending_add;
    ops->ep_pending_purge = uct_crypto_ep_pending_purge;
    ops->ep_flush         = uct_crypto_ep_flush;
    ops->ep_fence         = uct_crypto_ep_fence;
    ops->ep_check         = uct_crypto_ep_check;
}
