/*
 * Sending on the sock link.
 *
 * A system call costs a hundred times what sealing a small message does, so the
 * frames of a burst are held and share one. They leave at the next progress or
 * flush. The application may call neither for a long time, so a timer on UCX's
 * async thread also sends them, and whatever a full socket has left behind.
 */

#include "sock.h"

#include <sys/timerfd.h>

/* A burst: sends with no progress between them, and less than this gap. */
#define UCT_CRYPTO_SOCK_BURST_GAP_USEC 30
/* Two frames of a burst leave at once, or one if the burst before had this many. */
#define UCT_CRYPTO_SOCK_BURST_LONG 8
/* The receiver is idle while frames are held, so only a long burst holds many. */
#define UCT_CRYPTO_SOCK_HOLD_MIN (48 * UCS_KBYTE)
#define UCT_CRYPTO_SOCK_HOLD_MAX (480 * UCS_KBYTE)

#define UCT_CRYPTO_SOCK_HOLD_USEC      200
#define UCT_CRYPTO_SOCK_RETRY_USEC     2000
#define UCT_CRYPTO_SOCK_RETRY_MAX_USEC 128000

/* Frames up to this length are copied into a shared buffer. */
#define UCT_CRYPTO_SOCK_COPY_MAX 1024
#define UCT_CRYPTO_SOCK_MAX_IOV  64

/* One system call. Frees nothing, so the timer's thread may use it too. Returns
 * whether the kernel took all that was offered. */
static bool uct_crypto_sock_offer(uct_crypto_sock_stream_t *stream)
{
    struct iovec iov[UCT_CRYPTO_SOCK_MAX_IOV];
    struct msghdr msg = {.msg_iov = iov};
    size_t offered    = 0;
    uct_crypto_buf_t *buf;
    ssize_t taken;
    size_t left;

    ucs_queue_for_each(buf, &stream->backlog, queue) {
        if (msg.msg_iovlen == UCT_CRYPTO_SOCK_MAX_IOV) {
            break;
        }
        if (buf->start < buf->end) {
            iov[msg.msg_iovlen++] = (struct iovec){buf->data + buf->start,
                                                   uct_crypto_buf_length(buf)};
            offered += uct_crypto_buf_length(buf);
        }
    }

    taken = (msg.msg_iovlen == 1)
                    ? send(stream->socket.fd, iov->iov_base, iov->iov_len, MSG_NOSIGNAL)
                    : sendmsg(stream->socket.fd, &msg, MSG_NOSIGNAL);
    if (taken < 0) {
        if ((errno != EAGAIN) && (errno != EINTR)) {
            uct_crypto_sock_break(stream, errno);
        }
        return false;
    }

    stream->backlog_length -= taken;
    left = taken;
    ucs_queue_for_each(buf, &stream->backlog, queue) {
        size_t part = ucs_min(left, uct_crypto_buf_length(buf));

        buf->start += part;
        left -= part;
    }
    return (size_t)taken == offered;
}

static bool uct_crypto_sock_is_stuck(const uct_crypto_sock_stream_t *stream)
{
    return (stream->backlog_length > 0) && (stream->error == 0);
}

static void uct_crypto_sock_drain(uct_crypto_sock_stream_t *stream)
{
    while (uct_crypto_sock_is_stuck(stream) && uct_crypto_sock_offer(stream)) {
    }
}

static void uct_crypto_sock_timer_set(uct_crypto_sock_t *link, unsigned usec)
{
    const struct itimerspec spec = {.it_value.tv_nsec = usec * 1000L};

    link->timer_usec  = usec;
    link->timer_start = ucs_get_time();
    timerfd_settime(link->timer_fd, 0, &spec, NULL);
}

static void uct_crypto_sock_timer_need(uct_crypto_sock_t *link, unsigned usec)
{
    if ((link->timer_usec == 0) || (link->timer_usec > usec)) {
        uct_crypto_sock_timer_set(link, usec);
    }
}

