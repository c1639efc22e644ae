/* Sockets: their creation, their options and their fate at fork(). */

#include "sock.h"

#include <netinet/tcp.h>
#include <sys/eventfd.h>

#define UCT_CRYPTO_SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* With UCX's default idle time and interval, a silent host is reported after 70
 * seconds, and a shorter partition loses nothing. */
#define UCT_CRYPTO_SOCKET_KEEPCNT 30

static pthread_mutex_t uct_crypto_sockets_mutex = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(uct_crypto_sockets);

/* Given up to turn a caller away when there is no other. */
static int uct_crypto_spare_fd = -1;

static void uct_crypto_sockets_lock(void)
{
    pthread_mutex_lock(&uct_crypto_sockets_mutex);
}

static void uct_crypto_sockets_unlock(void)
{
    pthread_mutex_unlock(&uct_crypto_sockets_mutex);
}

/* A child that kept its copies would hide its parent's death from the peers. */
static void uct_crypto_sockets_disown(void)
{
    uct_crypto_socket_t *sock;

    ucs_list_for_each(sock, &uct_crypto_sockets, list) {
        close(sock->fd);
    }
    ucs_list_head_init(&uct_crypto_sockets);
    uct_crypto_sockets_unlock();
}

UCS_STATIC_INIT
{
    pthread_atfork(uct_crypto_sockets_lock, uct_crypto_sockets_unlock,
                   uct_crypto_sockets_disown);
}

static bool uct_crypto_socket_adopt(uct_crypto_socket_t *sock, int fd)
{
    if (fd < 0) {
        return false;
    }

    sock->fd = fd;
    uct_crypto_sockets_lock();
    ucs_list_add_tail(&uct_crypto_sockets, &sock->list);
    uct_crypto_sockets_unlock();
    return true;
}

void uct_crypto_socket_close(uct_crypto_socket_t *sock)
{
    int error = errno;

    uct_crypto_sockets_lock();
    ucs_list_del(&sock->list);
    close(sock->fd);
    uct_crypto_sockets_unlock();
    errno = error;
}

static bool uct_crypto_socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

static bool uct_crypto_socket_set_seconds(int fd, int option, ucs_time_t time,
                                          int automatic)
{
    return uct_crypto_socket_set(
            fd, IPPROTO_TCP, option,
            (time == UCS_TIME_AUTO) ? automatic
                                    : ucs_max(1, (int)(ucs_time_to_sec(time) + 0.5)));
}

static bool uct_crypto_socket_keep_alive(const uct_tcp_iface_config_t *config, int fd)
{
    if ((config->keepalive.idle == UCS_TIME_INFINITY) ||
        (config->keepalive.intvl == UCS_TIME_INFINITY) ||
        (config->keepalive.cnt == UCS_ULUNITS_INF)) {
        return true;
    }

    return uct_crypto_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           uct_crypto_socket_set_seconds(fd, TCP_KEEPIDLE, config->keepalive.idle,
                                         UCT_TCP_EP_DEFAULT_KEEPALIVE_IDLE) &&
           uct_crypto_socket_set_seconds(fd, TCP_KEEPINTVL, config->keepalive.intvl,
                                         UCT_TCP_EP_DEFAULT_KEEPALIVE_INTVL) &&
           uct_crypto_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT,
                                 (config->keepalive.cnt == UCS_ULUNITS_AUTO)
                                         ? UCT_CRYPTO_SOCKET_KEEPCNT
                                         : (int)config->keepalive.cnt);
}

/* Accepted sockets inherit these options from the listener. */
static bool uct_crypto_socket_create(uct_crypto_sock_t *link, uct_crypto_socket_t *sock)
{
    const uct_tcp_iface_config_t *config = link->config;
    int fd = socket(link->address.ss_family, SOCK_STREAM | UCT_CRYPTO_SOCKET_FLAGS, 0);

    if (!uct_crypto_socket_adopt(sock, fd)) {
        return false;
    }

    if (!uct_crypto_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, config->sockopt_nodelay) ||
        !uct_crypto_socket_keep_alive(config, fd) ||
        (ucs_socket_set_buffer_size(fd, config->sockopt.sndbuf,
                                    config->sockopt.rcvbuf) != UCS_OK) ||
        (ucs_tcp_base_set_syn_cnt(fd, (int)config->syn_cnt) != UCS_OK)) {
        uct_crypto_socket_close(sock);
        return false;
    }
    return true;
}

