#include "buf.h"

#define UCT_CRYPTO_PAGE 4096UL

static const struct {
    size_t capacity;
    unsigned per_chunk;
    size_t alignment;
} uct_crypto_buf_classes[UCT_CRYPTO_BUF_CLASSES] = {
        {1 * UCS_KBYTE, 32, UCS_SYS_CACHE_LINE_SIZE},
        {17 * UCS_KBYTE, 4, UCT_CRYPTO_PAGE},
        {129 * UCS_KBYTE, 1, UCT_CRYPTO_PAGE},
        {UCT_CRYPTO_BUF_MAX, 1, UCT_CRYPTO_PAGE},
};

ucs_status_t uct_crypto_buffers_init(uct_crypto_buffers_t *buffers)
{
    for (int i = 0; i < UCT_CRYPTO_BUF_CLASSES; ++i) {
        ucs_status_t status = uct_crypto_mpool_init(
                &buffers->pools[i],
                sizeof(uct_crypto_buf_t) + uct_crypto_buf_classes[i].alignment +
                        uct_crypto_buf_classes[i].capacity,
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

/* The body of the first frame goes on a cache line and, if large, in the middle of a
 * page. AMD's CPUs copy 15 times slower to an address just past the source, modulo
 * 4096, and the kernel's buffers and the application's start near that of a page. */
static uint8_t *uct_crypto_buf_place(uct_crypto_buf_t *buf, size_t alignment)
{
    uintptr_t first = (uintptr_t)(buf + 1);
    uintptr_t ideal = (UCT_CRYPTO_PAGE / 2) - UCT_CRYPTO_HEADER_LEN;

    return (uint8_t *)(buf + 1) + ((ideal - first) & (alignment - 1));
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
        *buf = (uct_crypto_buf_t){
                .data = uct_crypto_buf_place(buf, uct_crypto_buf_classes[i].alignment),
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
