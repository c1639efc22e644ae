/* The sock link: frames over kernel TCP. Shared by the sock_*.c files. */

#ifndef UCT_CRYPTO_SOCK_H_
#define UCT_CRYPTO_SOCK_H_

#include "link.h"
#include "pulse.h"

#include <ifaddrs.h>
#include <pthread.h>
#include <uct/tcp/tcp.h>

typedef struct uct_crypto_sock_stream uct_crypto_sock_stream_t;

/* A descriptor that a forked child must close. */
typedef struct {
    ucs_list_link_t list;
    int fd;
} uct_crypto_socket_t;

typedef struct {
    uct_crypto_link_t super;
    ucs_sys_event_set_t *event_set;
    uct_crypto_socket_t listener;
    struct sockaddr_storage address;
    struct ifaddrs *host_addresses;
    uct_tcp_iface_config_t *config;   /* the user's UCX_TCP_* settings */
    uct_crypto_sock_stream_t *recent; /* the last to receive, if still open */
    unsigned round;                   /* calls to progress */
    ucs_time_t last_traffic;
    ucs_time_t last_poll;
    ucs_list_link_t lingering;

    /* The lock covers the rest, and each stream's backlog and error, against the
     * timers' thread. Only the iface's thread adds or removes frames. */
    pthread_mutex_t lock;
    ucs_list_link_t waiting; /* streams with a backlog */
    ucs_list_link_t watched; /* streams with data that may not have arrived */
    int watch_fd;
    int timer_fd;
    ucs_time_t timer_start;
    unsigned timer_usec;  /* 0 while the timer is not running */
    ucs_time_t last_hold; /* when frames last began to be held */
    bool holds_often;
} uct_crypto_sock_t;

struct uct_crypto_sock_stream {
    uct_crypto_stream_t super;
    uct_crypto_socket_t socket;
    bool ended;
    bool full;   /* the kernel takes no more, so we wait for EVWRITE */
    bool broken; /* sending failed; receiving will report it */
    int error;   /* errno of that failure */

    ucs_queue_head_t backlog;
    size_t backlog_length;
    ucs_list_link_t waiting;
    ucs_list_link_t watched;
    uct_crypto_pulse_t pulse;
    ucs_list_link_t lingering;

    struct {
        unsigned round;
        unsigned count;
        bool follows_long;
        size_t bytes;
        ucs_time_t last;
    } burst;
};

typedef struct {
    uct_crypto_route_t super;
    struct sockaddr_storage address;
} uct_crypto_sock_route_t;

static inline uct_crypto_sock_t *uct_crypto_sock(uct_crypto_link_t *link)
{
    return ucs_derived_of(link, uct_crypto_sock_t);
}

static inline uct_crypto_sock_stream_t *
uct_crypto_sock_stream(uct_crypto_stream_t *stream)
{
    return ucs_derived_of(stream, uct_crypto_sock_stream_t);
}

static inline socklen_t
uct_crypto_sockaddr_length(const struct sockaddr_storage *address)
{
    return (address->ss_family == AF_INET) ? sizeof(struct sockaddr_in)
                                           : sizeof(struct sockaddr_in6);
}

/* With the lock held. The reader reports the error, after what has already arrived:
 * that may include the peer's orderly close. */
static inline void uct_crypto_sock_break(uct_crypto_sock_stream_t *stream, int error)
{
    stream->error = error;
    shutdown(stream->socket.fd, SHUT_RDWR);
}

/* sock_socket.c. Failures return false and set errno. */
bool uct_crypto_socket_listen(uct_crypto_sock_t *link);
bool uct_crypto_socket_connect(uct_crypto_sock_t *link,
                               const struct sockaddr_storage *peer,
                               uct_crypto_socket_t *sock);
bool uct_crypto_socket_accept(uct_crypto_sock_t *link, struct sockaddr_storage *peer,
                              uct_crypto_socket_t *sock);
void uct_crypto_socket_turn_away(uct_crypto_sock_t *link);
void uct_crypto_socket_close(uct_crypto_socket_t *sock);
const char *uct_crypto_socket_explain(int error);

/* sock_address.c */
ucs_status_t uct_crypto_sock_find_address(uct_crypto_sock_t *link, uct_md_h md,
                                          const char *device);
bool uct_crypto_sock_is_link_local(const uct_crypto_sock_t *link);
ucs_status_t uct_crypto_sock_get_device_address(uct_crypto_link_t *link, void *address);
ucs_status_t uct_crypto_sock_get_address(uct_crypto_link_t *link, void *address);
bool uct_crypto_sock_is_reachable(uct_crypto_link_t *link, const void *device,
                                  const void *address);
ucs_status_t uct_crypto_sock_route_create(uct_crypto_link_t *link, const void *device,
                                          const void *address, unsigned path_index,
                                          uint64_t id, uct_crypto_route_t **route_p);

/* sock_timers.c. Hold the lock to watch a stream. */
ucs_status_t uct_crypto_sock_timers_init(uct_crypto_sock_t *link);
void uct_crypto_sock_timers_cleanup(uct_crypto_sock_t *link);
void uct_crypto_sock_watch(uct_crypto_sock_t *link, uct_crypto_sock_stream_t *stream);

/* sock_send.c */
void uct_crypto_sock_timer_fire(int fd, ucs_event_set_types_t events, void *arg);
void uct_crypto_sock_send(uct_crypto_stream_t *stream, uct_crypto_buf_t *buf);
void uct_crypto_sock_write(uct_crypto_sock_stream_t *stream);
void uct_crypto_sock_write_held(uct_crypto_sock_t *link);
void uct_crypto_sock_drop_backlog(uct_crypto_sock_stream_t *stream);

/* sock_recv.c. Returns whether anything was read. */
bool uct_crypto_sock_recv(uct_crypto_sock_stream_t *stream);

#endif
