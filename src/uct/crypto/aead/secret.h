/*
 * Memory for record keys. It is left out of core dumps, reads as zeros in a child
 * process however that was made, and is wiped when it is freed.
 */

#ifndef UCT_CRYPTO_SECRET_H_
#define UCT_CRYPTO_SECRET_H_

#include <stddef.h>

#define UCT_CRYPTO_SECRET_ALIGN    64
#define UCT_CRYPTO_SECRET_MAX_SIZE 4096

/* Zeroed and aligned, or NULL. */
void *uct_crypto_secret_alloc(size_t size);

/* Takes the size that was allocated. Accepts NULL. */
void uct_crypto_secret_free(void *memory, size_t size);

#endif
