/* Finds the MPI library in the process, without being built against any. */

#ifndef UCP_CRYPTO_SYMBOLS_H_
#define UCP_CRYPTO_SYMBOLS_H_

#include <stdint.h>

/* An int in MPICH and a pointer in Open MPI. Either takes one register or stack slot on
 * the 64-bit ABIs that UCX supports, so it can be passed on as this. */
typedef uintptr_t ucp_crypto_handle_t;

/* Looks in every loaded library but the caller's. NULL if none has it. */
void *ucp_crypto_find_symbol(const char *name);

/* The same, but stops the process if none has it. */
void *ucp_crypto_mpi_symbol(const char *name);

#endif
