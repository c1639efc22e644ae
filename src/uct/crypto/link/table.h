/* A map from 64-bit ids to objects, on UCS's hash table. Zeroed means empty. */

#ifndef UCT_CRYPTO_TABLE_H_
#define UCT_CRYPTO_TABLE_H_

#include <uct/crypto/compat.h>

#include <ucs/datastruct/khash.h>

KHASH_MAP_INIT_INT64(uct_crypto_table, void *)

typedef khash_t(uct_crypto_table) uct_crypto_table_t;

static inline void *uct_crypto_table_get(uct_crypto_table_t *table, uint64_t id)
{
    khiter_t iter = kh_get(uct_crypto_table, table, id);

    return (iter == kh_end(table)) ? NULL : kh_value(table, iter);
}

static inline bool uct_crypto_table_set(uct_crypto_table_t *table, uint64_t id,
                                        void *value)
{
    int result;
    khiter_t iter = kh_put(uct_crypto_table, table, id, &result);

    if (result == UCS_KH_PUT_FAILED) {
        return false;
    }
    kh_value(table, iter) = value;
    return true;
}

/* Does nothing if the id maps to something else. */
static inline void uct_crypto_table_remove(uct_crypto_table_t *table, uint64_t id,
                                           const void *value)
{
    khiter_t iter = kh_get(uct_crypto_table, table, id);

    if ((iter != kh_end(table)) && (kh_value(table, iter) == value)) {
        kh_del(uct_crypto_table, table, iter);
    }
}

static inline void uct_crypto_table_cleanup(uct_crypto_table_t *table)
{
    kh_destroy_inplace(uct_crypto_table, table);
}

#endif