static bool uct_crypto_socket_listen_on(uct_crypto_sock_t *link, uint16_t port)
{
    struct sockaddr *address = (struct sockaddr *)&link->address;
    socklen_t length         = uct_crypto_sockaddr_length(&link->address);

    if (!uct_crypto_socket_create(link, &link->listener)) {
        return false;
    }

    /* SO_REUSEADDR lets a job use the ports that the last one left in TIME_WAIT. */
    ucs_sockaddr_set_port(address, port);
    if (!uct_crypto_socket_set(link->listener.fd, SOL_SOCKET, SO_REUSEADDR,
                               port != 0) ||
        (bind(link->listener.fd, address, length) != 0) ||
        (listen(link->listener.fd, ucs_socket_max_conn()) != 0) ||
        (getsockname(link->listener.fd, address, &length) != 0)) {
        uct_crypto_socket_close(&link->listener);
        return false;
    }
    return true;
}

bool uct_crypto_socket_listen(uct_crypto_sock_t *link)
{
    const ucs_range_spec_t *range = &link->config->port_range;
    unsigned count                = range->last - range->first + 1;

    uct_crypto_sockets_lock();
    if (uct_crypto_spare_fd < 0) {
        uct_crypto_spare_fd = eventfd(0, EFD_CLOEXEC);
    }
    uct_crypto_sockets_unlock();

    /* Ranks start at different ports, so that few of them collide. */
    errno = EADDRINUSE;
    for (unsigned i = 0; (i < count) && (errno == EADDRINUSE); ++i) {
        if (uct_crypto_socket_listen_on(link,
                                        range->first + ((getpid() + i) % count))) {
            return true;
        }
    }
    return false;
}

bool uct_crypto_socket_connect(uct_crypto_sock_t *link,
                               const struct sockaddr_storage *peer,
                               uct_crypto_socket_t *sock)
{
    if (!uct_crypto_socket_create(link, sock)) {
        return false;
    }

    if ((connect(sock->fd, (const struct sockaddr *)peer,
                 uct_crypto_sockaddr_length(peer)) != 0) &&
        (errno != EINPROGRESS)) {
        uct_crypto_socket_close(sock);
        return false;
    }
    return true;
}

bool uct_crypto_socket_accept(uct_crypto_sock_t *link, struct sockaddr_storage *peer,
                              uct_crypto_socket_t *sock)
{
    socklen_t length = sizeof(*peer);

    return uct_crypto_socket_adopt(sock,
                                   accept4(link->listener.fd, (struct sockaddr *)peer,
                                           &length, UCT_CRYPTO_SOCKET_FLAGS));
}

/* A caller left in the listener's queue would wait for ever, and keep us awake. */
void uct_crypto_socket_turn_away(uct_crypto_sock_t *link)
{
    int fd;

    uct_crypto_sockets_lock();
    ucs_close_fd(&uct_crypto_spare_fd);
    fd = accept4(link->listener.fd, NULL, NULL, UCT_CRYPTO_SOCKET_FLAGS);
    ucs_close_fd(&fd);
    uct_crypto_spare_fd = eventfd(0, EFD_CLOEXEC);
    uct_crypto_sockets_unlock();
}

const char *uct_crypto_socket_explain(int error)
{
    switch (error) {
    case 0:
    case EPIPE:
    case ECONNRESET:
        return "the connection was reset or cut short. If the peer did not "
               "crash, check the network and the firewalls between the hosts";
    case ECONNREFUSED:
        return "the connection was refused. If the peer has not exited, set "
               "UCX_TCP_PORT_RANGE to ports that the firewalls leave open";
    case ETIMEDOUT:
    case EHOSTUNREACH:
    case ENETUNREACH:
        return "the peer's host does not answer. If it is up, set "
               "UCX_NET_DEVICES and UCX_TCP_PORT_RANGE to a network and ports "
               "that the hosts share";
    case EMFILE:
    case ENFILE:
        return "out of file descriptors. Each peer needs one: raise the limit "
               "with 'ulimit -n'";
    case EADDRINUSE:
        return "no port is free. Widen UCX_TCP_PORT_RANGE: each worker needs "
               "one port per device";
    default:
        return strerror(error);
    }
}
