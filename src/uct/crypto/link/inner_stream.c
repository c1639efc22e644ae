/* Streams of the uct link: opening, closing and the messages that arrive. */

#include "inner.h"

#include <sys/random.h>
#include <uct/crypto/crypto_log.h>

typedef bool (*uct_crypto_inner_handler_t)(uct_crypto_inner_stream_t *stream,
                                           uint8_t *data, size_t length);

void uct_crypto_inner_end(uct_crypto_inner_stream_t *stream, ucs_status_t status,
                          const char *cause)
{
    if (!stream->ended) {
        stream->ended = true;
        stream->super.link->events->ended(stream->super.owner, status, cause);
    }
}

/* Even turning a peer away takes memory here, and one that hears nothing waits for
 * ever.
 */
static void uct_crypto_inner_must_answer(bool has_memory)
{
    if (!has_memory) {
        uct_crypto_stop("out of memory, so a new peer cannot be answered");
    }
}

/* A NULL buffer is a failed allocation. */
void uct_crypto_inner_post(uct_crypto_inner_stream_t *stream,
                           uct_crypto_inner_kind_t kind, uct_crypto_buf_t *buf)
{
    if (buf == NULL) {
        uct_crypto_inner_must_answer(stream->super.authenticated);
        uct_crypto_inner_route_fail(stream->route, UCS_ERR_NO_MEMORY);
        return;
    }

    buf->kind      = kind;
    buf->stream_id = htole64(stream->id ^ 1);
    uct_crypto_inner_route_send(stream->route, buf);
}

void uct_crypto_inner_signal(uct_crypto_inner_stream_t *stream,
                             uct_crypto_inner_kind_t kind, const void *data,
                             size_t length)
{
    uct_crypto_inner_post(
            stream, kind,
            uct_crypto_buf_copy(stream->super.link->buffers, data, length));
}

static uct_crypto_inner_stream_t *
uct_crypto_inner_stream_new(uct_crypto_inner_route_t *route, uint64_t id)
{
    uct_crypto_inner_t *link          = uct_crypto_inner(route->super.link);
    uct_crypto_inner_stream_t *stream = calloc(1, sizeof(*stream));

    if ((stream == NULL) || !uct_crypto_table_set(&link->streams, id, stream)) {
        free(stream);
        return NULL;
    }

    stream->super.link = &link->super;
    stream->route      = route;
    stream->id         = id;
    snprintf(stream->super.peer, sizeof(stream->super.peer), "a peer on %s/%s",
             link->name, link->device);
    ucs_queue_head_init(&stream->arrivals);
    ucs_list_head_init(&stream->stalled);
    ucs_list_add_tail(&route->streams, &stream->list);
    ++route->refcount;
    return stream;
}

/* The route sends what is left whether or not the caller asks to linger. */
void uct_crypto_inner_close(uct_crypto_stream_t *super, bool linger)
{
    uct_crypto_inner_stream_t *stream = uct_crypto_inner_stream(super);
    uct_crypto_inner_t *link          = uct_crypto_inner(super->link);

    /* END tells a peer that is still there of a failure. When one end of a pair is
     * destroyed, the other is usually gone too, and rc would retry for seconds. */
    if (!linger && !stream->peer_ended &&
        (!uct_crypto_inner_is_paired(link) || (stream->route->super.owner != NULL))) {
        uct_crypto_inner_signal(stream, UCT_CRYPTO_INNER_END, "", 0);
    }

    stream->ended = true;
    uct_crypto_staging_forget(stream);
    if (stream->super.partial != NULL) {
        uct_crypto_buf_put(stream->super.partial);
    }
    uct_crypto_table_remove(&link->streams, stream->id, stream);
    link->closed_ids[link->num_closed++ % ucs_static_array_size(link->closed_ids)] =
            stream->id;
    ucs_list_del(&stream->list);
    uct_crypto_inner_route_put(stream->route);
    free(stream);
}

/* Outside a pair, the acceptor needs our address to answer. */
static void uct_crypto_inner_send_open(uct_crypto_inner_t *link,
                                       uct_crypto_inner_stream_t *stream)
{
    uint8_t message[sizeof(uct_crypto_inner_open_t) + (2 * UINT8_MAX)] = {0};
    uct_crypto_inner_open_t *open = (void *)message;
    uint8_t *device               = message + sizeof(*open);

    open->route_id = htole64(stream->route->peer_id);
    if (!uct_crypto_inner_is_paired(link)) {
        open->device_length  = link->attr.device_addr_len;
        open->address_length = link->attr.iface_addr_len;
        uct_iface_get_device_address(link->iface, (void *)device);
        uct_iface_get_address(link->iface, (void *)(device + open->device_length));
    }

    uct_crypto_inner_signal(stream, UCT_CRYPTO_INNER_OPEN, message,
                            sizeof(*open) + open->device_length + open->address_length);
}

