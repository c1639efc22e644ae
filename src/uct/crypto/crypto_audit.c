#include "crypto_audit.h"

#include "crypto_job.h"
#include "crypto_line.h"
#include "crypto_log.h"

#include <pthread.h>
#include <pwd.h>
#include <syslog.h>
#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

/* clang-format off */
#define UCT_CRYPTO_COUNTER(_name) {#_name, offsetof(uct_crypto_counters_t, _name)}
/* clang-format on */
#define UCT_CRYPTO_NUM_COUNTERS ucs_static_array_size(uct_crypto_counters)

static const struct {
    const char *name;
    size_t offset;
} uct_crypto_counters[] = {
        UCT_CRYPTO_COUNTER(peers),          UCT_CRYPTO_COUNTER(sealed),
        UCT_CRYPTO_COUNTER(opened),         UCT_CRYPTO_COUNTER(rejected),
        UCT_CRYPTO_COUNTER(records_sealed), UCT_CRYPTO_COUNTER(records_opened),
        UCT_CRYPTO_COUNTER(handshakes),     UCT_CRYPTO_COUNTER(rekeys)};

static struct {
    const uct_crypto_process_t *process;
    uct_crypto_audit_format_t format;
    int fd;
    _Atomic pid_t pid;    /* a forked child does not report its parent's traffic */
    pthread_mutex_t lock; /* the rest */
    ucs_list_link_t open;
    uint64_t totals[UCT_CRYPTO_NUM_COUNTERS];
    char links[64];
} uct_crypto_audit = {
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .open = UCS_LIST_INITIALIZER(&uct_crypto_audit.open, &uct_crypto_audit.open)};

static uint64_t *uct_crypto_tally_counter(const uct_crypto_tally_t *tally, size_t index)
{
    return UCS_PTR_BYTE_OFFSET(tally->counters, uct_crypto_counters[index].offset);
}

void uct_crypto_tally_begin(uct_crypto_tally_t *tally)
{
    pthread_mutex_lock(&uct_crypto_audit.lock);
    ucs_list_add_tail(&uct_crypto_audit.open, &tally->list);
    pthread_mutex_unlock(&uct_crypto_audit.lock);
}

static void uct_crypto_tally_add(const uct_crypto_tally_t *tally)
{
    char *links = uct_crypto_audit.links;
    size_t used = strlen(links);

    for (size_t i = 0; i < UCT_CRYPTO_NUM_COUNTERS; ++i) {
        uct_crypto_audit.totals[i] += *uct_crypto_tally_counter(tally, i);
    }
    if ((tally->counters->handshakes > 0) &&
        (strstr(links, tally->link_name) == NULL)) {
        snprintf(links + used, sizeof(uct_crypto_audit.links) - used, "%s%s",
                 (used > 0) ? "," : "", tally->link_name);
    }
}

void uct_crypto_tally_end(uct_crypto_tally_t *tally)
{
    pthread_mutex_lock(&uct_crypto_audit.lock);
    ucs_list_del(&tally->list);
    uct_crypto_tally_add(tally);
    pthread_mutex_unlock(&uct_crypto_audit.lock);
}

void uct_crypto_tally_publish(const uct_crypto_tally_t *tally, uct_iface_h iface)
{
    for (size_t i = 0; i < UCT_CRYPTO_NUM_COUNTERS; ++i) {
        ucs_vfs_obj_add_ro_file(iface, ucs_vfs_show_primitive,
                                uct_crypto_tally_counter(tally, i), UCS_VFS_TYPE_ULONG,
                                UCT_CRYPTO_NAME "/%s", uct_crypto_counters[i].name);
    }
}

static void uct_crypto_audit_identify(uct_crypto_line_t *line, const char *event)
{
    struct passwd entry, *user = NULL;
    char text[1024];
    time_t now = time(NULL);

    strftime(text, sizeof(text), "%FT%TZ", gmtime_r(&now, &(struct tm){0}));
    uct_crypto_line_text(line, "time", text);
    uct_crypto_line_text(line, "event", event);
    uct_crypto_line_text(line, "job", uct_crypto_job_id());
    getpwuid_r(geteuid(), &entry, text, sizeof(text), &user);
    uct_crypto_line_text(line, "user", (user == NULL) ? "" : user->pw_name);
    uct_crypto_line_number(line, "uid", geteuid());
    uct_crypto_line_text(line, "host", ucs_get_host_name());
    uct_crypto_line_number(line, "pid", getpid());
    uct_crypto_line_text(line, "rank", uct_crypto_job_rank());
    uct_crypto_line_text(line, "program", program_invocation_short_name);
    uct_crypto_line_text(line, "version", UCT_CRYPTO_VERSION);
    uct_crypto_line_text(line, "key", uct_crypto_audit.process->fingerprint);
}

