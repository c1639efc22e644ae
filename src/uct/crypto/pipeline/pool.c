#include "pool.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <uct/crypto/aead/secret.h>

/* A worker looks for its next job this long before it sleeps: a wake-up costs
 * about as much as sealing a fragment. */
#define UCT_CRYPTO_POOL_SPIN_NSEC 200000

static struct {
    pthread_mutex_t membership; /* users; taken before the lock */
    unsigned users;

    pthread_mutex_t lock; /* all the rest */
    pthread_cond_t wake;
    uct_crypto_job_t *_Atomic head;
    uct_crypto_job_t *tail;
    const uct_crypto_suite_t *suite;
    cpu_set_t cpus;
    bool has_cpus;
    bool stopping;
    unsigned wanted, started, asleep;
    pthread_t threads[UCT_CRYPTO_MAX_THREADS];
} uct_crypto_pool;

/* Also runs in a forked child, which has no workers and perhaps a held lock. */
static void uct_crypto_pool_reset(void)
{
    memset(&uct_crypto_pool, 0, sizeof(uct_crypto_pool));
    pthread_mutex_init(&uct_crypto_pool.membership, NULL);
    pthread_mutex_init(&uct_crypto_pool.lock, NULL);
    pthread_cond_init(&uct_crypto_pool.wake, NULL);
}

static void __attribute__((constructor)) uct_crypto_pool_init(void)
{
    uct_crypto_pool_reset();
    pthread_atfork(NULL, NULL, uct_crypto_pool_reset);
}

void uct_crypto_runner_reset(uct_crypto_runner_t *runner)
{
    runner->suite->aead->destroy(runner->ctx);
    uct_crypto_secret_free(runner->key, UCT_CRYPTO_MAX_KEY_LEN);
    runner->ctx = NULL;
    runner->key = NULL;
}

static bool uct_crypto_runner_use_key(uct_crypto_runner_t *runner, const uint8_t *key)
{
    const uct_crypto_aead_t *aead = runner->suite->aead;

    if (runner->ctx == NULL) {
        runner->ctx = aead->create(runner->suite->cipher);
        runner->key = uct_crypto_secret_alloc(UCT_CRYPTO_MAX_KEY_LEN);
    } else if (CRYPTO_memcmp(runner->key, key, UCT_CRYPTO_MAX_KEY_LEN) == 0) {
        return true;
    }

    if ((runner->ctx == NULL) || (runner->key == NULL) ||
        !aead->set_key(runner->ctx, key)) {
        uct_crypto_runner_reset(runner);
        return false;
    }
    memcpy(runner->key, key, UCT_CRYPTO_MAX_KEY_LEN);
    return true;
}

static void uct_crypto_runner_run(uct_crypto_runner_t *runner, uct_crypto_job_t *job)
{
    const uct_crypto_aead_t *aead = runner->suite->aead;
    bool ok                       = uct_crypto_runner_use_key(runner, job->key);

    OPENSSL_cleanse(job->key, sizeof(job->key));
    if (job->message == NULL) {
        ok = ok && uct_crypto_record_seal(aead, runner->ctx, job->nonce, job->iov,
                                          job->iovcnt, job->length, job->frame);
    } else {
        ok = ok && uct_crypto_record_open(aead, runner->ctx, job->nonce, job->frame,
                                          job->length, job->message);
    }

    /* Its owner may free the job from here on. */
    job->state = ok ? UCT_CRYPTO_JOB_DONE : UCT_CRYPTO_JOB_FAILED;
}

bool uct_crypto_pool_help(uct_crypto_runner_t *runner)
{
    uct_crypto_job_t *job;

    if (uct_crypto_pool.head == NULL) {
        return false;
    }

    pthread_mutex_lock(&uct_crypto_pool.lock);
    job = uct_crypto_pool.head;
    if (job != NULL) {
        uct_crypto_pool.head = job->next;
    }
    pthread_mutex_unlock(&uct_crypto_pool.lock);

    if (job != NULL) {
        uct_crypto_runner_run(runner, job);
    }
    return job != NULL;
}

static int64_t uct_crypto_pool_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * INT64_C(1000000000)) + now.tv_nsec;
}

