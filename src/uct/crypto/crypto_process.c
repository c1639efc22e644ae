#include "crypto_process.h"

#include "channel/keyfile.h"
#include "crypto_log.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/mman.h>

static uct_crypto_process_t uct_crypto_process_state;

static struct {
    pthread_mutex_t lock;
    ucs_list_link_t open;
    uct_crypto_counters_t total;
    char links[64];
    pid_t pid; /* a forked child does not report its parent's traffic */
} uct_crypto_report = {
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .open = UCS_LIST_INITIALIZER(&uct_crypto_report.open, &uct_crypto_report.open)};

/* The key gets a page of its own, which stays out of core dumps and of swap. */
static uint8_t *uct_crypto_process_load_key(const uct_crypto_settings_t *settings)
{
    char *path   = uct_crypto_settings_key_path(settings);
    uint8_t *key = mmap(NULL, UCT_CRYPTO_PSK_LEN, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uct_crypto_key_error_t error = {"out of memory"};
    bool ok                      = false;

    if ((path != NULL) && (key != MAP_FAILED)) {
        madvise(key, UCT_CRYPTO_PSK_LEN, MADV_DONTDUMP);
        mlock(key, UCT_CRYPTO_PSK_LEN);
        ok = uct_crypto_keyfile_load(path, settings->trust_fs, key, &error);
    }

    if (!ok && (path != NULL)) {
        uct_crypto_say("%s", error.text);
    }
    free(path);
    return ok ? key : NULL;
}

static void uct_crypto_process_init(void)
{
    uct_crypto_process_t *process   = &uct_crypto_process_state;
    uct_crypto_settings_t *settings = uct_crypto_settings_read();
    const uint8_t *key;

    if (settings == NULL) {
        return;
    }

    dlerror(); /* forgets earlier failures, which are not the library's */
    process->settings = settings;
    process->suite    = (uct_crypto_suite_t){uct_crypto_aead_find(settings->lib),
                                             settings->cipher, ucs_ilog2(settings->rekey)};
    if (process->suite.aead == NULL) {
        const char *cause = dlerror();

        uct_crypto_say("UCX_CRYPTO_LIB=%s cannot be used: %s. Use auto or openssl",
                       uct_crypto_lib_names[settings->lib],
                       (cause != NULL)
                               ? cause
                               : "it is not in this build, or not for this CPU");
        return;
    }

    if (!uct_crypto_aead_has(process->suite.aead, settings->cipher)) {
        uct_crypto_say("UCX_CRYPTO_LIB=%s has only AES-256. Use another library, or "
                       "UCX_CRYPTO_CIPHER=aes256gcm on all hosts",
                       uct_crypto_lib_names[settings->lib]);
        return;
    }

    key = uct_crypto_process_load_key(settings);
    if (key == NULL) {
        return;
    }

    process->threads = (settings->threads == UCS_ULUNITS_AUTO) ? uct_crypto_spare_cpus()
                                                               : settings->threads;
    process->credentials = uct_crypto_credentials_create(key, &process->suite);
    if (process->credentials == NULL) {
        uct_crypto_say("OpenSSL does not offer TLS 1.3 with AES-256-GCM and "
                       "P-256. Check openssl.cnf and its providers");
        return;
    }
    uct_crypto_report.pid = getpid();
}

const uct_crypto_process_t *uct_crypto_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, uct_crypto_process_init);
    return (uct_crypto_process_state.credentials == NULL) ? NULL
                                                          : &uct_crypto_process_state;
}

void uct_crypto_tally_begin(uct_crypto_tally_t *tally)
{
    pthread_mutex_lock(&uct_crypto_report.lock);
    ucs_list_add_tail(&uct_crypto_report.open, &tally->list);
    pthread_mutex_unlock(&uct_crypto_report.lock);
}

static void uct_crypto_tally_add(const uct_crypto_tally_t *tally)
{
    uct_crypto_counters_t *total = &uct_crypto_report.total;
    char *links                  = uct_crypto_report.links;
    size_t used                  = strlen(links);

    total->sealed += tally->counters->sealed;
    total->opened += tally->counters->opened;
    total->peers += tally->counters->peers;
    total->rejected += tally->counters->rejected;
    if ((tally->counters->peers > 0) && (strstr(links, tally->link_name) == NULL)) {
        snprintf(links + used, sizeof(uct_crypto_report.links) - used, "%s%s",
                 (used > 0) ? "," : "", tally->link_name);
    }
}

void uct_crypto_tally_end(uct_crypto_tally_t *tally)
{
    pthread_mutex_lock(&uct_crypto_report.lock);
    ucs_list_del(&tally->list);
    uct_crypto_tally_add(tally);
    pthread_mutex_unlock(&uct_crypto_report.lock);
}

UCS_STATIC_CLEANUP
{
    const uct_crypto_process_t *process = &uct_crypto_process_state;
    const uct_crypto_counters_t *total  = &uct_crypto_report.total;
    uct_crypto_tally_t *tally;

    if ((uct_crypto_report.pid != getpid()) || !process->settings->report) {
        return;
    }

    pthread_mutex_lock(&uct_crypto_report.lock);
    ucs_list_for_each(tally, &uct_crypto_report.open, list) {
        uct_crypto_tally_add(tally);
    }
    uct_crypto_say("link=%s cipher=%s lib=%s/%s threads=%u peers=%" PRIu64
                   " sealed=%" PRIu64 " opened=%" PRIu64 " rejected=%" PRIu64,
                   (total->peers > 0) ? uct_crypto_report.links : "none",
                   uct_crypto_cipher_names[process->suite.cipher],
                   uct_crypto_lib_names[process->suite.aead->id],
                   process->suite.aead->probe(), process->threads, total->peers,
                   total->sealed, total->opened, total->rejected);
    pthread_mutex_unlock(&uct_crypto_report.lock);
}
