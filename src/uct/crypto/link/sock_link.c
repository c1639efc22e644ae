/* The sock link's life cycle, and that of its streams. */

#include "sock.h"

#include <linux/sockios.h>
#include <poll.h>

/* Fits one of the packets in which Linux hands TCP data to a device. */
#define UCT_CRYPTO_SOCK_PACKET (60 * UCS_KBYTE)

/* The cost of a system call that sends, in seconds. */
#define UCT_CRYPTO_SOCK_OVERHEAD 5e-6

#define UCT_CRYPTO_SOCK_LINGER_SEC 2.0

/* For so long after any traffic, progress reads the last active stream directly, which
 * saves a system call per message, and asks about the others every few rounds. */
#define UCT_CRYPTO_SOCK_ACTIVE_USEC 50
#define UCT_CRYPTO_SOCK_POLL_ROUNDS 4

/* After that it leaves a gap between system calls, for programs that call MPI_Test in
 * their inner loop or wait for shared memory. */
#define UCT_CRYPTO_SOCK_POLL_GAP_USEC 1

static uct_crypto_sock_stream_t *uct_crypto_sock_stream_new(uct_crypto_sock_t *link)
{
    uct_crypto_sock_stream_t *stream = calloc(1, sizeof(*stream));

    if (stream != NULL) {
        stream->super.link = &link->super;
        ucs_queue_head_init(&stream->backlog);
        ucs_list_head_init(&stream->waiting);
        ucs_list_head_init(&stream->watched);
        ucs_list_head_init(&stream->lingering);
    }
    return stream;
}

static void uct_crypto_sock_stream_free(uct_crypto_sock_stream_t *stream)
{
    uct_crypto_sock_drop_backlog(stream);
    if (stream->super.partial != NULL) {
        uct_crypto_buf_put(stream->super.partial);
    }
    ucs_list_del(&stream->lingering);
    uct_crypto_socket_close(&stream->socket);
    free(stream);
}

/* Frees the stream on failure. */
static bool uct_crypto_sock_stream_watch(uct_crypto_sock_t *link,
                                         uct_crypto_sock_stream_t *stream,
                                         const struct sockaddr_storage *peer)
{
    ucs_sockaddr_str((const struct sockaddr *)peer, stream->super.peer,
                     sizeof(stream->super.peer));
    if (ucs_event_set_add(link->event_set, stream->socket.fd, UCS_EVENT_SET_EVREAD,
                          stream) != UCS_OK) {
        uct_crypto_sock_stream_free(stream);
        return false;
    }
    return true;
}

static uct_crypto_stream_t *uct_crypto_sock_dial(uct_crypto_route_t *super, void *owner,
                                                 const char **cause_p)
{
    uct_crypto_sock_route_t *route   = ucs_derived_of(super, uct_crypto_sock_route_t);
    uct_crypto_sock_t *link          = uct_crypto_sock(super->link);
    uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream_new(link);

    if ((stream == NULL) ||
        !uct_crypto_socket_connect(link, &route->address, &stream->socket)) {
        *cause_p = uct_crypto_socket_explain(errno);
        free(stream);
        return NULL;
    }

    if (!uct_crypto_sock_stream_watch(link, stream, &route->address)) {
        *cause_p = "cannot watch the socket";
        return NULL;
    }

    stream->super.owner = owner;
    return &stream->super;
}

static void uct_crypto_sock_close(uct_crypto_stream_t *super, bool linger)
{
    uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream(super);
    uct_crypto_sock_t *link          = uct_crypto_sock(super->link);

    if (link->recent == stream) {
        link->recent = NULL;
    }

    linger = linger && !stream->ended;
    if (!stream->ended) {
        stream->ended = true;
        ucs_event_set_del(link->event_set, stream->socket.fd);
    }

    if (linger) {
        ucs_list_add_tail(&link->lingering, &stream->lingering);
    } else {
        uct_crypto_sock_stream_free(stream);
    }
}

static void uct_crypto_sock_accept(uct_crypto_sock_t *link)
{
    uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream_new(link);
    struct sockaddr_storage peer;

    if ((stream == NULL) || !uct_crypto_socket_accept(link, &peer, &stream->socket)) {
        if (((errno == EMFILE) || (errno == ENFILE)) &&
            !link->super.events->starved(link->super.user,
                                         uct_crypto_socket_explain(errno))) {
            uct_crypto_socket_turn_away(link);
        }
        free(stream);
        return;
    }

    if (uct_crypto_sock_stream_watch(link, stream, &peer) &&
        !link->super.events->accepted(link->super.user, &stream->super, NULL)) {
        uct_crypto_sock_close(&stream->super, false);
    }
}

static void uct_crypto_sock_event(void *data, ucs_event_set_types_t events, void *arg)
{
    uct_crypto_sock_stream_t *stream = data;
    uct_crypto_sock_t *link          = arg;

    if (data == link) {
        return; /* the user's wake-up */
    }

    if (stream == NULL) {
        /* Linux's accept() fails for want of a descriptor even with nobody
         * waiting, so take only the one that the event promises. */
        uct_crypto_sock_accept(link);
        return;
    }

    if (events & UCS_EVENT_SET_EVWRITE) {
        uct_crypto_sock_write(stream);
    }

    if ((events != UCS_EVENT_SET_EVWRITE) && uct_crypto_sock_recv(stream) &&
        stream->super.authenticated) {
        link->recent = stream;
    }
}