/* A timer that fires takes the CPU from the sender, which costs five times what
 * setting it does. While holds come often, it is pushed back before it can fire. */
static void uct_crypto_sock_timer_hold(uct_crypto_sock_t *link, bool is_first)
{
    const ucs_time_t period = ucs_time_from_usec(UCT_CRYPTO_SOCK_HOLD_USEC);

    if (is_first) {
        ucs_time_t now = ucs_get_time();

        link->holds_often = (now - link->last_hold) < period;
        link->last_hold   = now;
        if ((now - link->timer_start) > (period / 3)) {
            link->timer_usec = 0;
        }
    }
    uct_crypto_sock_timer_need(link, UCT_CRYPTO_SOCK_HOLD_USEC);
}

/* Otherwise it is stopped before the last held frames are written. */
static void uct_crypto_sock_timer_release(uct_crypto_sock_t *link,
                                          const uct_crypto_sock_stream_t *stream)
{
    if ((link->timer_usec == UCT_CRYPTO_SOCK_HOLD_USEC) && !link->holds_often &&
        (link->waiting.next == &stream->waiting) &&
        (link->waiting.prev == &stream->waiting)) {
        uct_crypto_sock_timer_set(link, 0);
    }
}

/* Runs on UCX's async thread. */
void uct_crypto_sock_timer_fire(int fd, ucs_event_set_types_t events, void *arg)
{
    uct_crypto_sock_t *link = arg;
    uct_crypto_sock_stream_t *stream;
    unsigned retry_usec, next_usec = 0;

    pthread_mutex_lock(&link->lock);
    retry_usec = ucs_min(ucs_max(link->timer_usec * 2, UCT_CRYPTO_SOCK_RETRY_USEC),
                         UCT_CRYPTO_SOCK_RETRY_MAX_USEC);
    ucs_list_for_each(stream, &link->waiting, waiting) {
        uct_crypto_sock_drain(stream);
        if (uct_crypto_sock_is_stuck(stream)) {
            next_usec = retry_usec;
        }
    }
    uct_crypto_sock_timer_set(link, next_usec); /* also clears the event */
    pthread_mutex_unlock(&link->lock);
}

static void uct_crypto_sock_set_full(uct_crypto_sock_stream_t *stream, bool full)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);

    if ((stream->full == full) || stream->ended) {
        return;
    }

    stream->full = full;
    ucs_event_set_mod(link->event_set, stream->socket.fd,
                      UCS_EVENT_SET_EVREAD | (full ? UCS_EVENT_SET_EVWRITE : 0),
                      stream);
    if (!full) {
        link->super.events->writable(stream->super.owner);
    }
}

static void uct_crypto_sock_write_locked(uct_crypto_sock_stream_t *stream)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);
    uct_crypto_buf_t *buf;

    uct_crypto_sock_timer_release(link, stream);
    uct_crypto_sock_drain(stream);
    stream->broken = (stream->error != 0);
    while (((buf = uct_crypto_buf_head(&stream->backlog)) != NULL) &&
           ((buf->start == buf->end) || stream->broken)) {
        stream->backlog_length -= uct_crypto_buf_length(buf);
        uct_crypto_buf_drop_head(&stream->backlog);
    }

    if (buf == NULL) {
        uct_crypto_list_leave(&stream->waiting);
    } else {
        uct_crypto_sock_timer_need(link, UCT_CRYPTO_SOCK_RETRY_USEC);
    }
    uct_crypto_sock_set_full(stream, buf != NULL);
}

void uct_crypto_sock_write(uct_crypto_sock_stream_t *stream)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);

    pthread_mutex_lock(&link->lock);
    uct_crypto_sock_write_locked(stream);
    pthread_mutex_unlock(&link->lock);
}

void uct_crypto_sock_write_held(uct_crypto_sock_t *link)
{
    uct_crypto_sock_stream_t *stream, *next;

    ucs_list_for_each_safe(stream, next, &link->waiting, waiting) {
        if (!stream->full) {
            uct_crypto_sock_write(stream);
        }
    }
}

