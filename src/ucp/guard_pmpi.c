/*
 * The MPI calls that a preloaded plugin stands in front of. Each has its profiling
 * name too, which Fortran bindings and tools call.
 */

#include "guard.h"

#include <stdatomic.h>
#include <uct/crypto/crypto_log.h>

/* What a call leaves the application with. MPICH opens its network only for the second.
 */
typedef enum {
    UCP_CRYPTO_SESSION,
    UCP_CRYPTO_COMMUNICATOR,
    UCP_CRYPTO_WORLD
} ucp_crypto_stage_t;

/* A profiling tool's MPI_Init calls PMPI_Init, so the wrappers can nest. */
static __thread unsigned ucp_crypto_init_depth;

static unsigned ucp_crypto_before_init(void)
{
    if ((ucp_crypto_init_depth++ == 0) && ucp_crypto_guard_update()) {
        ucp_crypto_guard_watch_init(true);
    }
    return ucp_crypto_guard_ifaces_opened();
}

/* An MPICH that has no other network. Any other MPI is judged at once, when all ranks
 * stop alike: its launcher may not end those that wait for a stopped one. */
static bool ucp_crypto_opens_ucx_later(ucp_crypto_stage_t stage)
{
    int (*get_version)(char *,
                       int *) = ucp_crypto_mpi_symbol("PMPI_Get_library_version");
    char text[8192]           = ""; /* MPICH's limit, and more than Open MPI's */

    return (stage == UCP_CRYPTO_SESSION) && (get_version(text, &(int){0}) == 0) &&
           (strstr(text, "\tch4:ucx\n") != NULL);
}

/* No data of the application's has been sent when initialization returns. */
static void ucp_crypto_after_init(unsigned ifaces_before, int result,
                                  ucp_crypto_stage_t stage)
{
    static atomic_bool passed;
    bool is_outermost = (--ucp_crypto_init_depth == 0);

    if (!ucp_crypto_guard_is_on()) {
        return;
    }

    passed = passed || (ucp_crypto_guard_ifaces_opened() > ifaces_before);
    if (!passed && (result == 0) && !ucp_crypto_opens_ucx_later(stage)) {
        uct_crypto_stop("this MPI library did not open the crypto transport, so "
                        "it would send in plaintext or not at all. Use Open MPI "
                        "with its ucx component or MPICH with ch4:ucx, and check "
                        "that UCX_NET_DEVICES names a device of this host");
    }

    if (is_outermost) {
        if ((stage == UCP_CRYPTO_WORLD) && (result == 0)) {
            ucp_crypto_guard_check_peers();
        }
        ucp_crypto_guard_watch_init(false);
    }
}

/* Only the root's commands count; the others may pass anything. */
static void ucp_crypto_check_spawn(int count, const char *const *commands, int root,
                                   ucp_crypto_handle_t comm)
{
    int (*comm_rank)(ucp_crypto_handle_t,
                     int *) = ucp_crypto_mpi_symbol("PMPI_Comm_rank");
    int rank;

    if (!ucp_crypto_guard_is_on() || (comm_rank(comm, &rank) != 0) || (rank != root)) {
        return;
    }

    for (int i = 0; i < count; ++i) {
        if (strcmp(ucs_basename(commands[i]), "ucx-crypto") != 0) {
            uct_crypto_stop("MPI_Comm_spawn would start '%s' without encryption. "
                            "Spawn 'ucx-crypto' with the arguments 'run' and '%s'",
                            commands[i], commands[i]);
        }
    }
}

#define UCP_CRYPTO_WRAP_ONE(_name, _params, _args, _before, _after) \
    __attribute__((visibility("default"))) int _name _params;       \
    int _name _params                                               \
    {                                                               \
        __typeof__(&(_name)) next = ucp_crypto_mpi_symbol(#_name);  \
        int result;                                                 \
                                                                    \
        _before;                                                    \
        result = next _args;                                        \
        _after;                                                     \
        return result;                                              \
    }

#define UCP_CRYPTO_WRAP(_name, _params, _args, _before, _after)       \
    UCP_CRYPTO_WRAP_ONE(MPI_##_name, _params, _args, _before, _after) \
    UCP_CRYPTO_WRAP_ONE(PMPI_##_name, _params, _args, _before, _after)

#define UCP_CRYPTO_WRAP_INIT(_name, _stage, _params, _args)                            \
    UCP_CRYPTO_WRAP(_name, _params, _args, unsigned ifaces = ucp_crypto_before_init(), \
                    ucp_crypto_after_init(ifaces, result, _stage))

UCP_CRYPTO_WRAP_INIT(Init, UCP_CRYPTO_WORLD, (int *argc, char ***argv), (argc, argv))

UCP_CRYPTO_WRAP_INIT(Init_thread, UCP_CRYPTO_WORLD,
                     (int *argc, char ***argv, int required, int *provided),
                     (argc, argv, required, provided))

UCP_CRYPTO_WRAP_INIT(Session_init, UCP_CRYPTO_SESSION,
                     (ucp_crypto_handle_t info, ucp_crypto_handle_t handler,
                      void *session),
                     (info, handler, session))

UCP_CRYPTO_WRAP_INIT(Comm_create_from_group, UCP_CRYPTO_COMMUNICATOR,
                     (ucp_crypto_handle_t group, const char *tag,
                      ucp_crypto_handle_t info, ucp_crypto_handle_t handler,
                      void *comm),
                     (group, tag, info, handler, comm))

UCP_CRYPTO_WRAP_INIT(Intercomm_create_from_groups, UCP_CRYPTO_COMMUNICATOR,
                     (ucp_crypto_handle_t group, int leader, ucp_crypto_handle_t other,
                      int other_leader, const char *tag, ucp_crypto_handle_t info,
                      ucp_crypto_handle_t handler, void *comm),
                     (group, leader, other, other_leader, tag, info, handler, comm))

UCP_CRYPTO_WRAP(Comm_spawn,
                (const char *command, char **argv, int processes,
                 ucp_crypto_handle_t info, int root, ucp_crypto_handle_t comm,
                 void *intercomm, int *errors),
                (command, argv, processes, info, root, comm, intercomm, errors),
                ucp_crypto_check_spawn(1, &command, root, comm), (void)0)

UCP_CRYPTO_WRAP(Comm_spawn_multiple,
                (int count, const char **commands, char ***argvs, const int *processes,
                 const void *infos, int root, ucp_crypto_handle_t comm, void *intercomm,
                 int *errors),
                (count, commands, argvs, processes, infos, root, comm, intercomm,
                 errors),
                ucp_crypto_check_spawn(count, commands, root, comm), (void)0)
