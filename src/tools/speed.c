/* ucx-crypto speed: times the cipher libraries on this host, as the plugin uses them.
 */

#include "tool.h"

#include <uct/crypto/crypto_log.h>
#include <uct/crypto/crypto_settings.h>
#include <uct/crypto/pipeline/pool.h>

#define UCX_CRYPTO_SPEED_SEC   0.03
#define UCX_CRYPTO_SPEED_BATCH 32 /* fragments in the pool at once */

static const size_t ucx_crypto_message_sizes[]  = {32, 1024, 16384, 262144};
static const size_t ucx_crypto_fragment_sizes[] = {32768, 65536, 262144, 524288};

#define UCX_CRYPTO_SPEED_COLUMNS ucs_static_array_size(ucx_crypto_message_sizes)

typedef struct {
    uct_crypto_suite_t suite;
    uct_crypto_flow_t tx, rx; /* with the same throw-away key */
    uint8_t *text;
    uint8_t *frames;
} ucx_crypto_speed_t;

static void ucx_crypto_speed_need(bool ok)
{
    if (!ok) {
        uct_crypto_stop("out of memory, or the cipher library failed");
    }
}

/* Each step returns the bytes that it passed through the cipher. */
static size_t ucx_crypto_seal_and_open(ucx_crypto_speed_t *speed, size_t size)
{
    const uct_crypto_aead_t *aead = speed->suite.aead;
    const struct iovec text       = {speed->text, size};
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];

    for (int i = 0; i < UCX_CRYPTO_SPEED_BATCH; ++i) {
        ucx_crypto_speed_need(uct_crypto_flow_claim(&speed->tx, size, nonce) &&
                              uct_crypto_record_seal(aead, speed->tx.ctx, nonce, &text,
                                                     1, size, speed->frames) &&
                              uct_crypto_flow_claim(&speed->rx, size, nonce) &&
                              uct_crypto_record_open(aead, speed->rx.ctx, nonce,
                                                     speed->frames, size, speed->text));
    }
    return 2 * size * UCX_CRYPTO_SPEED_BATCH;
}

static size_t ucx_crypto_seal_in_pool(ucx_crypto_speed_t *speed, size_t size)
{
    uct_crypto_runner_t runner = {.suite = &speed->suite};
    uct_crypto_job_t jobs[UCX_CRYPTO_SPEED_BATCH];

    for (size_t i = 0; i < UCX_CRYPTO_SPEED_BATCH; ++i) {
        jobs[i] = (uct_crypto_job_t){.length = size,
                                     .frame  = speed->frames +
                                              (i * UCT_CRYPTO_MAX_FRAME),
                                     .iovcnt = 1,
                                     .iov    = {{speed->text + (i * size), size}}};
        ucx_crypto_speed_need(uct_crypto_flow_claim(&speed->tx, size, jobs[i].nonce));
        memcpy(jobs[i].key, speed->tx.keys->epoch.key, sizeof(jobs[i].key));
        uct_crypto_pool_submit(&jobs[i]);
    }

    for (size_t i = 0; i < UCX_CRYPTO_SPEED_BATCH; ++i) {
        while (jobs[i].state == UCT_CRYPTO_JOB_BUSY) {
            uct_crypto_pool_help(&runner);
        }
        ucx_crypto_speed_need(jobs[i].state == UCT_CRYPTO_JOB_DONE);
    }
    uct_crypto_runner_reset(&runner);
    return size * UCX_CRYPTO_SPEED_BATCH;
}