void uct_crypto_sock_drop_backlog(uct_crypto_sock_stream_t *stream)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);

    pthread_mutex_lock(&link->lock);
    uct_crypto_list_leave(&stream->waiting);
    uct_crypto_list_leave(&stream->watched);
    pthread_mutex_unlock(&link->lock);
    uct_crypto_buf_drop_all(&stream->backlog);
}

/* Counts a frame into its burst. Returns how many bytes may now be held. */
static size_t uct_crypto_sock_hold_limit(uct_crypto_sock_t *link,
                                         uct_crypto_sock_stream_t *stream,
                                         size_t length)
{
    if ((stream->burst.round != link->round) ||
        ((ucs_get_time() - stream->burst.last) >
         ucs_time_from_usec(UCT_CRYPTO_SOCK_BURST_GAP_USEC))) {
        if (stream->burst.count > 1) {
            stream->burst.follows_long = stream->burst.count >=
                                         UCT_CRYPTO_SOCK_BURST_LONG;
        }
        stream->burst.round = link->round;
        stream->burst.count = 0;
        stream->burst.bytes = 0;
    }

    /* The pieces of one large message are no burst: the receiver waits for each. */
    stream->burst.bytes += length;
    stream->burst.count += (length < UCT_CRYPTO_SOCK_HOLD_MIN) ||
                           (stream->burst.bytes > UCT_CRYPTO_SOCK_HOLD_MAX);
    if (stream->burst.count <= (stream->burst.follows_long ? 1 : 2)) {
        return 0;
    }
    return ucs_min(ucs_max(stream->burst.bytes / 2, UCT_CRYPTO_SOCK_HOLD_MIN),
                   UCT_CRYPTO_SOCK_HOLD_MAX);
}

static void uct_crypto_sock_enqueue(uct_crypto_sock_t *link,
                                    uct_crypto_sock_stream_t *stream,
                                    uct_crypto_buf_t *buf)
{
    size_t length          = uct_crypto_buf_length(buf);
    uct_crypto_buf_t *tail = NULL;

    stream->backlog_length += length;
    if ((length <= UCT_CRYPTO_SOCK_COPY_MAX) && !ucs_queue_is_empty(&stream->backlog)) {
        tail = ucs_queue_tail_elem_non_empty(&stream->backlog, uct_crypto_buf_t, queue);
        if (length > tail->capacity - tail->end) {
            tail = uct_crypto_buf_get(link->super.buffers, 16 * UCS_KBYTE);
            if (tail != NULL) {
                ucs_queue_push(&stream->backlog, &tail->queue);
            }
        }
    }

    if (tail != NULL) {
        uct_crypto_buf_append(tail, buf->data + buf->start, length);
        uct_crypto_buf_put(buf);
    } else {
        ucs_queue_push(&stream->backlog, &buf->queue);
    }
    uct_crypto_list_join(&link->waiting, &stream->waiting);
}

void uct_crypto_sock_send(uct_crypto_stream_t *super, uct_crypto_buf_t *buf)
{
    uct_crypto_sock_stream_t *stream = uct_crypto_sock_stream(super);
    uct_crypto_sock_t *link          = uct_crypto_sock(super->link);
    size_t limit  = uct_crypto_sock_hold_limit(link, stream, buf->end);
    bool is_first = ucs_list_is_empty(&link->waiting);

    pthread_mutex_lock(&link->lock);
    uct_crypto_sock_enqueue(link, stream, buf);
    if (ucs_unlikely(ucs_list_is_empty(&stream->watched))) {
        uct_crypto_sock_watch(link, stream);
    }
    if (stream->full) {
        uct_crypto_sock_timer_need(link, UCT_CRYPTO_SOCK_RETRY_USEC);
    } else if (stream->backlog_length < limit) {
        uct_crypto_sock_timer_hold(link, is_first);
    } else {
        uct_crypto_sock_write_locked(stream);
    }
    pthread_mutex_unlock(&link->lock);
    stream->burst.last = link->last_traffic = ucs_get_time();
}
