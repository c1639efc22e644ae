/*
 * libucx-crypto-coll.so: stands in front of MPI's collectives, under their profiling
 * names too, which Fortran bindings call. It links no MPI, because it is preloaded into
 * shells as well, and loads the module for the process's own on the first call.
 */

#include "module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <uct/crypto/crypto_log.h>
#include <uct/crypto/crypto_settings.h>

static const coll_module_t *coll_module;

/* The module's own calls, and those of a profiling tool behind us, go straight on. */
static __thread bool coll_is_inside __attribute__((tls_model("initial-exec")));

static void coll_load_module(void)
{
    const char *abi = (ucp_crypto_find_symbol("ompi_mpi_comm_world") != NULL)
                              ? "openmpi"
                              : "mpich";
    uct_crypto_settings_t *settings = uct_crypto_settings_read();
    char folder[PATH_MAX], path[PATH_MAX];
    Dl_info own, mpi;
    void *module;

    if ((settings == NULL) || !dladdr((void *)coll_load_module, &own) ||
        !dladdr(ucp_crypto_mpi_symbol("PMPI_Comm_rank"), &mpi)) {
        uct_crypto_stop("the collectives cannot start");
    }

    /* The module names no library, and an interpreter keeps MPI's symbols private. */
    dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    ucs_strncpy_safe(folder, own.dli_fname, sizeof(folder));
    snprintf(path, sizeof(path), "%s/ucx-crypto-coll-%s.so", dirname(folder), abi);
    module      = dlopen(path, RTLD_NOW);
    coll_module = (module == NULL) ? NULL : dlsym(module, "ucx_crypto_coll_module");
    if (coll_module == NULL) {
        uct_crypto_stop("there are no collectives for this MPI: %s. Build ucx-crypto "
                        "with --with-%s, or leave out --coll",
                        dlerror(), abi);
    }

    coll_module->init(settings->allreduce);
    uct_config_release(settings);
}

#define COLL_WRAP_ONE(_name, _op, _params, _args)                 \
    __attribute__((visibility("default"))) int _name _params;     \
    int _name _params                                             \
    {                                                             \
        static __typeof__(&(_name)) _Atomic next;                 \
        int result;                                               \
                                                                  \
        if (next == NULL) {                                       \
            pthread_once(&coll_once, coll_load_module);           \
            next = ucp_crypto_mpi_symbol(#_name);                 \
        }                                                         \
        if (coll_is_inside) {                                     \
            return next _args;                                    \
        }                                                         \
                                                                  \
        coll_is_inside = true;                                    \
        result         = coll_module->_op _args ? 0 : next _args; \
        coll_is_inside = false;                                   \
        return result;                                            \
    }

#define COLL_WRAP(_name, _op, _params, _args)       \
    COLL_WRAP_ONE(MPI_##_name, _op, _params, _args) \
    COLL_WRAP_ONE(PMPI_##_name, _op, _params, _args)

static pthread_once_t coll_once = PTHREAD_ONCE_INIT;

COLL_WRAP(Allreduce, allreduce,
          (const void *in, void *out, int count, ucp_crypto_handle_t type,
           ucp_crypto_handle_t op, ucp_crypto_handle_t comm),
          (in, out, count, type, op, comm))

COLL_WRAP(Allgather, allgather,
          (const void *in, int in_count, ucp_crypto_handle_t in_type, void *out,
           int out_count, ucp_crypto_handle_t out_type, ucp_crypto_handle_t comm),
          (in, in_count, in_type, out, out_count, out_type, comm))
