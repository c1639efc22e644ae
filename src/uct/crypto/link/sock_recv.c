/* Receiving on the sock link: cutting a byte stream into frames. */

#include "sock.h"

/* So much is read at once while frames are small or of unknown length. A larger
 * frame is read only to its end and a little further, because what follows the
 * last whole frame has to be moved. */
#define UCT_CRYPTO_SOCK_READ_AHEAD (256 * UCS_KBYTE)
#define UCT_CRYPTO_SOCK_PEEK       256

static void uct_crypto_sock_end(uct_crypto_sock_stream_t *stream, ucs_status_t status,
                                const char *cause)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);

    stream->ended = true;
    ucs_event_set_del(link->event_set, stream->socket.fd);
    link->super.events->ended(stream->super.owner, status, cause);
}

static void uct_crypto_sock_lost(uct_crypto_sock_stream_t *stream, int error)
{
    uct_crypto_sock_t *link = uct_crypto_sock(stream->super.link);

    /* The kernel reports an error once, and may have told the sender. */
    pthread_mutex_lock(&link->lock);
    error = (stream->error != 0) ? stream->error : error;
    pthread_mutex_unlock(&link->lock);

    uct_crypto_sock_end(stream,
                        ((error == 0) || (error == EPIPE) || (error == ECONNRESET))
                                ? UCS_ERR_CONNECTION_RESET
                        : (error == EHOSTUNREACH) ? UCS_ERR_UNREACHABLE
                                                  : UCS_ERR_ENDPOINT_TIMEOUT,
                        uct_crypto_socket_explain(error));
}

/* 0 while the header is incomplete. */
static size_t uct_crypto_sock_next_length(const uct_crypto_buf_t *buf)
{
    return (uct_crypto_buf_length(buf) < UCT_CRYPTO_HEADER_LEN)
                   ? 0
                   : uct_crypto_frame_length(buf->data + buf->start);
}

static size_t uct_crypto_sock_capacity(const uct_crypto_sock_stream_t *stream)
{
    return uct_crypto_stream_max_frame(&stream->super) + UCT_CRYPTO_SOCK_PEEK;
}

/* Leaves the incomplete frame at the start of a buffer that can hold it. */
static void uct_crypto_sock_keep_partial(uct_crypto_sock_stream_t *stream,
                                         uct_crypto_buf_t *buf)
{
    size_t capacity = uct_crypto_sock_capacity(stream);
    size_t length   = uct_crypto_buf_length(buf);

    if (length == 0) {
        stream->super.partial = NULL;
    } else if ((buf->refcount == 1) && (buf->capacity >= capacity)) {
        if (buf->start > 0) {
            memmove(buf->data, buf->data + buf->start, length);
            buf->start = 0;
            buf->end   = length;
        }
        stream->super.partial = buf;
        return;
    } else {
        stream->super.partial = uct_crypto_buf_get(stream->super.link->buffers,
                                                   capacity);
        if (stream->super.partial == NULL) {
            uct_crypto_sock_end(stream, UCS_ERR_NO_MEMORY, "out of memory");
        } else {
            uct_crypto_buf_append(stream->super.partial, buf->data + buf->start,
                                  length);
        }
    }
    uct_crypto_buf_put(buf);
}

static void uct_crypto_sock_deliver(uct_crypto_sock_stream_t *stream,
                                    uct_crypto_buf_t *buf)
{
    size_t length;

    while ((length = uct_crypto_sock_next_length(buf)) != 0) {
        if (length > uct_crypto_stream_max_frame(&stream->super)) {
            uct_crypto_sock_end(stream, UCS_ERR_INVALID_PARAM,
                                "a frame is longer than the limit");
            buf->start = buf->end;
            return;
        }

        if (length > uct_crypto_buf_length(buf)) {
            return;
        }

        buf->start += length;
        stream->super.link->events->received(
                stream->super.owner, buf->data + buf->start - length, length, buf);
    }
}

bool uct_crypto_sock_recv(uct_crypto_sock_stream_t *stream)
{
    uct_crypto_buf_t *buf = stream->super.partial;
    size_t limit;
    ssize_t count;

    if (stream->ended) {
        return false;
    }

    if (buf == NULL) {
        buf = uct_crypto_buf_get(stream->super.link->buffers,
                                 uct_crypto_sock_capacity(stream));
        if (buf == NULL) {
            uct_crypto_sock_end(stream, UCS_ERR_NO_MEMORY, "out of memory");
            return false;
        }
    }

    limit = ucs_max(uct_crypto_sock_next_length(buf) + UCT_CRYPTO_SOCK_PEEK,
                    UCT_CRYPTO_SOCK_READ_AHEAD);
    count = recv(stream->socket.fd, buf->data + buf->end,
                 ucs_min(limit, buf->capacity) - buf->end, 0);
    if (count > 0) {
        buf->end += count;
        uct_crypto_sock_deliver(stream, buf);
        uct_crypto_sock(stream->super.link)->last_traffic = ucs_get_time();
    } else if ((count == 0) || ((errno != EAGAIN) && (errno != EINTR))) {
        uct_crypto_sock_lost(stream, (count == 0) ? 0 : errno);
    }

    uct_crypto_sock_keep_partial(stream, buf);
    return count > 0;
}