uct_crypto_stream_t *uct_crypto_inner_dial(uct_crypto_route_t *super, void *owner,
                                           const char **cause_p)
{
    uct_crypto_inner_route_t *route   = uct_crypto_inner_route(super);
    uct_crypto_inner_stream_t *stream = NULL;
    uint64_t id;

    if (route->status != UCS_OK) {
        *cause_p = "the inner transport lost the peer";
        return NULL;
    }

    if (getrandom(&id, sizeof(id), 0) == sizeof(id)) {
        stream = uct_crypto_inner_stream_new(route, id);
    }
    if (stream == NULL) {
        *cause_p = "out of memory";
        return NULL;
    }

    stream->super.owner = owner;
    uct_crypto_inner_send_open(uct_crypto_inner(super->link), stream);
    return &stream->super;
}

/* Returns a new reference to the way back to whoever sent OPEN, or NULL. */
static uct_crypto_inner_route_t *uct_crypto_inner_route_back(uct_crypto_inner_t *link,
                                                             const uint8_t *data,
                                                             size_t length)
{
    const uct_crypto_inner_open_t *open = (const void *)data;
    uct_crypto_inner_route_t *pair;
    uct_crypto_route_t *route;
    ucs_status_t status;

    /* UCT reads addresses without being told their lengths, so pad them. */
    uint8_t device[UINT8_MAX] = {0}, address[UINT8_MAX] = {0};

    if ((length < sizeof(*open)) ||
        (length != sizeof(*open) + open->device_length + open->address_length)) {
        return NULL;
    }

    if (uct_crypto_inner_is_paired(link)) {
        pair = uct_crypto_table_get(&link->pairs, le64toh(open->route_id));
        if (pair != NULL) {
            ++pair->refcount;
        }
        return pair;
    }

    data += sizeof(*open);
    memcpy(device, data, open->device_length);
    memcpy(address, data + open->device_length, open->address_length);
    if (!link->super.ops->is_reachable(&link->super, device, address)) {
        return NULL;
    }

    status = uct_crypto_inner_route_create(&link->super, device, address, 0, 0, &route);
    uct_crypto_inner_must_answer(status != UCS_ERR_NO_MEMORY);
    if (status != UCS_OK) {
        return NULL;
    }

    route->owner = NULL;
    return uct_crypto_inner_route(route);
}

static void uct_crypto_inner_accept(uct_crypto_inner_t *link, uint64_t id,
                                    const uint8_t *data, size_t length)
{
    uct_crypto_inner_route_t *route = uct_crypto_inner_route_back(link, data, length);
    uct_crypto_inner_stream_t *stream;

    if (route == NULL) {
        return;
    }

    stream = uct_crypto_inner_stream_new(route, id);
    uct_crypto_inner_must_answer(stream != NULL);
    if (!link->super.events->accepted(link->super.user, &stream->super,
                                      uct_crypto_inner_is_paired(link) ? &route->super
                                                                       : NULL)) {
        uct_crypto_inner_close(&stream->super, false);
    }
    uct_crypto_inner_route_put(route);
}

/* Hands a frame, or the end of the stream, to the owner. */
void uct_crypto_inner_arrive(uct_crypto_inner_stream_t *stream,
                             uct_crypto_inner_kind_t kind, uint8_t *data, size_t length,
                             uct_crypto_buf_t *buf)
{
    if (kind == UCT_CRYPTO_INNER_END) {
        uct_crypto_inner_end(stream, UCS_ERR_CONNECTION_RESET,
                             "the peer ended the channel after an error. See "
                             "the peer's own message");
    } else if (!stream->ended) {
        stream->super.link->events->received(stream->super.owner, data, length, buf);
    }
}

/* The same, but after the staged frames that are still being read. */
static void uct_crypto_inner_arrive_in_order(uct_crypto_inner_stream_t *stream,
                                             uct_crypto_inner_kind_t kind,
                                             uint8_t *data, size_t length,
                                             uct_crypto_buf_t *buf)
{
    if (ucs_queue_is_empty(&stream->arrivals)) {
        uct_crypto_inner_arrive(stream, kind, data, length, buf);
        return;
    }

    if (buf != NULL) {
        ++buf->refcount;
    } else {
        buf = uct_crypto_buf_copy(stream->super.link->buffers, data, length);
        if (buf == NULL) {
            uct_crypto_inner_end(stream, UCS_ERR_NO_MEMORY, "out of memory");
            return;
        }
    }

    buf->kind = kind;
    ucs_queue_push(&stream->arrivals, &buf->queue);
}

