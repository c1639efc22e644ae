/* The key file: 64 hex digits, private, on a local file system. */

#ifndef UCT_CRYPTO_KEYFILE_H_
#define UCT_CRYPTO_KEYFILE_H_

#include "wire.h"

#include <limits.h>

/* The cause of a failure and its fix. Never holds the file's contents. */
typedef struct {
    char text[PATH_MAX + 512];
} uct_crypto_key_error_t;

bool uct_crypto_keyfile_load(const char *path, bool trust_fs, uint8_t *key,
                             uct_crypto_key_error_t *error);

/* Reads a key in the file's format from any descriptor, up to its end. */
bool uct_crypto_keyfile_read(int fd, uint8_t *key);

/* 16 hex digits that tell keys apart and reveal nothing of them. */
#define UCT_CRYPTO_FINGERPRINT_SIZE 17

bool uct_crypto_key_fingerprint(const uint8_t *key, char *text);

/* Replaces the key by one for this purpose alone, from which it cannot be found. */
bool uct_crypto_key_derive(uint8_t *key, const char *purpose);

/* Fails if `fd`, opened for `path`, is on a network file system. */
bool uct_crypto_keyfile_check_fs(int fd, const char *path,
                                 uct_crypto_key_error_t *error);

#endif
