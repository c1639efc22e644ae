/* The checks of ucx-crypto doctor. */

#ifndef UCX_CRYPTO_DOCTOR_H_
#define UCX_CRYPTO_DOCTOR_H_

#define UCX_CRYPTO_VALUE_SIZE 256

typedef enum {
    UCX_CRYPTO_OK,
    UCX_CRYPTO_FAILED, /* a job would stop; the status of uct_crypto_stop() */
    UCX_CRYPTO_WARNING
} ucx_crypto_level_t;

/*
 * A check runs in a process of its own, since the plugin ends one that it refuses. It
 * writes what it saw to `value`. Unless all is well, it prints the cause, a full stop
 * and the fix, as the plugin does.
 */
typedef struct {
    const char *name;
    ucx_crypto_level_t (*run)(char *value);
} ucx_crypto_check_t;

#define UCX_CRYPTO_NUM_CHECKS 10

extern const ucx_crypto_check_t ucx_crypto_checks[UCX_CRYPTO_NUM_CHECKS];

#endif
