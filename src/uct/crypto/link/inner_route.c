/* Routes of the uct link: inner endpoints, and the queue in front of each. */

#include "inner.h"

/* How long a closed route may take to send what is left. */
#define UCT_CRYPTO_INNER_CLOSE_SEC 5.0

static uct_crypto_inner_t *
uct_crypto_inner_route_link(const uct_crypto_inner_route_t *route)
{
    return uct_crypto_inner(route->super.link);
}

void uct_crypto_inner_route_fail(uct_crypto_inner_route_t *route, ucs_status_t status)
{
    if (route->status == UCS_OK) {
        route->status = status;
        uct_crypto_list_join(&uct_crypto_inner_route_link(route)->chores,
                             &route->chore);
    }
}

ucs_status_t uct_crypto_inner_error(void *arg, uct_ep_h ep, ucs_status_t status)
{
    uct_crypto_inner_t *link = arg;
    uct_crypto_inner_route_t *route;

    ucs_list_for_each(route, &link->routes, list) {
        if (route->ep == ep) {
            uct_crypto_inner_route_fail(route, status);
        }
    }
    return UCS_OK;
}

typedef struct {
    const uct_crypto_buf_t *buf;
    size_t length;
} uct_crypto_inner_piece_t;

static size_t uct_crypto_inner_pack(void *dest, void *arg)
{
    const uct_crypto_inner_piece_t *piece = arg;
    const uct_crypto_buf_t *buf           = piece->buf;

    memcpy(dest, &buf->stream_id, sizeof(buf->stream_id));
    memcpy(UCS_PTR_BYTE_OFFSET(dest, sizeof(buf->stream_id)), buf->data + buf->start,
           piece->length);
    return sizeof(buf->stream_id) + piece->length;
}

/* Sends as much of the buffer as one inner message holds. */
static ucs_status_t uct_crypto_inner_send_piece(uct_crypto_inner_route_t *route,
                                                uct_crypto_buf_t *buf)
{
    const uct_crypto_inner_t *link = uct_crypto_inner_route_link(route);
    uct_crypto_inner_piece_t piece = {
            buf, ucs_min(uct_crypto_buf_length(buf), route->piece)};
    ssize_t result;

    if (sizeof(buf->stream_id) + piece.length <= link->attr.cap.am.max_short) {
        result = uct_ep_am_short(route->ep, buf->kind, buf->stream_id,
                                 buf->data + buf->start, piece.length);
    } else {
        result = uct_ep_am_bcopy(route->ep, buf->kind, uct_crypto_inner_pack, &piece,
                                 0);
    }

    if (result < 0) {
        return (ucs_status_t)result;
    }
    buf->start += piece.length;
    return UCS_OK;
}

/* Returns false if the inner endpoint has run out of resources. */
static bool uct_crypto_inner_route_drain(uct_crypto_inner_route_t *route)
{
    uct_crypto_buf_t *buf;
    ucs_status_t status;

    while ((route->status == UCS_OK) &&
           ((buf = uct_crypto_buf_head(&route->backlog)) != NULL)) {
        status = uct_crypto_inner_send_piece(route, buf);
        if (status == UCS_ERR_NO_RESOURCE) {
            return false;
        }

        if (status != UCS_OK) {
            uct_crypto_inner_route_fail(route, status);
        } else if (buf->start == buf->end) {
            uct_crypto_buf_drop_head(&route->backlog);
        }
    }
    return true;
}

static ucs_status_t uct_crypto_inner_route_resume(uct_pending_req_t *proxy)
{
    uct_crypto_inner_route_t *route = ucs_container_of(proxy, uct_crypto_inner_route_t,
                                                       proxy);
    uct_crypto_inner_stream_t *stream;

    if (!uct_crypto_inner_route_drain(route)) {
        return UCS_ERR_NO_RESOURCE;
    }

    route->waiting = false;
    ucs_list_for_each(stream, &route->streams, list) {
        route->super.link->events->writable(stream->super.owner);
    }
    return UCS_OK;
}

/* UCT has no other way to ask for resources without using them: pending_add
 * answers BUSY if a send would succeed, and otherwise arranges a call. */
bool uct_crypto_inner_route_ready(uct_crypto_inner_route_t *route)
{
    if (route->waiting || (route->status != UCS_OK)) {
        return false;
    }

    route->waiting = (uct_ep_pending_add(route->ep, &route->proxy, 0) == UCS_OK);
    return !route->waiting;
}

void uct_crypto_inner_route_send(uct_crypto_inner_route_t *route, uct_crypto_buf_t *buf)
{
    ucs_queue_push(&route->backlog, &buf->queue);

    /* rc and ud allow no send past a queued request. */
    while (!route->waiting && !uct_crypto_inner_route_drain(route)) {
        uct_crypto_inner_route_ready(route);
    }
}

