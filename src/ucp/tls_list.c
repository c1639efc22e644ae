/* Rewrites a user's UCX_TLS: local transports stay, network ones become crypto. */

#include "environment.h"

#include <uct/crypto/crypto_settings.h>
#include <uct/crypto/link/link.h>

/* The local transports, under UCP's aliases (ucp_context.c). UCP warns about one
 * that is named but absent, so by default each needs its device node. */
static const struct {
    const char *group; /* stands for all its members */
    const char *name;
    const char *node;
} ucp_crypto_locals[] = {
        {"sm", "posix", "/"},
        {"sm", "sysv", "/"},
        {"sm", "xpmem", "/dev/xpmem"},
        {"sm", "knem", "/dev/knem"},
        {"sm", "cma", "/"},
        {"self", "self", "/"},
        {"cuda", "cuda_copy", "/dev/nvidiactl"},
        {"cuda", "cuda_ipc", "/dev/nvidiactl"},
        {"cuda", "gdr_copy", "/dev/gdrdrv"},
        {"rocm", "rocm_copy", "/dev/kfd"},
        {"rocm", "rocm_ipc", "/dev/kfd"},
        {"ze", "ze_copy", NULL},
        {"ze", "ze_ipc", NULL},
};

#define UCP_CRYPTO_NUM_LOCALS ucs_static_array_size(ucp_crypto_locals)

/* A bit for each local transport that a word of UCX_TLS stands for. */
static unsigned ucp_crypto_locals_named(const char *word)
{
    unsigned mask = 0;

    if (strcmp(word, "mm") == 0) {
        return UCS_MASK(3);
    }

    word = (strcmp(word, "shm") == 0) ? "sm" : (word + (*word == '\\'));
    for (size_t i = 0; i < UCP_CRYPTO_NUM_LOCALS; ++i) {
        if ((strcmp(word, ucp_crypto_locals[i].group) == 0) ||
            (strcmp(word, ucp_crypto_locals[i].name) == 0)) {
            mask |= UCS_BIT(i);
        }
    }
    return mask;
}

static void ucp_crypto_write_locals_except(unsigned denied, FILE *out)
{
    unsigned done = denied;

    for (size_t i = 0; i < UCP_CRYPTO_NUM_LOCALS; ++i) {
        const char *node = ucp_crypto_locals[i].node;
        unsigned group   = ucp_crypto_locals_named(ucp_crypto_locals[i].group);

        if ((done & UCS_BIT(i)) || (node == NULL) || (access(node, F_OK) != 0)) {
            continue;
        }

        fprintf(out, ",%s",
                (group & denied) ? ucp_crypto_locals[i].name
                                 : ucp_crypto_locals[i].group);
        done |= (group & denied) ? 0 : group;
    }
}

/* Returns whether tcp was the only network in the list. */
static bool ucp_crypto_rewrite_tls(char *tls, FILE *out)
{
    char *list  = uct_crypto_clean_word(tls), *word, *rest;
    bool negate = (*list == '^');
    bool all    = negate || (*list == '\0');
    bool tcp = false, other_network = false;
    unsigned named = 0;

    fputs(UCT_CRYPTO_NAME, out);
    for (word = strtok_r(list + negate, ", \t", &rest); word != NULL;
         word = strtok_r(NULL, ", \t", &rest)) {
        unsigned locals = ucp_crypto_locals_named(word);

        named |= locals;
        if (strcmp(word, "all") == 0) {
            all = true;
        } else if (locals == 0) {
            *((strcmp(word, "tcp") == 0) ? &tcp : &other_network) = true;
        } else if (!negate) {
            fprintf(out, ",%s", word);
        }
    }

    if (all) {
        ucp_crypto_write_locals_except(named, out);
    }
    return !all && tcp && !other_network;
}

bool ucp_crypto_name_in_tls(void)
{
    char *tls = ucp_crypto_read_tls(), *rewritten = NULL;
    size_t length;
    FILE *out = (tls == NULL) ? NULL : open_memstream(&rewritten, &length);
    bool ok   = false;

    if (out != NULL) {
        bool only_tcp = ucp_crypto_rewrite_tls(tls, out);

        ok = (fclose(out) == 0) && (setenv("UCX_TLS", rewritten, 1) == 0) &&
             (!only_tcp || (setenv("UCX_CRYPTO_TLS", UCT_CRYPTO_SOCK_NAME, 0) == 0));
    }
    free(rewritten);
    free(tls);
    return ok;
}
