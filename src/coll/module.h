/*
 * Between libucx-crypto-coll.so, which knows no MPI, and the module that is compiled
 * for each of the two ABIs.
 */

#ifndef COLL_MODULE_H_
#define COLL_MODULE_H_

#include <stdbool.h>
#include <ucp/symbols.h>

/* clang-format off */
/* Name, who takes part between nodes, and how they exchange. */
#define COLL_ALGORITHMS(_each)             \
    _each("rd", FLAT, DOUBLING)            \
    _each("rs", FLAT, RABENSEIFNER)        \
    _each("ring", FLAT, RING)              \
    _each("sl-rd", SINGLE, DOUBLING)       \
    _each("sl-a", SINGLE, GATHER)          \
    _each("sl-rs", SINGLE, RABENSEIFNER)   \
    _each("ml-rd", MULTI, DOUBLING)        \
    _each("ml-rs", MULTI, RABENSEIFNER)    \
    _each("ml-ring", MULTI, RING)
/* clang-format on */

/* A call returns false, on every rank alike, to leave the work to MPI. */
typedef struct {
    /* `forced` counts the algorithms above from 1. With 0, a rule picks. */
    void (*init)(unsigned forced);

    bool (*allreduce)(const void *in, void *out, int count, ucp_crypto_handle_t type,
                      ucp_crypto_handle_t op, ucp_crypto_handle_t comm);

    bool (*allgather)(const void *in, int in_count, ucp_crypto_handle_t in_type,
                      void *out, int out_count, ucp_crypto_handle_t out_type,
                      ucp_crypto_handle_t comm);
} coll_module_t;

extern const coll_module_t ucx_crypto_coll_module
        __attribute__((visibility("default")));

#endif
