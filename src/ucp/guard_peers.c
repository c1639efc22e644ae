/*
 * Explains a job in which only some ranks have the plugin. Such a job sends nothing
 * between the two groups, but MPI's own message does not say why it failed.
 */

#include "guard.h"

#include <semaphore.h>
#include <signal.h>
#include <uct/crypto/crypto_log.h>

#define UCP_CRYPTO_MIXED_FIX "Start every rank with 'ucx-crypto run'"
#define UCP_CRYPTO_PROBE_SEC 6

static void ucp_crypto_on_terminate(int signal)
{
    static const char text[] =
            "ucx-crypto: the job was ended during MPI_Init. If a rank reports another "
            "pml or an unreachable peer, it runs without the "
            "plugin. " UCP_CRYPTO_MIXED_FIX "\n";

    if (write(STDERR_FILENO, text, sizeof(text) - 1) < 0) {
        /* nowhere to say so */
    }
    raise(signal);
}

static void ucp_crypto_swap_handler(sighandler_t from, sighandler_t to)
{
    const struct sigaction action = {.sa_handler = to,
                                     .sa_flags   = (to == SIG_DFL) ? 0 : SA_RESETHAND};
    struct sigaction current;

    if ((sigaction(SIGTERM, NULL, &current) == 0) && (current.sa_handler == from)) {
        sigaction(SIGTERM, &action, NULL);
    }
}

/* A rank without the plugin can abort while we still wait in MPI_Init, and then all
 * that we get is the launcher's SIGTERM. A handler of the program's own stays. */
void ucp_crypto_guard_watch_init(bool on)
{
    ucp_crypto_swap_handler(on ? SIG_DFL : ucp_crypto_on_terminate,
                            on ? ucp_crypto_on_terminate : SIG_DFL);
}

typedef struct {
    int peer;
    sem_t done;
} ucp_crypto_probe_t;

static void ucp_crypto_stop_for_peer(int peer)
{
    uct_crypto_stop("rank %d does not offer the crypto transport on any network "
                    "that this host has. " UCP_CRYPTO_MIXED_FIX,
                    peer);
}

/* Open MPI 5 waits for ever for a UCX address that a rank never published. Counting
 * short waits, not the clock, lets the job be suspended meanwhile. */
static void *ucp_crypto_watch_probe(void *arg)
{
    ucp_crypto_probe_t *probe = arg;
    struct timespec until;

    for (int i = 0; i < UCP_CRYPTO_PROBE_SEC; ++i) {
        clock_gettime(CLOCK_REALTIME, &until);
        ++until.tv_sec;
        if (TEMP_FAILURE_RETRY(sem_timedwait(&probe->done, &until)) == 0) {
            return NULL;
        }
    }
    ucp_crypto_stop_for_peer(probe->peer);
    return NULL;
}

/* Preparing a send makes Open MPI create the endpoint. Nothing is sent. */
static void ucp_crypto_ompi_reach(void *world, int peer)
{
    int (*send_init)(const void *, int, void *, int, int, void *,
                     void **)    = ucp_crypto_mpi_symbol("PMPI_Send_init");
    int (*request_free)(void **) = ucp_crypto_mpi_symbol("PMPI_Request_free");
    ucp_crypto_probe_t probe     = {.peer = peer};
    pthread_t watcher;
    bool watched;
    void *request;

    sem_init(&probe.done, 0, 0);
    watched = (pthread_create(&watcher, NULL, ucp_crypto_watch_probe, &probe) == 0);
    if (send_init("", 0, ucp_crypto_mpi_symbol("ompi_mpi_byte"), peer, 0, world,
                  &request) != 0) {
        ucp_crypto_stop_for_peer(peer);
    }

    request_free(&request);
    sem_post(&probe.done);
    if (watched) {
        pthread_join(watcher, NULL);
    }
}

/* By default MPI_Init gathers every rank's address. A site that fetches them on demand
 * may have to wait for one, and has chosen not to. */
static bool ucp_crypto_ompi_has_addresses(void)
{
    const bool *on_demand = ucp_crypto_find_symbol("opal_pmix_base_async_modex");
    const bool *gathered  = ucp_crypto_find_symbol("opal_pmix_collect_all_data");

    return (on_demand != NULL) && !*on_demand && (gathered != NULL) && *gathered;
}

/* If the groups are mixed, some rank with the plugin is followed by one without. That
 * one may be on the same host, where it can be reached, so try a distant rank too.
 * MPICH creates all its endpoints in MPI_Init, and needs no such check. */
void ucp_crypto_guard_check_peers(void)
{
    int (*comm_rank)(void *, int *) = ucp_crypto_mpi_symbol("PMPI_Comm_rank");
    int (*comm_size)(void *, int *) = ucp_crypto_mpi_symbol("PMPI_Comm_size");
    int (*get_handler)(void *,
                       void **)     = ucp_crypto_mpi_symbol("PMPI_Comm_get_errhandler");
    int (*set_handler)(void *,
                       void *)      = ucp_crypto_mpi_symbol("PMPI_Comm_set_errhandler");
    int (*free_handler)(void **)    = ucp_crypto_mpi_symbol("PMPI_Errhandler_free");
    void *world = ucp_crypto_find_symbol("ompi_mpi_comm_world"), *handler;
    int rank, size;

    if ((world == NULL) || !ucp_crypto_ompi_has_addresses() ||
        (comm_rank(world, &rank) != 0) || (comm_size(world, &size) != 0) ||
        (get_handler(world, &handler) != 0)) {
        return;
    }

    set_handler(world, ucp_crypto_mpi_symbol("ompi_mpi_errors_return"));
    ucp_crypto_ompi_reach(world, (rank + 1) % size);
    ucp_crypto_ompi_reach(world, (rank + (size / 2)) % size);
    set_handler(world, handler);
    free_handler(&handler);
}