static void uct_crypto_sock_progress(uct_crypto_link_t *super)
{
    uct_crypto_sock_t *link = uct_crypto_sock(super);
    unsigned max_events     = ucs_sys_event_set_max_wait_events;
    ucs_time_t now          = ucs_get_time();
    bool is_active          = (now - link->last_traffic) <
                     ucs_time_from_usec(UCT_CRYPTO_SOCK_ACTIVE_USEC);

    ++link->round;
    uct_crypto_sock_write_held(link);
    if (is_active && (link->recent != NULL) &&
        (link->round % UCT_CRYPTO_SOCK_POLL_ROUNDS)) {
        uct_crypto_sock_recv(link->recent);
    } else if (is_active || ((now - link->last_poll) >=
                             ucs_time_from_usec(UCT_CRYPTO_SOCK_POLL_GAP_USEC))) {
        ucs_event_set_wait(link->event_set, &max_events, 0, uct_crypto_sock_event,
                           link);
        link->last_poll = ucs_get_time();
    }
}

static ucs_status_t uct_crypto_sock_arm(uct_crypto_link_t *super, unsigned events)
{
    uct_crypto_sock_t *link = uct_crypto_sock(super);

    link->recent    = NULL; /* the wake-up may be for any stream */
    link->last_poll = 0;
    uct_crypto_sock_write_held(link);

    /* Progress may have left something unread, which an edge trigger would miss. */
    return (poll(&(struct pollfd){super->event_fd, POLLIN}, 1, 0) > 0) ? UCS_ERR_BUSY
                                                                       : UCS_OK;
}

static bool uct_crypto_sock_ready(uct_crypto_stream_t *super)
{
    const uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream(super);

    return !stream->full && !stream->broken;
}

static uct_crypto_buf_t *uct_crypto_sock_alloc(uct_crypto_stream_t *stream,
                                               size_t length)
{
    return uct_crypto_buf_get(stream->link->buffers, length);
}

/* The timer sees to it. */
static bool uct_crypto_sock_sent(uct_crypto_stream_t *stream)
{
    return true;
}

static ucs_status_t uct_crypto_sock_flush(uct_crypto_stream_t *super)
{
    uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream(super);

    if (!stream->full && !ucs_list_is_empty(&stream->waiting)) {
        uct_crypto_sock_write(stream);
    }
    return uct_crypto_sock_ready(super) ? UCS_OK : UCS_INPROGRESS;
}

static void uct_crypto_sock_agree(uct_crypto_stream_t *stream, size_t piece)
{
}

/* TCP's keepalive probes the peer. */
static void uct_crypto_sock_check(uct_crypto_stream_t *stream)
{
}

static void uct_crypto_sock_route_destroy(uct_crypto_route_t *route)
{
    free(route);
}

/* Input that is unread at close(), or comes later, makes the kernel drop what it
 * has not yet delivered. So discard input until the peer's kernel has it all. */
static bool uct_crypto_sock_is_delivered(uct_crypto_sock_stream_t *stream)
{
    ssize_t count = recv(stream->socket.fd, NULL, INT_MAX, MSG_TRUNC);
    int unacknowledged;

    if ((count == 0) || ((count < 0) && (errno != EAGAIN))) {
        return true; /* the peer has left */
    }

    uct_crypto_sock_write(stream);
    if (!ucs_queue_is_empty(&stream->backlog)) {
        return false;
    }

    shutdown(stream->socket.fd, SHUT_WR);
    return (ioctl(stream->socket.fd, SIOCOUTQ, &unacknowledged) != 0) ||
           (unacknowledged <= 1 /* the FIN */);
}

static void uct_crypto_sock_linger(uct_crypto_sock_t *link)
{
    ucs_time_t deadline = ucs_get_time() +
                          ucs_time_from_sec(UCT_CRYPTO_SOCK_LINGER_SEC);
    uct_crypto_sock_stream_t *stream, *next;

    for (bool waiting = true; waiting;) {
        waiting = false;
        ucs_list_for_each(stream, &link->lingering, lingering) {
            waiting |= !uct_crypto_sock_is_delivered(stream) &&
                       (ucs_get_time() < deadline);
        }
        if (waiting) {
            usleep(100);
        }
    }

    ucs_list_for_each_safe(stream, next, &link->lingering, lingering) {
        uct_crypto_sock_stream_free(stream);
    }
}

static void uct_crypto_sock_destroy(uct_crypto_link_t *super)
{
    uct_crypto_sock_t *link = uct_crypto_sock(super);

    uct_crypto_socket_close(&link->listener);
    uct_crypto_sock_linger(link);
    uct_crypto_sock_timers_cleanup(link);
    ucs_event_set_cleanup(link->event_set);
    freeifaddrs(link->host_addresses);
    uct_config_release(link->config);
    free(link);
}

