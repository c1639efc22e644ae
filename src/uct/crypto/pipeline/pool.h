/*
 * The process's cipher threads. A job is complete in itself, key and nonce
 * included, so a worker touches no UCX object and decides nothing.
 */

#ifndef UCT_CRYPTO_POOL_H_
#define UCT_CRYPTO_POOL_H_

#include <uct/crypto/channel/record.h>

#include <stdatomic.h>

#define UCT_CRYPTO_MAX_THREADS 64

/* The pieces of a message: a header, the caller's buffers and a trailer. */
#define UCT_CRYPTO_MAX_IOV    8
#define UCT_CRYPTO_MAX_PIECES (UCT_CRYPTO_MAX_IOV + 2)

typedef enum {
    UCT_CRYPTO_JOB_BUSY,
    UCT_CRYPTO_JOB_DONE,
    UCT_CRYPTO_JOB_FAILED
} uct_crypto_job_state_t;

typedef struct uct_crypto_job {
    struct uct_crypto_job *next;
    _Atomic uct_crypto_job_state_t state;
    uint8_t key[UCT_CRYPTO_MAX_KEY_LEN];
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
    size_t length; /* of the message */
    uint8_t *frame;
    uint8_t *message; /* where to open the frame; NULL to seal the pieces */
    size_t iovcnt;
    struct iovec iov[UCT_CRYPTO_MAX_PIECES];
} uct_crypto_job_t;

/* What a thread needs to run jobs. It keeps the last key expanded. */
typedef struct {
    const uct_crypto_suite_t *suite;
    void *ctx;
    uint8_t *key;
} uct_crypto_runner_t;

/* Wipes the key. The runner stays usable. */
void uct_crypto_runner_reset(uct_crypto_runner_t *runner);

/* Each user gives the same arguments. The last to leave ends the threads. */
void uct_crypto_pool_join(const uct_crypto_suite_t *suite, unsigned threads);
void uct_crypto_pool_leave(void);

void uct_crypto_pool_submit(uct_crypto_job_t *job);

/* Runs the oldest waiting job, if any, on this thread. Whoever waits for a job
 * must call this, so that it finishes even if no worker could be started. */
bool uct_crypto_pool_help(uct_crypto_runner_t *runner);

/* The pool size for UCX_CRYPTO_THREADS=auto. */
unsigned uct_crypto_spare_cpus(void);

#endif
