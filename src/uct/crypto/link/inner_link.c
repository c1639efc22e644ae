/* The uct link's life cycle, and the operations that it passes on. */

#include "inner.h"

#define UCT_CRYPTO_INNER_LINGER_SEC 0.2
#define UCT_CRYPTO_INNER_CHECK_SEC  1.0

static void uct_crypto_inner_advance_stalled(uct_crypto_inner_t *link)
{
    UCS_LIST_HEAD(stalled);

    uct_crypto_list_take(&stalled, &link->stalled);
    while (!ucs_list_is_empty(&stalled)) {
        uct_crypto_staging_advance(
                ucs_list_head(&stalled, uct_crypto_inner_stream_t, stalled));
    }
}

static void uct_crypto_inner_progress(uct_crypto_link_t *super)
{
    uct_crypto_inner_t *link = uct_crypto_inner(super);
    unsigned count           = uct_worker_progress(link->worker);

    if (count > 0) {
        link->sleep = UCT_CRYPTO_INNER_AWAKE;
    } else if (link->sleep == UCT_CRYPTO_INNER_ARMED) {
        link->sleep = UCT_CRYPTO_INNER_MAY_SLEEP;
    }

    if (!ucs_list_is_empty(&link->stalled)) {
        uct_crypto_inner_advance_stalled(link);
    }

    /* A peer's orderly close and the loss of its endpoint can come together, so
     * let the messages be read first. But do not wait for silence for ever. */
    if (!ucs_list_is_empty(&link->chores) &&
        ((count == 0) || (++link->busy_rounds % 1024 == 0))) {
        uct_crypto_inner_do_chores(link, false);
    }
}

static ucs_status_t uct_crypto_inner_arm(uct_crypto_link_t *super, unsigned events)
{
    uct_crypto_inner_t *link = uct_crypto_inner(super);
    ucs_status_t status;

    if (!ucs_list_is_empty(&link->stalled) || !ucs_list_is_empty(&link->chores)) {
        return UCS_ERR_BUSY;
    }

    /* Receiving a frame can depend on the completion of a read or a send. */
    status = uct_iface_event_arm(link->iface, UCT_EVENT_RECV | UCT_EVENT_SEND_COMP);
    if (status != UCS_OK) {
        link->sleep = UCT_CRYPTO_INNER_AWAKE;
        return status;
    }

    /* Verbs signals only the completions that come after arming, so its queues must
     * have been found empty since. Our user cannot tell: progress counts only its own
     * events. */
    if (link->sleep == UCT_CRYPTO_INNER_MAY_SLEEP) {
        return UCS_OK;
    }

    link->sleep = UCT_CRYPTO_INNER_ARMED;
    return UCS_ERR_BUSY;
}

static ucs_status_t uct_crypto_inner_get_device_address(uct_crypto_link_t *link,
                                                        void *address)
{
    return uct_iface_get_device_address(uct_crypto_inner(link)->iface, address);
}

static ucs_status_t uct_crypto_inner_get_address(uct_crypto_link_t *link, void *address)
{
    return (link->attr.iface_addr_len == 0)
                   ? UCS_OK
                   : uct_iface_get_address(uct_crypto_inner(link)->iface, address);
}

static bool uct_crypto_inner_is_reachable(uct_crypto_link_t *link, const void *device,
                                          const void *address)
{
    return uct_iface_is_reachable(uct_crypto_inner(link)->iface, device,
                                  (link->attr.iface_addr_len > 0) ? address : NULL);
}

static bool uct_crypto_inner_ready(uct_crypto_stream_t *super)
{
    uct_crypto_inner_stream_t *stream = uct_crypto_inner_stream(super);

    return ((unsigned)ucs_popcount(stream->lent) <
            uct_crypto_inner(super->link)->depth) &&
           uct_crypto_inner_route_ready(stream->route);
}

static bool uct_crypto_inner_sent(uct_crypto_stream_t *stream)
{
    return ucs_queue_is_empty(&uct_crypto_inner_stream(stream)->route->backlog);
}

/* Hosts may differ in the inner transport's segment size. */
static void uct_crypto_inner_agree(uct_crypto_stream_t *stream, size_t piece)
{
    uct_crypto_inner_stream(stream)->route->piece = ucs_min(
            stream->link->piece, ucs_max(piece, UCT_CRYPTO_MIN_PIECE));
}