static void ucx_crypto_speed_row(ucx_crypto_speed_t *speed, unsigned threads,
                                 const size_t *sizes,
                                 size_t (*step)(ucx_crypto_speed_t *, size_t))
{
    static const uint8_t secret[UCT_CRYPTO_SECRET_LEN];

    ucx_crypto_speed_need(uct_crypto_flow_init(&speed->tx, &speed->suite, secret) &&
                          uct_crypto_flow_init(&speed->rx, &speed->suite, secret));
    uct_crypto_pool_join(&speed->suite, threads - 1);
    printf("%-10s %-10s %7u", uct_crypto_lib_names[speed->suite.aead->id],
           uct_crypto_cipher_names[speed->suite.cipher], threads);

    for (size_t i = 0; i < UCX_CRYPTO_SPEED_COLUMNS; ++i) {
        double start, elapsed, bytes = 0;

        step(speed, sizes[i]); /* starts the workers and touches the memory */
        start = ucs_get_accurate_time();
        do {
            bytes += (double)step(speed, sizes[i]);
            elapsed = ucs_get_accurate_time() - start;
        } while (elapsed < UCX_CRYPTO_SPEED_SEC);
        printf(" %9.2f", bytes / elapsed / 1e9);
    }

    putchar('\n');
    uct_crypto_pool_leave();
    uct_crypto_flow_cleanup(&speed->tx);
    uct_crypto_flow_cleanup(&speed->rx);
}

/* A row for each library, each cipher, and 1, 2, 4 ... `max_threads` threads. */
static void ucx_crypto_speed_table(ucx_crypto_speed_t *speed, const char *title,
                                   unsigned max_threads, const size_t *sizes,
                                   size_t (*step)(ucx_crypto_speed_t *, size_t))
{
    printf("\n%s\n%-10s %-10s %7s", title, "library", "cipher", "threads");
    for (size_t i = 0; i < UCX_CRYPTO_SPEED_COLUMNS; ++i) {
        printf(" %9zu", sizes[i]);
    }
    putchar('\n');

    for (int lib = UCT_CRYPTO_LIB_AUTO + 1; lib < UCT_CRYPTO_LIB_LAST; ++lib) {
        const uct_crypto_aead_t *aead = uct_crypto_aead_find(lib);

        for (int cipher = 0; (aead != NULL) && (cipher < UCT_CRYPTO_CIPHER_LAST);
             ++cipher) {
            if (!uct_crypto_aead_has(aead, cipher)) {
                printf("%-10s %-10s the library has only AES-256\n",
                       uct_crypto_lib_names[lib], uct_crypto_cipher_names[cipher]);
                continue;
            }

            speed->suite = (uct_crypto_suite_t){aead, cipher,
                                                UCT_CRYPTO_MAX_REKEY_LOG2};
            for (unsigned threads = 1; threads < 2 * max_threads; threads *= 2) {
                ucx_crypto_speed_row(speed, ucs_min(threads, max_threads), sizes, step);
            }
        }
    }
}

int ucx_crypto_speed(int argc, char **argv)
{
    const uct_crypto_aead_t *chosen;
    const size_t memory = UCX_CRYPTO_SPEED_BATCH * UCT_CRYPTO_MAX_FRAME;
    unsigned spare      = uct_crypto_spare_cpus();
    ucx_crypto_speed_t speed;

    if (argc > 1) {
        return ucx_crypto_no_options(argc, argv);
    }

    speed = (ucx_crypto_speed_t){.text = malloc(memory), .frames = malloc(memory)};
    ucx_crypto_speed_need((speed.text != NULL) && (speed.frames != NULL));
    memset(speed.text, 'x', memory);

    uct_crypto_aead_folder = ucx_crypto_plugin_folder();
    chosen                 = uct_crypto_aead_find(UCT_CRYPTO_LIB_AUTO);
    printf("auto picks %s %s, with %u workers\n", uct_crypto_lib_names[chosen->id],
           chosen->probe(), spare);
    for (int lib = UCT_CRYPTO_LIB_AUTO + 1; lib < UCT_CRYPTO_LIB_LAST; ++lib) {
        const uct_crypto_aead_t *aead = uct_crypto_aead_find(lib);

        printf("%-10s %s\n", uct_crypto_lib_names[lib],
               (aead != NULL) ? aead->probe()
                              : "not in this build, or not for this CPU");
    }
    ucx_crypto_speed_table(&speed, "GB/s of sealing and opening, by bytes per message",
                           1, ucx_crypto_message_sizes, ucx_crypto_seal_and_open);
    ucx_crypto_speed_table(
            &speed, "GB/s of sealing a large message, by bytes per fragment", spare + 1,
            ucx_crypto_fragment_sizes, ucx_crypto_seal_in_pool);
    free(speed.text);
    free(speed.frames);
    return EXIT_SUCCESS;
}
