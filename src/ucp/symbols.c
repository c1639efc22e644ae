#include "symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <uct/crypto/crypto_log.h>

static bool ucp_crypto_is_ours(const void *symbol)
{
    Dl_info own, found;

    return (symbol != NULL) && dladdr(symbol, &found) &&
           dladdr((void *)ucp_crypto_is_ours, &own) &&
           (found.dli_fbase == own.dli_fbase);
}

static void *ucp_crypto_library_symbol(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = NULL;

    if (handle != NULL) {
        symbol = dlsym(handle, name);
        dlclose(handle);
    }

    return ucp_crypto_is_ours(symbol) ? NULL : symbol;
}

typedef struct {
    unsigned skip;
    char path[PATH_MAX];
} ucp_crypto_library_t;

static int ucp_crypto_library_visit(struct dl_phdr_info *info, size_t size, void *arg)
{
    ucp_crypto_library_t *library = arg;

    return (library->skip-- == 0) &&
           (snprintf(library->path, sizeof(library->path), "%s", info->dlpi_name) >= 0);
}

/* By way of a copy: another thread may unload the library, and dlopen() cannot be
 * called under the lock that prevents that. */
static bool ucp_crypto_library_at(unsigned index, ucp_crypto_library_t *library)
{
    library->skip = index;
    return dl_iterate_phdr(ucp_crypto_library_visit, library) != 0;
}

/* An interpreter loads MPI outside the global scope, so then ask each library. */
void *ucp_crypto_find_symbol(const char *name)
{
    /* A function must come after us, since a tool in front of us calls us. Open MPI's
     * handles may have been copied into the program. */
    void *symbol = dlsym((strncmp(name, "ompi_", 5) == 0) ? RTLD_DEFAULT : RTLD_NEXT,
                         name);
    ucp_crypto_library_t library;

    for (unsigned i = 0; (symbol == NULL) && ucp_crypto_library_at(i, &library); ++i) {
        symbol = ucp_crypto_library_symbol(
                (library.path[0] == '\0') ? NULL : library.path, name);
    }
    return symbol;
}

void *ucp_crypto_mpi_symbol(const char *name)
{
    void *symbol = ucp_crypto_find_symbol(name);

    if (symbol == NULL) {
        uct_crypto_stop("no loaded library has %s. Use Open MPI 4 or 5, or MPICH",
                        name);
    }
    return symbol;
}