static void uct_crypto_inner_check(uct_crypto_stream_t *super)
{
    uct_crypto_inner_route_t *route = uct_crypto_inner_stream(super)->route;

    if ((uct_crypto_inner(super->link)->attr.cap.flags & UCT_IFACE_FLAG_EP_CHECK) &&
        uct_crypto_inner_route_ready(route)) {
        uct_ep_check(route->ep, 0, NULL);
    }
}

static ucs_status_t uct_crypto_inner_flush(uct_crypto_stream_t *super)
{
    uct_crypto_inner_stream_t *stream = uct_crypto_inner_stream(super);

    if (stream->lent == 0) {
        return uct_crypto_inner_route_flush(stream->route);
    }

    if (super->link->says_goodbye) {
        return UCS_INPROGRESS;
    }

    /* The peer may have left without reading our slots, and would not say so. */
    if (ucs_get_time() > stream->next_check) {
        stream->next_check = ucs_get_time() +
                             ucs_time_from_sec(UCT_CRYPTO_INNER_CHECK_SEC);
        uct_crypto_inner_check(super);
    }
    return UCS_ERR_BUSY;
}

static void uct_crypto_inner_close_iface(uct_crypto_inner_t *link)
{
    if (link->event_set != NULL) {
        ucs_event_set_cleanup(link->event_set);
    }
    uct_iface_close(link->iface);
}

static void uct_crypto_inner_destroy(uct_crypto_link_t *super)
{
    uct_crypto_inner_t *link = uct_crypto_inner(super);
    ucs_time_t deadline      = ucs_get_time() +
                          ucs_time_from_sec(UCT_CRYPTO_INNER_LINGER_SEC);

    while (!ucs_list_is_empty(&link->chores) && (ucs_get_time() < deadline)) {
        uct_crypto_inner_progress(super);
    }
    uct_crypto_inner_do_chores(link, true);

    uct_crypto_inner_close_iface(link);
    uct_worker_destroy(link->worker);
    uct_crypto_staging_cleanup(link);
    uct_crypto_table_cleanup(&link->streams);
    uct_crypto_table_cleanup(&link->pairs);
    free(link);
}

static const uct_crypto_link_ops_t uct_crypto_inner_ops = {
        .destroy            = uct_crypto_inner_destroy,
        .progress           = uct_crypto_inner_progress,
        .arm                = uct_crypto_inner_arm,
        .get_device_address = uct_crypto_inner_get_device_address,
        .get_address        = uct_crypto_inner_get_address,
        .is_reachable       = uct_crypto_inner_is_reachable,
        .route_create       = uct_crypto_inner_route_create,
        .route_get_address  = uct_crypto_inner_route_get_address,
        .route_connect      = uct_crypto_inner_route_connect,
        .route_destroy      = uct_crypto_inner_route_destroy,
        .dial               = uct_crypto_inner_dial,
        .ready              = uct_crypto_inner_ready,
        .alloc              = uct_crypto_staging_alloc,
        .send               = uct_crypto_staging_send,
        .sent               = uct_crypto_inner_sent,
        .flush              = uct_crypto_inner_flush,
        .agree              = uct_crypto_inner_agree,
        .check              = uct_crypto_inner_check,
        .close              = uct_crypto_inner_close,
};

/* The user's headroom, alignment and tag offload are about plaintext, so the
 * inner iface gets none of them. */
static ucs_status_t uct_crypto_inner_open_iface(uct_crypto_inner_t *link,
                                                const uct_crypto_link_params_t *params)
{
    uct_iface_params_t inner = *params->iface_params;
    uct_iface_config_t *config;
    ucs_status_t status;

    inner.field_mask &= UCT_IFACE_PARAM_FIELD_CPU_MASK |
                        UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                        UCT_IFACE_PARAM_FIELD_STATS_ROOT |
                        UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG |
                        UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB |
                        UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL;
    inner.field_mask |= UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                        UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    inner.mode.device.tl_name = link->name;
    inner.rx_headroom         = 0;
    inner.err_handler         = uct_crypto_inner_error;
    inner.err_handler_arg     = link;

    status = uct_md_iface_config_read(link->md, link->name, NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }

    status = params->tl->iface_open(link->md, link->worker, &inner, config,
                                    &link->iface);
    uct_config_release(config);
    return status;
}