static const uct_crypto_link_ops_t uct_crypto_sock_ops = {
        .destroy            = uct_crypto_sock_destroy,
        .progress           = uct_crypto_sock_progress,
        .arm                = uct_crypto_sock_arm,
        .get_device_address = uct_crypto_sock_get_device_address,
        .get_address        = uct_crypto_sock_get_address,
        .is_reachable       = uct_crypto_sock_is_reachable,
        .route_create       = uct_crypto_sock_route_create,
        .route_destroy      = uct_crypto_sock_route_destroy,
        .dial               = uct_crypto_sock_dial,
        .ready              = uct_crypto_sock_ready,
        .alloc              = uct_crypto_sock_alloc,
        .send               = uct_crypto_sock_send,
        .sent               = uct_crypto_sock_sent,
        .flush              = uct_crypto_sock_flush,
        .agree              = uct_crypto_sock_agree,
        .check              = uct_crypto_sock_check,
        .close              = uct_crypto_sock_close,
};

static ucs_status_t uct_crypto_sock_describe(uct_crypto_sock_t *link,
                                             const char *device)
{
    uct_iface_attr_t *attr = &link->super.attr;
    int is_default         = 1;
    ucs_status_t status;

    if (link->config->prefer_default) {
        uct_tcp_netif_is_default(device, &is_default);
    }

    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK |
                      UCT_CRYPTO_IFACE_FLAG_INTER_NODE;
    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV |
                            UCT_IFACE_FLAG_EVENT_FD;
    attr->cap.am.max_bcopy = UCT_CRYPTO_MAX_FRAME;
    attr->overhead         = UCT_CRYPTO_SOCK_OVERHEAD;
    attr->priority         = !is_default;
    attr->max_num_eps      = link->config->super.max_num_eps;
    attr->dev_num_paths    = 1;
    status = uct_tcp_netif_caps(device, &attr->latency.c, &attr->bandwidth.shared);

    /* Such a device usually leads to the host's own management board. Made to look
     * slow, it is no second rail, and yet serves where there is no other. */
    if (uct_crypto_sock_is_link_local(link)) {
        attr->latency.c *= 100;
        attr->bandwidth.shared /= 100;
    }
    return status;
}

static ucs_status_t uct_crypto_sock_start(uct_crypto_sock_t *link, const char *device,
                                          int wake_fd)
{
    ucs_status_t status;

    status = ucs_event_set_create(&link->event_set);
    if (status != UCS_OK) {
        return status;
    }

    if (!uct_crypto_socket_listen(link)) {
        ucs_error("crypto: cannot listen on %s: %s", device,
                  uct_crypto_socket_explain(errno));
        status = UCS_ERR_IO_ERROR;
        goto err_cleanup_event_set;
    }

    ucs_event_set_fd_get(link->event_set, &link->super.event_fd);
    status = ucs_event_set_add(link->event_set, link->listener.fd, UCS_EVENT_SET_EVREAD,
                               NULL);
    if (status == UCS_OK) {
        status = ucs_event_set_add(link->event_set, wake_fd, UCS_EVENT_SET_EVREAD,
                                   link);
    }
    if (status == UCS_OK) {
        status = uct_crypto_sock_timers_init(link);
    }
    if (status == UCS_OK) {
        return UCS_OK;
    }

    uct_crypto_socket_close(&link->listener);
err_cleanup_event_set:
    ucs_event_set_cleanup(link->event_set);
    return status;
}

ucs_status_t uct_crypto_sock_open(const uct_crypto_link_params_t *params,
                                  uct_crypto_link_t **link_p)
{
    const char *device      = params->iface_params->mode.device.dev_name;
    uct_crypto_sock_t *link = malloc(sizeof(*link));
    ucs_status_t status;

    if (link == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *link = (uct_crypto_sock_t){.super = {.ops            = &uct_crypto_sock_ops,
                                          .events         = params->events,
                                          .user           = params->user,
                                          .buffers        = params->buffers,
                                          .says_goodbye   = true,
                                          .fragment       = 8 * UCT_CRYPTO_SOCK_PACKET,
                                          .small_fragment = UCT_CRYPTO_SOCK_PACKET},
                                .lock  = PTHREAD_MUTEX_INITIALIZER};
    ucs_list_head_init(&link->waiting);
    ucs_list_head_init(&link->watched);
    ucs_list_head_init(&link->lingering);

    status = uct_md_iface_config_read(params->md, params->tl->name, NULL, NULL,
                                      (uct_iface_config_t **)&link->config);
    if (status != UCS_OK) {
        goto err_free;
    }

    status = uct_crypto_sock_find_address(link, params->md, device);
    if (status != UCS_OK) {
        goto err_release_config;
    }

    status = uct_crypto_sock_describe(link, device);
    if (status == UCS_OK) {
        status = uct_crypto_sock_start(link, device, params->wake_fd);
    }
    if (status == UCS_OK) {
        *link_p = &link->super;
        return UCS_OK;
    }

    freeifaddrs(link->host_addresses);
err_release_config:
    uct_config_release(link->config);
err_free:
    free(link);
    return status;
}