ucs_status_t uct_crypto_inner_route_flush(uct_crypto_inner_route_t *route)
{
    if (route->waiting || (route->status != UCS_OK)) {
        return UCS_INPROGRESS;
    }
    return (uct_ep_flush(route->ep, 0, NULL) == UCS_OK) ? UCS_OK : UCS_ERR_BUSY;
}

ucs_status_t uct_crypto_inner_route_create(uct_crypto_link_t *super, const void *device,
                                           const void *address, unsigned path_index,
                                           uint64_t id, uct_crypto_route_t **route_p)
{
    uct_crypto_inner_t *link        = uct_crypto_inner(super);
    uct_crypto_inner_route_t *route = malloc(sizeof(*route));
    uct_ep_params_t params          = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                                     UCT_EP_PARAM_FIELD_PATH_INDEX,
                                       .iface      = link->iface,
                                       .path_index = path_index,
                                       .dev_addr   = device,
                                       .iface_addr = address};
    ucs_status_t status;

    if (route == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    if (device != NULL) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR |
                             UCT_EP_PARAM_FIELD_IFACE_ADDR;
    }

    *route = (uct_crypto_inner_route_t){.super.link = super,
                                        .refcount   = 1,
                                        .piece      = UCT_CRYPTO_MIN_PIECE,
                                        .id         = (device == NULL) ? id : 0,
                                        .proxy.func = uct_crypto_inner_route_resume};
    status = uct_ep_create(&params, &route->ep);
    if (status != UCS_OK) {
        free(route);
        return status;
    }

    ucs_queue_head_init(&route->backlog);
    ucs_list_head_init(&route->streams);
    ucs_list_head_init(&route->chore);
    ucs_list_add_tail(&link->routes, &route->list);
    *route_p = &route->super;
    return UCS_OK;
}

ucs_status_t uct_crypto_inner_route_get_address(uct_crypto_route_t *route,
                                                void *address)
{
    return uct_ep_get_address(uct_crypto_inner_route(route)->ep, address);
}

ucs_status_t uct_crypto_inner_route_connect(uct_crypto_route_t *super,
                                            const void *device, const void *address,
                                            uint64_t peer_id)
{
    uct_crypto_inner_route_t *route = uct_crypto_inner_route(super);
    ucs_status_t status             = uct_ep_connect_to_ep(route->ep, device, address);

    if (status != UCS_OK) {
        return status;
    }

    route->peer_id = peer_id;
    return uct_crypto_table_set(&uct_crypto_inner(super->link)->pairs, route->id, route)
                   ? UCS_OK
                   : UCS_ERR_NO_MEMORY;
}

void uct_crypto_inner_route_put(uct_crypto_inner_route_t *route)
{
    if (--route->refcount == 0) {
        route->deadline = ucs_get_time() +
                          ucs_time_from_sec(UCT_CRYPTO_INNER_CLOSE_SEC);
        uct_crypto_list_join(&uct_crypto_inner_route_link(route)->chores,
                             &route->chore);
    }
}

void uct_crypto_inner_route_destroy(uct_crypto_route_t *super)
{
    uct_crypto_inner_route_t *route = uct_crypto_inner_route(super);

    super->owner = NULL;
    uct_crypto_table_remove(&uct_crypto_inner(super->link)->pairs, route->id, route);
    uct_crypto_inner_route_put(route);
}

static void uct_crypto_inner_route_free(uct_crypto_inner_route_t *route)
{
    uct_ep_pending_purge(route->ep, (uct_pending_purge_callback_t)ucs_empty_function,
                         NULL);
    uct_ep_destroy(route->ep);
    uct_crypto_buf_drop_all(&route->backlog);
    ucs_list_del(&route->list);
    ucs_list_del(&route->chore);
    free(route);
}

static bool uct_crypto_inner_route_is_done(uct_crypto_inner_route_t *route)
{
    bool never_connected = (route->id != 0) && (route->peer_id == 0);

    return never_connected || (route->status != UCS_OK) ||
           (ucs_get_time() > route->deadline) ||
           (uct_crypto_inner_route_flush(route) == UCS_OK);
}

void uct_crypto_inner_do_chores(uct_crypto_inner_t *link, bool force)
{
    uct_crypto_inner_route_t *route, *next;
    uct_crypto_inner_stream_t *stream;

    ucs_list_for_each_safe(route, next, &link->chores, chore) {
        if (route->refcount > 0) {
            uct_crypto_list_leave(&route->chore);
            ucs_list_for_each(stream, &route->streams, list) {
                uct_crypto_inner_end(
                        stream, UCS_ERR_ENDPOINT_TIMEOUT,
                        "the inner transport lost the peer. If the peer did "
                        "not crash, check the fabric between the hosts");
            }
        } else if (force || uct_crypto_inner_route_is_done(route)) {
            uct_crypto_inner_route_free(route);
        }
    }
}
