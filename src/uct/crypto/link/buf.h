/* Reference-counted buffers for frames. Only the iface's thread counts. */

#ifndef UCT_CRYPTO_BUF_H_
#define UCT_CRYPTO_BUF_H_

#include <uct/crypto/channel/wire.h>
#include <uct/crypto/compat.h>

/* The largest buffer holds any frame, and some bytes of the next. */
#define UCT_CRYPTO_BUF_MAX     (UCT_CRYPTO_MAX_FRAME + 1024)
#define UCT_CRYPTO_BUF_CLASSES 4

typedef struct uct_crypto_buf {
    ucs_queue_elem_t queue;
    uint8_t *data;
    size_t start; /* the contents are data[start, end) */
    size_t end;
    size_t capacity;
    unsigned refcount;

    /* Set if, and only if, the memory is not ours alone: a device or a peer can
     * read it, so it must never hold plaintext. */
    void (*release)(struct uct_crypto_buf *buf);

    /* For the link that has queued the buffer. */
    uint64_t stream_id;
    uint8_t kind;
} uct_crypto_buf_t;

typedef struct {
    ucs_mpool_t pools[UCT_CRYPTO_BUF_CLASSES];
} uct_crypto_buffers_t;

ucs_status_t uct_crypto_buffers_init(uct_crypto_buffers_t *buffers);

void uct_crypto_buffers_cleanup(uct_crypto_buffers_t *buffers);

/* An empty buffer in private memory, or NULL. */
uct_crypto_buf_t *uct_crypto_buf_get(uct_crypto_buffers_t *buffers, size_t capacity);

/* The same, holding a copy of `data`. */
uct_crypto_buf_t *uct_crypto_buf_copy(uct_crypto_buffers_t *buffers, const void *data,
                                      size_t length);

static inline void uct_crypto_buf_put(uct_crypto_buf_t *buf)
{
    if (--buf->refcount > 0) {
        return;
    }

    if (buf->release != NULL) {
        buf->release(buf);
    } else {
        ucs_mpool_put(buf);
    }
}

static inline size_t uct_crypto_buf_length(const uct_crypto_buf_t *buf)
{
    return buf->end - buf->start;
}

static inline void uct_crypto_buf_append(uct_crypto_buf_t *buf, const void *data,
                                         size_t length)
{
    ucs_assert(length <= buf->capacity - buf->end);
    memcpy(buf->data + buf->end, data, length);
    buf->end += length;
}

static inline uct_crypto_buf_t *uct_crypto_buf_head(ucs_queue_head_t *queue)
{
    return ucs_queue_is_empty(queue)
                   ? NULL
                   : ucs_queue_head_elem_non_empty(queue, uct_crypto_buf_t, queue);
}

static inline void uct_crypto_buf_drop_head(ucs_queue_head_t *queue)
{
    uct_crypto_buf_put(ucs_queue_pull_elem_non_empty(queue, uct_crypto_buf_t, queue));
}

static inline void uct_crypto_buf_drop_all(ucs_queue_head_t *queue)
{
    while (!ucs_queue_is_empty(queue)) {
        uct_crypto_buf_drop_head(queue);
    }
}

#endif
