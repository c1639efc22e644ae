/* ucx-crypto doctor: runs the checks, and prints what they found. */

#include "doctor.h"
#include "tool.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <uct/crypto/compat.h>
#include <uct/crypto/crypto_job.h>
#include <uct/crypto/crypto_line.h>
#include <uct/crypto/crypto_log.h>

#define UCX_CRYPTO_CHECK_SEC 60

/* A launcher ends all hosts when one fails, so that one lets the others finish. */
#define UCX_CRYPTO_GRACE_SEC 3

typedef struct {
    const char *name;
    ucx_crypto_level_t level;
    char value[UCX_CRYPTO_VALUE_SIZE];
    char output[2 * PATH_MAX];
    const char *cause, *fix; /* empty if it is fine, or fails for an earlier cause */
} ucx_crypto_finding_t;

static const char *const ucx_crypto_level_names[] = {[UCX_CRYPTO_OK]      = "ok",
                                                     [UCX_CRYPTO_FAILED]  = "FAILED",
                                                     [UCX_CRYPTO_WARNING] = "warning"};

/* The first message counts, without the prefix that we or UCX's log put on it. */
static void ucx_crypto_read_message(ucx_crypto_finding_t *finding)
{
    char *text = finding->output, *prefix, *stop;

    text[strcspn(text, "\n")] = '\0';
    if ((prefix = strstr(text, " ERROR ")) != NULL) {
        text = prefix + strlen(" ERROR ");
    } else if ((prefix = strstr(text, "] ")) != NULL) {
        text = prefix + strlen("] ");
    }

    finding->cause = (*text != '\0') ? text : "the check did not finish";
    finding->fix   = "Correct that, or repeat with UCX_LOG_LEVEL=debug";
    if ((stop = strstr(text, ". ")) != NULL) {
        *stop        = '\0';
        finding->fix = stop + strlen(". ");
    }
}

static void ucx_crypto_examine(const ucx_crypto_check_t *check,
                               ucx_crypto_finding_t *finding)
{
    int output = memfd_create("doctor", 0), status = 0;
    pid_t child = (output < 0) ? -1 : fork();

    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        alarm(UCX_CRYPTO_CHECK_SEC);
        _exit((int)check->run(finding->value));
    }

    if ((child < 0) || (waitpid(child, &status, 0) < 0) ||
        (pread(output, finding->output, sizeof(finding->output) - 1, 0) < 0)) {
        uct_crypto_stop("cannot run a check: %m");
    }
    close(output);

    finding->name  = check->name;
    finding->cause = finding->fix = "";
    finding->level = (WIFEXITED(status) && (WEXITSTATUS(status) <= UCX_CRYPTO_WARNING))
                             ? WEXITSTATUS(status)
                             : UCX_CRYPTO_FAILED;
    if (finding->level != UCX_CRYPTO_OK) {
        ucx_crypto_read_message(finding);
    }
}

static void ucx_crypto_forget_repeat(ucx_crypto_finding_t *findings, int last)
{
    for (int i = 0; i < last; ++i) {
        if (strcmp(findings[i].cause, findings[last].cause) == 0) {
            findings[last].cause = findings[last].fix = "";
        }
    }
}

static void ucx_crypto_print_table(const ucx_crypto_finding_t *findings)
{
    for (const ucx_crypto_finding_t *each = findings;
         each < findings + UCX_CRYPTO_NUM_CHECKS; ++each) {
        printf("%-8s %-12s %s\n", ucx_crypto_level_names[each->level], each->name,
               each->value);
        if (*each->cause != '\0') {
            printf("%-8s cause: %s\n%-8s fix:   %s\n", "", each->cause, "", each->fix);
        }
    }
}

static void ucx_crypto_print_json(uct_crypto_line_t *line,
                                  const ucx_crypto_finding_t *finding)
{
    uct_crypto_line_t inner = {line->out, true};

    uct_crypto_line_name(line, finding->name);
    uct_crypto_line_text(&inner, "status", ucx_crypto_level_names[finding->level]);
    uct_crypto_line_text(&inner, "value", finding->value);
    uct_crypto_line_text(&inner, "cause", finding->cause);
    uct_crypto_line_text(&inner, "fix", finding->fix);
    uct_crypto_line_end(&inner);
}

/* As text, the line has only the cause and the fix of the worst finding. */
static void ucx_crypto_print_line(const ucx_crypto_finding_t *findings,
                                  const ucx_crypto_finding_t *worst, bool json)
{
    uct_crypto_line_t line = {stdout, json};

    uct_crypto_line_text(&line, "host", ucs_get_host_name());
    uct_crypto_line_text(&line, "status", ucx_crypto_level_names[worst->level]);
    for (int i = 0; i < UCX_CRYPTO_NUM_CHECKS; ++i) {
        if (json) {
            ucx_crypto_print_json(&line, &findings[i]);
        } else {
            uct_crypto_line_text(&line, findings[i].name, findings[i].value);
        }
    }

    if (!json && (worst->level != UCX_CRYPTO_OK)) {
        uct_crypto_line_text(&line, "cause", worst->cause);
        uct_crypto_line_text(&line, "fix", worst->fix);
    }
    uct_crypto_line_end(&line);
    putchar('\n');
}

int ucx_crypto_doctor(int argc, char **argv)
{
    int json                      = 0, option;
    const struct option options[] = {{"json", no_argument, &json, 1},
                                     UCX_CRYPTO_COMMON_OPTIONS};
    const bool is_rank            = (*uct_crypto_job_rank() != '\0');
    ucx_crypto_finding_t *findings, *worst;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 0) {
    }
    if ((option != -1) || (optind < argc)) {
        return ucx_crypto_common_option(option);
    }

    if (strtol(uct_crypto_job_local_rank(), NULL, 10) > 0) {
        return EXIT_SUCCESS;
    }

    findings = worst = mmap(NULL, UCX_CRYPTO_NUM_CHECKS * sizeof(*findings),
                            PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (findings == MAP_FAILED) {
        uct_crypto_stop("out of memory");
    }

    for (int i = 0; i < UCX_CRYPTO_NUM_CHECKS; ++i) {
        ucx_crypto_examine(&ucx_crypto_checks[i], &findings[i]);
        ucx_crypto_forget_repeat(findings, i);
        if ((worst->level != UCX_CRYPTO_FAILED) &&
            (findings[i].level != UCX_CRYPTO_OK) &&
            (findings[i].level != worst->level)) {
            worst = &findings[i];
        }
    }

    if (json || is_rank) {
        ucx_crypto_print_line(findings, worst, json);
    } else {
        ucx_crypto_print_table(findings);
    }

    fflush(stdout);
    sleep((is_rank && (worst->level == UCX_CRYPTO_FAILED)) ? UCX_CRYPTO_GRACE_SEC : 0);
    return (worst->level == UCX_CRYPTO_FAILED) ? EXIT_FAILURE : EXIT_SUCCESS;
}
