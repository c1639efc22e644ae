/*
 * With TEST_FAULT=registration, searches all memory that is registered with an RDMA
 * device for the marker, the pre-shared key and every record key. It looks when a
 * region is registered or deregistered, and at each change of key, which with a low
 * UCX_CRYPTO_REKEY is in the middle of transfers.
 */

#include "faults.h"

#include <infiniband/verbs.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_reg_mr

#define MAX_REGIONS   256
#define SECRET_LENGTH 16
#define RECENT_KEYS   6

#define VERBS(_name) \
    ((__typeof__(&(_name)))dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), #_name))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_mr *regions[MAX_REGIONS];
static unsigned registered, searches, keys, markers_found, keys_found;

/* The pre-shared key, then the latest record keys. */
static unsigned char secrets[1 + RECENT_KEYS][SECRET_LENGTH];

static void search(const struct ibv_mr *region)
{
    static const unsigned char unset[SECRET_LENGTH];
    size_t skew = (uintptr_t)region->addr % getpagesize();

    /* UCX's cache deregisters a region some time after it is unmapped. */
    if (msync((char *)region->addr - skew, region->length + skew, MS_ASYNC) != 0) {
        return;
    }

    ++searches;
    markers_found += memmem(region->addr, region->length, MARKER, strlen(MARKER)) !=
                     NULL;
    for (int i = 0; i <= RECENT_KEYS; ++i) {
        keys_found += (memcmp(secrets[i], unset, SECRET_LENGTH) != 0) &&
                      memmem(region->addr, region->length, secrets[i], SECRET_LENGTH);
    }
}

/* Puts `to` in the place of `from` in the table. One of them is NULL. */
static struct ibv_mr *replace(struct ibv_mr *from, struct ibv_mr *to)
{
    int i = 0;

    if (fault_is("registration") && (from != to)) {
        pthread_mutex_lock(&lock);
        while (regions[i] != from) {
            if (++i == MAX_REGIONS) {
                abort();
            }
        }
        search((from != NULL) ? from : to);
        regions[i] = to;
        registered += (to != NULL);
        pthread_mutex_unlock(&lock);
    }
    return to;
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length,
                                 int access)
{
    return replace(NULL, VERBS(ibv_reg_mr)(pd, addr, length, access));
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                       uint64_t iova, unsigned access)
{
    return replace(NULL, VERBS(ibv_reg_mr_iova2)(pd, addr, length, iova, access));
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
    replace(mr, NULL);
    return VERBS(ibv_dereg_mr)(mr);
}

EXPORT int SSL_SESSION_set1_master_key(SSL_SESSION *sess, const unsigned char *in,
                                       size_t len)
{
    memcpy(secrets[0], in, SECRET_LENGTH);
    return NEXT(SSL_SESSION_set1_master_key)(sess, in, len);
}

/* An epoch is 76 bytes, with its key at 32 (docs/protocol.md). */
EXPORT int EVP_KDF_derive(EVP_KDF_CTX *ctx, unsigned char *key, size_t keylen,
                          const OSSL_PARAM params[])
{
    int result = NEXT(EVP_KDF_derive)(ctx, key, keylen, params);

    if (fault_is("registration") && (keylen == 76)) {
        pthread_mutex_lock(&lock);
        memcpy(secrets[1 + (keys++ % RECENT_KEYS)], key + 32, SECRET_LENGTH);
        for (int i = 0; i < MAX_REGIONS; ++i) {
            if (regions[i] != NULL) {
                search(regions[i]);
            }
        }
        pthread_mutex_unlock(&lock);
    }
    return result;
}

static void __attribute__((destructor)) report(void)
{
    if (registered > 0) {
        fprintf(stderr,
                "registration: searches=%u keys=%u markers_found=%u keys_found=%u\n",
                searches, keys, markers_found, keys_found);
    }
}