/* Without an event, the short form of UCX_CRYPTO_REPORT. To be freed. */
static char *uct_crypto_audit_compose(const char *event, bool json)
{
    const uct_crypto_process_t *process = uct_crypto_audit.process;
    char *text                          = NULL, lib[128];
    size_t length;
    uct_crypto_line_t line = {open_memstream(&text, &length), json};

    if (line.out == NULL) {
        return NULL;
    }

    if (event != NULL) {
        uct_crypto_audit_identify(&line, event);
    }
    snprintf(lib, sizeof(lib), "%s/%s", uct_crypto_lib_names[process->suite.aead->id],
             process->suite.aead->probe());
    uct_crypto_line_text(&line, "link",
                         (uct_crypto_audit.links[0] != '\0') ? uct_crypto_audit.links
                                                             : "none");
    uct_crypto_line_text(&line, "cipher",
                         uct_crypto_cipher_names[process->suite.cipher]);
    uct_crypto_line_text(&line, "lib", lib);
    uct_crypto_line_number(&line, "threads", process->threads);
    for (size_t i = 0; i < UCT_CRYPTO_NUM_COUNTERS; ++i) {
        uct_crypto_line_number(&line, uct_crypto_counters[i].name,
                               uct_crypto_audit.totals[i]);
    }
    uct_crypto_line_end(&line);
    fclose(line.out);
    return text;
}

/* In one write, so that ranks can share a file. */
static bool uct_crypto_audit_record(const char *event)
{
    char *text;
    bool ok;

    if (uct_crypto_audit.format == UCT_CRYPTO_AUDIT_OFF) {
        return true;
    }

    text = uct_crypto_audit_compose(event,
                                    uct_crypto_audit.format == UCT_CRYPTO_AUDIT_JSON);
    ok   = (text != NULL);
    if (ok && (uct_crypto_audit.format == UCT_CRYPTO_AUDIT_SYSLOG)) {
        syslog(LOG_USER | LOG_INFO, "ucx-crypto: %s", text);
    } else if (ok) {
        size_t length = strlen(text);

        ok = writev(uct_crypto_audit.fd, (struct iovec[]){{text, length}, {"\n", 1}},
                    2) > (ssize_t)length;
    }

    if (!ok) {
        uct_crypto_say("cannot write the record for UCX_CRYPTO_AUDIT: %m. Free some "
                       "space, or name another file");
    }
    free(text);
    return ok;
}

bool uct_crypto_audit_start(const uct_crypto_process_t *process)
{
    uct_crypto_audit.process = process;
    if (!uct_crypto_settings_open_audit(process->settings, &uct_crypto_audit.format,
                                        &uct_crypto_audit.fd) ||
        !uct_crypto_audit_record("start")) {
        return false;
    }

    uct_crypto_audit.pid = getpid();
    return true;
}

void uct_crypto_audit_end(const char *event)
{
    uct_crypto_tally_t *tally;
    char *report;

    if (atomic_exchange(&uct_crypto_audit.pid, 0) != getpid()) {
        return;
    }

    pthread_mutex_lock(&uct_crypto_audit.lock);
    ucs_list_for_each(tally, &uct_crypto_audit.open, list) {
        uct_crypto_tally_add(tally);
    }

    uct_crypto_audit_record(event);
    report = uct_crypto_audit.process->settings->report
                     ? uct_crypto_audit_compose(NULL, false)
                     : NULL;
    if (report != NULL) {
        uct_crypto_say("%s", report);
    }
    free(report);
    pthread_mutex_unlock(&uct_crypto_audit.lock);
}

UCS_STATIC_CLEANUP
{
    uct_crypto_audit_end("exit");
}
