#include "buf.h"

/* Puts the body of a frame at the start of a buffer on a cache line. */
#define UCT_CRYPTO_BUF_OFFSET (128 - UCT_CRYPTO_HEADER_LEN)

static const struct {
    size_t capacity;
    unsigned per_chunk;
} uct_crypto_buf_classes[UCT_CRYPTO_BUF_CLASSES] = {
        {1 * UCS_KBYTE, 32},
        {17 * UCS_KBYTE, 4},
        {129 * UCS_KBYTE, 1},
        {UCT_CRYPTO_BUF_MAX, 1},
};

ucs_status_t uct_crypto_buffers_init(uct_crypto_buffers_t *buffers)
{
    UCS_STATIC_ASSERT(sizeof(uct_crypto_buf_t) <= UCT_CRYPTO_BUF_OFFSET);

    for (int i = 0; i < UCT_CRYPTO_BUF_CLASSES; ++i) {
        ucs_status_t status = uct_crypto_mpool_init(
                &buffers->pools[i],
                UCT_CRYPTO_BUF_OFFSET + uct_crypto_buf_classes[i].capacity,
                uct_crypto_buf_classes[i].per_chunk, "crypto_buffers");

        if (status != UCS_OK) {
            while (i-- > 0) {
                ucs_mpool_cleanup(&buffers->pools[i], 1);
            }
            return status;
        }
    }
    return UCS_OK;
}

void uct_crypto_buffers_cleanup(uct_crypto_buffers_t *buffers)
{
    for (int i = 0; i < UCT_CRYPTO_BUF_CLASSES; ++i) {
        ucs_mpool_cleanup(&buffers->pools[i], 1);
    }
}

uct_crypto_buf_t *uct_crypto_buf_get(uct_crypto_buffers_t *buffers, size_t capacity)
{
    uct_crypto_buf_t *buf;
    int i = 0;

    while (uct_crypto_buf_classes[i].capacity < capacity) {
        if (++i == UCT_CRYPTO_BUF_CLASSES) {
            return NULL;
        }
    }

    buf = ucs_mpool_get(&buffers->pools[i]);
    if (buf != NULL) {
        *buf = (uct_crypto_buf_t){.data     = (uint8_t *)buf + UCT_CRYPTO_BUF_OFFSET,
                                  .capacity = uct_crypto_buf_classes[i].capacity,
                                  .refcount = 1};
    }
    return buf;
}

uct_crypto_buf_t *uct_crypto_buf_copy(uct_crypto_buffers_t *buffers, const void *data,
                                      size_t length)
{
    uct_crypto_buf_t *buf = uct_crypto_buf_get(buffers, length);

    if (buf != NULL) {
        uct_crypto_buf_append(buf, data, length);
    }
    return buf;
}