static bool uct_crypto_inner_on_data(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                     size_t length)
{
    uct_crypto_buf_t *buf = stream->super.partial;
    size_t frame_length;

    if (buf == NULL) {
        if (length < UCT_CRYPTO_HEADER_LEN) {
            return false;
        }

        frame_length = uct_crypto_frame_length(data);
        if ((frame_length > uct_crypto_stream_max_frame(&stream->super)) ||
            (length > frame_length)) {
            return false;
        }

        if (length == frame_length) {
            uct_crypto_inner_arrive_in_order(stream, UCT_CRYPTO_INNER_DATA, data,
                                             length, NULL);
            return true;
        }

        buf = uct_crypto_buf_get(stream->super.link->buffers, frame_length);
        if (buf == NULL) {
            uct_crypto_inner_end(stream, UCS_ERR_NO_MEMORY, "out of memory");
            return true;
        }
        buf->capacity         = frame_length;
        stream->super.partial = buf;
    }

    if (length > buf->capacity - buf->end) {
        return false;
    }

    uct_crypto_buf_append(buf, data, length);
    if (buf->end == buf->capacity) {
        stream->super.partial = NULL;
        uct_crypto_inner_arrive_in_order(stream, UCT_CRYPTO_INNER_DATA, buf->data,
                                         buf->end, buf);
        uct_crypto_buf_put(buf);
    }
    return true;
}

static bool uct_crypto_inner_on_end(uct_crypto_inner_stream_t *stream, uint8_t *data,
                                    size_t length)
{
    stream->peer_ended = true;
    uct_crypto_inner_arrive_in_order(stream, UCT_CRYPTO_INNER_END, data, 0, NULL);
    return true;
}

static bool uct_crypto_inner_was_ours(const uct_crypto_inner_t *link, uint64_t id)
{
    for (size_t i = 0; i < ucs_static_array_size(link->closed_ids); ++i) {
        if (link->closed_ids[i] == id) {
            return true;
        }
    }
    return false;
}

/* A NULL handler stands for OPEN, the one message that has no stream yet. */
static UCS_F_ALWAYS_INLINE ucs_status_t
uct_crypto_inner_dispatch(uct_crypto_inner_t *link, uint8_t *data, size_t length,
                          uct_crypto_inner_handler_t handler)
{
    uct_crypto_inner_stream_t *stream;
    uint64_t id;

    if (length < sizeof(id)) {
        link->super.events->stray(link->super.user);
        return UCS_OK;
    }

    memcpy(&id, data, sizeof(id));
    id = le64toh(id);
    data += sizeof(id);
    length -= sizeof(id);

    stream = uct_crypto_table_get(&link->streams, id);
    if ((stream == NULL) && (handler == NULL)) {
        uct_crypto_inner_accept(link, id, data, length);
    } else if ((stream == NULL) || (handler == NULL)) {
        if (!uct_crypto_inner_was_ours(link, id)) {
            link->super.events->stray(link->super.user);
        }
    } else if (!stream->ended && !handler(stream, data, length)) {
        uct_crypto_inner_end(stream, UCS_ERR_INVALID_PARAM,
                             "a message of the link is malformed");
    }
    return UCS_OK;
}

#define UCT_CRYPTO_INNER_CALLBACK(_name, _handler)                                   \
    static ucs_status_t uct_crypto_inner_##_name##_cb(void *arg, void *data,         \
                                                      size_t length, unsigned flags) \
    {                                                                                \
        return uct_crypto_inner_dispatch(arg, data, length, _handler);               \
    }

UCT_CRYPTO_INNER_CALLBACK(open, NULL)
UCT_CRYPTO_INNER_CALLBACK(data, uct_crypto_inner_on_data)
UCT_CRYPTO_INNER_CALLBACK(pool, uct_crypto_staging_on_pool)
UCT_CRYPTO_INNER_CALLBACK(staged, uct_crypto_staging_on_staged)
UCT_CRYPTO_INNER_CALLBACK(release, uct_crypto_staging_on_release)
UCT_CRYPTO_INNER_CALLBACK(end, uct_crypto_inner_on_end)

/* UCT's own default would log a backtrace for each message. */
static ucs_status_t uct_crypto_inner_stray_cb(void *arg, void *data, size_t length,
                                              unsigned flags)
{
    uct_crypto_link_t *link = arg;

    link->events->stray(link->user);
    return UCS_OK;
}

ucs_status_t uct_crypto_inner_set_handlers(uct_crypto_inner_t *link)
{
    static const uct_am_callback_t callbacks[UCT_CRYPTO_INNER_LAST] = {
            [UCT_CRYPTO_INNER_OPEN]    = uct_crypto_inner_open_cb,
            [UCT_CRYPTO_INNER_DATA]    = uct_crypto_inner_data_cb,
            [UCT_CRYPTO_INNER_POOL]    = uct_crypto_inner_pool_cb,
            [UCT_CRYPTO_INNER_STAGED]  = uct_crypto_inner_staged_cb,
            [UCT_CRYPTO_INNER_RELEASE] = uct_crypto_inner_release_cb,
            [UCT_CRYPTO_INNER_END]     = uct_crypto_inner_end_cb};
    ucs_status_t status = UCS_OK;

    for (unsigned id = 0; (id < UCT_AM_ID_MAX) && (status == UCS_OK); ++id) {
        status = uct_iface_set_am_handler(link->iface, id,
                                          (id < UCT_CRYPTO_INNER_LAST)
                                                  ? callbacks[id]
                                                  : uct_crypto_inner_stray_cb,
                                          link, 0);
    }
    return status;
}
