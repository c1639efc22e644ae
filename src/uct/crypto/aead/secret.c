/* OpenSSL's secure heap would do, but it has one fixed size for the whole process, and
 * is the application's to set up. */

#include "secret.h"

#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define UCT_CRYPTO_SECRET_CHUNK (64UL * 1024)

static struct {
    pthread_mutex_t lock;
    uint8_t *chunk;
    size_t left;
    /* By size. A free block starts with a pointer to the next. */
    void *free[1 + (UCT_CRYPTO_SECRET_MAX_SIZE / UCT_CRYPTO_SECRET_ALIGN)];
} uct_crypto_secrets;

/* Also runs in a forked child, where the lock may be held. */
static void uct_crypto_secret_reset(void)
{
    memset(&uct_crypto_secrets, 0, sizeof(uct_crypto_secrets));
    pthread_mutex_init(&uct_crypto_secrets.lock, NULL);
}

static void __attribute__((constructor)) uct_crypto_secret_init(void)
{
    uct_crypto_secret_reset();
    pthread_atfork(NULL, NULL, uct_crypto_secret_reset);
}

static size_t uct_crypto_secret_units(size_t size)
{
    return (size + UCT_CRYPTO_SECRET_ALIGN - 1) / UCT_CRYPTO_SECRET_ALIGN;
}

static void *uct_crypto_secret_carve(size_t size)
{
    if (uct_crypto_secrets.left < size) {
        void *chunk = mmap(NULL, UCT_CRYPTO_SECRET_CHUNK, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (chunk == MAP_FAILED) {
            return NULL;
        }
        madvise(chunk, UCT_CRYPTO_SECRET_CHUNK, MADV_DONTDUMP);
        madvise(chunk, UCT_CRYPTO_SECRET_CHUNK, MADV_WIPEONFORK);
        uct_crypto_secrets.chunk = chunk;
        uct_crypto_secrets.left  = UCT_CRYPTO_SECRET_CHUNK;
    }

    uct_crypto_secrets.left -= size;
    return uct_crypto_secrets.chunk + uct_crypto_secrets.left;
}

void *uct_crypto_secret_alloc(size_t size)
{
    size_t units = uct_crypto_secret_units(size);
    void **block;

    if (size > UCT_CRYPTO_SECRET_MAX_SIZE) {
        return NULL;
    }

    pthread_mutex_lock(&uct_crypto_secrets.lock);
    block = uct_crypto_secrets.free[units];
    if (block == NULL) {
        block = uct_crypto_secret_carve(units * UCT_CRYPTO_SECRET_ALIGN);
    } else {
        uct_crypto_secrets.free[units] = *block;
        *block                         = NULL;
    }
    pthread_mutex_unlock(&uct_crypto_secrets.lock);
    return block;
}

void uct_crypto_secret_free(void *memory, size_t size)
{
    size_t units = uct_crypto_secret_units(size);

    if (memory != NULL) {
        explicit_bzero(memory, size);
        pthread_mutex_lock(&uct_crypto_secrets.lock);
        *(void **)memory               = uct_crypto_secrets.free[units];
        uct_crypto_secrets.free[units] = memory;
        pthread_mutex_unlock(&uct_crypto_secrets.lock);
    }
}