static ucs_status_t uct_crypto_inner_describe(uct_crypto_inner_t *link)
{
    const uint64_t needed  = UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_PENDING;
    uct_iface_attr_t *attr = &link->super.attr;
    ucs_status_t status    = uct_iface_query(link->iface, &link->attr);

    if (status != UCS_OK) {
        return status;
    }

    if (!ucs_test_all_flags(link->attr.cap.flags, needed) ||
        (link->attr.cap.am.max_bcopy < sizeof(uint64_t) + UCT_CRYPTO_MIN_PIECE)) {
        ucs_error("crypto: %s cannot carry active messages. Remove it from "
                  "UCX_CRYPTO_TLS",
                  link->name);
        return UCS_ERR_UNSUPPORTED;
    }

    if (!(link->attr.cap.flags & UCT_IFACE_FLAG_AM_SHORT)) {
        link->attr.cap.am.max_short = 0;
    }

    *attr             = link->attr;
    link->super.piece = link->attr.cap.am.max_bcopy -
                        sizeof(uint64_t); /* the stream's id */
    attr->cap.am.max_bcopy = link->super.piece;
    if (attr->cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
        attr->cap.flags &= ~UCT_IFACE_FLAG_CONNECT_TO_EP;
    }

    if (!ucs_test_all_flags(attr->cap.event_flags,
                            UCT_IFACE_FLAG_EVENT_RECV |
                                    UCT_IFACE_FLAG_EVENT_SEND_COMP)) {
        attr->cap.event_flags = 0;
    }

    /* An rc peer is gone with its endpoint. dc without error handling, which is what
     * its shared-initiator policies give, ends the process on a failed send. */
    link->super.says_goodbye =
            !uct_crypto_inner_is_paired(link) &&
            ((strncmp(link->name, "dc_", 3) != 0) ||
             (attr->cap.flags & UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE));
    return UCS_OK;
}

static ucs_status_t uct_crypto_inner_join_events(uct_crypto_inner_t *link, int wake_fd)
{
    int fds[] = {wake_fd, -1};
    ucs_status_t status;

    if (!(link->super.attr.cap.event_flags & UCT_IFACE_FLAG_EVENT_FD)) {
        return UCS_OK;
    }

    status = uct_iface_event_fd_get(link->iface, &fds[1]);
    if (status == UCS_OK) {
        status = ucs_event_set_create(&link->event_set);
    }
    for (size_t i = 0; (i < ucs_static_array_size(fds)) && (status == UCS_OK); ++i) {
        status = ucs_event_set_add(link->event_set, fds[i], UCS_EVENT_SET_EVREAD, NULL);
    }
    return (status == UCS_OK)
                   ? ucs_event_set_fd_get(link->event_set, &link->super.event_fd)
                   : status;
}

ucs_status_t uct_crypto_inner_open(const uct_crypto_link_params_t *params,
                                   uct_crypto_link_t **link_p)
{
    uct_crypto_inner_t *link = calloc(1, sizeof(*link));
    ucs_status_t status;

    if (link == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    link->super = (uct_crypto_link_t){.ops            = &uct_crypto_inner_ops,
                                      .events         = params->events,
                                      .user           = params->user,
                                      .buffers        = params->buffers,
                                      .event_fd       = -1,
                                      .fragment       = UCT_CRYPTO_INNER_FRAGMENT,
                                      .small_fragment = 64 * UCS_KBYTE};
    link->md    = params->md;
    link->name  = params->tl->name;
    link->depth = ucs_min(2 * params->depth, ucs_max(params->slots / 2, 1));
    ucs_strncpy_safe(link->device, params->iface_params->mode.device.dev_name,
                     sizeof(link->device));
    ucs_list_head_init(&link->routes);
    ucs_list_head_init(&link->chores);
    ucs_list_head_init(&link->stalled);

    status = uct_worker_create(params->async, UCS_THREAD_MODE_SERIALIZED,
                               &link->worker);
    if (status != UCS_OK) {
        goto err_free;
    }

    status = uct_crypto_inner_open_iface(link, params);
    if (status != UCS_OK) {
        goto err_destroy_worker;
    }

    status = uct_crypto_inner_describe(link);
    if (status == UCS_OK) {
        status = uct_crypto_inner_join_events(link, params->wake_fd);
    }
    if (status == UCS_OK) {
        status = uct_crypto_inner_set_handlers(link);
    }
    if (status == UCS_OK) {
        status = uct_crypto_staging_init(link, params->slots);
    }
    if (status == UCS_OK) {
        /* From the start, since a handshake may come before UCP wants the iface,
         * and verbs transports post their receives here. */
        uct_iface_progress_enable(link->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        *link_p = &link->super;
        return UCS_OK;
    }

    uct_crypto_inner_close_iface(link);
err_destroy_worker:
    uct_worker_destroy(link->worker);
err_free:
    free(link);
    return status;
}