/* Returns false when the worker has to end. */
static bool uct_crypto_pool_await(uct_crypto_runner_t *runner)
{
    int64_t deadline = uct_crypto_pool_now() + UCT_CRYPTO_POOL_SPIN_NSEC;
    bool stopping;

    while (uct_crypto_pool_now() < deadline) {
        if (uct_crypto_pool.head != NULL) {
            return true;
        }
        sched_yield();
    }

    uct_crypto_runner_reset(runner);
    pthread_mutex_lock(&uct_crypto_pool.lock);
    ++uct_crypto_pool.asleep;
    while ((uct_crypto_pool.head == NULL) && !uct_crypto_pool.stopping) {
        pthread_cond_wait(&uct_crypto_pool.wake, &uct_crypto_pool.lock);
    }
    --uct_crypto_pool.asleep;
    stopping = uct_crypto_pool.stopping;
    pthread_mutex_unlock(&uct_crypto_pool.lock);
    return !stopping;
}

static void *uct_crypto_pool_work(void *suite)
{
    uct_crypto_runner_t runner = {.suite = suite};

    while (uct_crypto_pool_help(&runner) || uct_crypto_pool_await(&runner)) {
    }
    return NULL;
}

/* The caller may be an OpenMP thread that is bound to one CPU by now, so workers
 * get the mask that the process had when it joined. */
static void uct_crypto_pool_start(void)
{
    sigset_t all, saved;
    pthread_t *thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    for (; uct_crypto_pool.started < uct_crypto_pool.wanted;
         ++uct_crypto_pool.started) {
        thread = &uct_crypto_pool.threads[uct_crypto_pool.started];
        if (pthread_create(thread, NULL, uct_crypto_pool_work,
                           (void *)uct_crypto_pool.suite) != 0) {
            uct_crypto_pool.wanted = uct_crypto_pool.started;
            break;
        }

        pthread_setname_np(*thread, "ucx-crypto");
        if (uct_crypto_pool.has_cpus) {
            pthread_setaffinity_np(*thread, sizeof(uct_crypto_pool.cpus),
                                   &uct_crypto_pool.cpus);
        }
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

void uct_crypto_pool_submit(uct_crypto_job_t *job)
{
    bool wake;

    job->next  = NULL;
    job->state = UCT_CRYPTO_JOB_BUSY;

    pthread_mutex_lock(&uct_crypto_pool.lock);
    if (uct_crypto_pool.head == NULL) {
        uct_crypto_pool.head = job;
    } else {
        uct_crypto_pool.tail->next = job;
    }
    uct_crypto_pool.tail = job;

    if (uct_crypto_pool.started < uct_crypto_pool.wanted) {
        uct_crypto_pool_start();
    }
    wake = uct_crypto_pool.asleep > 0;
    pthread_mutex_unlock(&uct_crypto_pool.lock);

    if (wake) {
        pthread_cond_signal(&uct_crypto_pool.wake);
    }
}

void uct_crypto_pool_join(const uct_crypto_suite_t *suite, unsigned threads)
{
    pthread_mutex_lock(&uct_crypto_pool.membership);
    if (uct_crypto_pool.users++ == 0) {
        uct_crypto_pool.suite    = suite;
        uct_crypto_pool.wanted   = threads;
        uct_crypto_pool.started  = 0;
        uct_crypto_pool.stopping = false;
        uct_crypto_pool.has_cpus = sched_getaffinity(0, sizeof(cpu_set_t),
                                                     &uct_crypto_pool.cpus) == 0;
    }
    pthread_mutex_unlock(&uct_crypto_pool.membership);
}

void uct_crypto_pool_leave(void)
{
    pthread_mutex_lock(&uct_crypto_pool.membership);
    if (--uct_crypto_pool.users == 0) {
        pthread_mutex_lock(&uct_crypto_pool.lock);
        uct_crypto_pool.stopping = true;
        pthread_cond_broadcast(&uct_crypto_pool.wake);
        pthread_mutex_unlock(&uct_crypto_pool.lock);

        for (unsigned i = 0; i < uct_crypto_pool.started; ++i) {
            pthread_join(uct_crypto_pool.threads[i], NULL);
        }
    }
    pthread_mutex_unlock(&uct_crypto_pool.membership);
}
