/*
 * The sock link's two timers, which run on UCX's async thread: one sends held frames,
 * and the other watches the streams that have sent something.
 */

#include "sock.h"

#include <sys/timerfd.h>
#include <ucs/async/async_fwd.h>

/* Also clears the timer's event. */
static void uct_crypto_sock_watch_later(uct_crypto_sock_t *link, bool again)
{
    timerfd_settime(link->watch_fd, 0, &(struct itimerspec){.it_value.tv_sec = again},
                    NULL);
}

void uct_crypto_sock_watch(uct_crypto_sock_t *link, uct_crypto_sock_stream_t *stream)
{
    if (ucs_list_is_empty(&link->watched)) {
        uct_crypto_sock_watch_later(link, true);
    }
    ucs_list_add_tail(&link->watched, &stream->watched);
}

static void uct_crypto_sock_watch_fire(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_crypto_sock_t *link = arg;
    uct_crypto_sock_stream_t *stream, *next;

    pthread_mutex_lock(&link->lock);
    ucs_list_for_each_safe(stream, next, &link->watched, watched) {
        uct_crypto_pulse_state_t state = uct_crypto_pulse_take(&stream->pulse,
                                                               stream->socket.fd);

        if ((state == UCT_CRYPTO_PULSE_LOST) && (stream->error == 0)) {
            uct_crypto_sock_break(stream, ETIMEDOUT);
        } else if ((state == UCT_CRYPTO_PULSE_SETTLED) &&
                   (stream->backlog_length == 0)) {
            uct_crypto_list_leave(&stream->watched);
        }
    }
    uct_crypto_sock_watch_later(link, !ucs_list_is_empty(&link->watched));
    pthread_mutex_unlock(&link->lock);
}

static ucs_status_t uct_crypto_sock_timer_open(uct_crypto_sock_t *link,
                                               ucs_async_event_cb_t fire, int *fd_p)
{
    ucs_status_t status;

    *fd_p = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (*fd_p < 0) {
        ucs_error("crypto: cannot create a timer: %s",
                  uct_crypto_socket_explain(errno));
        return UCS_ERR_IO_ERROR;
    }

    /* With no async context, the handler does not wait for the worker's lock. */
    status = ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, *fd_p,
                                         UCS_EVENT_SET_EVREAD, fire, link, NULL);
    if (status != UCS_OK) {
        close(*fd_p);
    }
    return status;
}

static void uct_crypto_sock_timer_close(int fd)
{
    ucs_async_remove_handler(fd, 1);
    close(fd);
}

ucs_status_t uct_crypto_sock_timers_init(uct_crypto_sock_t *link)
{
    ucs_status_t status = uct_crypto_sock_timer_open(link, uct_crypto_sock_timer_fire,
                                                     &link->timer_fd);

    if (status != UCS_OK) {
        return status;
    }

    status = uct_crypto_sock_timer_open(link, uct_crypto_sock_watch_fire,
                                        &link->watch_fd);
    if (status != UCS_OK) {
        uct_crypto_sock_timer_close(link->timer_fd);
    }
    return status;
}

void uct_crypto_sock_timers_cleanup(uct_crypto_sock_t *link)
{
    uct_crypto_sock_timer_close(link->watch_fd);
    uct_crypto_sock_timer_close(link->timer_fd);
}
