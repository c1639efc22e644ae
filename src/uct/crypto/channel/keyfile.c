#include "keyfile.h"

#include "record.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define UCT_CRYPTO_KEYFILE_MAX 1024
#define UCT_CRYPTO_BLANKS      " \t\r\n"
#define UCT_CRYPTO_UTF8_BOM    "\xef\xbb\xbf"

/* By statfs(2) type. FUSE does not tell what is behind it, so it counts. */
static const struct {
    uint32_t type;
    const char *name;
} uct_crypto_network_fs[] = {
        {0x00006969, "NFS"},      {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"},
        {0x19830326, "BeeGFS"},   {0x00c36400, "CephFS"}, {0xaad7aaea, "PanFS"},
        {0x20030528, "OrangeFS"}, {0x18031977, "WekaFS"}, {0x0000517b, "SMB"},
        {0xff534d42, "CIFS"},     {0xfe534d42, "SMB2"},   {0x5346414f, "AFS"},
        {0x6b414653, "AFS"},      {0x73757245, "Coda"},   {0x01161970, "GFS2"},
        {0x7461636f, "OCFS2"},    {0x65735546, "FUSE"},
};

static bool __attribute__((format(printf, 2, 3)))
uct_crypto_keyfile_refuse(uct_crypto_key_error_t *error, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(error->text, sizeof(error->text), format, args);
    va_end(args);
    return false;
}

bool uct_crypto_keyfile_check_fs(int fd, const char *path,
                                 uct_crypto_key_error_t *error)
{
    const size_t count = sizeof(uct_crypto_network_fs) / sizeof(*uct_crypto_network_fs);
    struct statfs fs;

    if (fstatfs(fd, &fs) != 0) {
        return uct_crypto_keyfile_refuse(
                error, "cannot tell which file system holds '%s': %m", path);
    }

    for (size_t i = 0; i < count; ++i) {
        if ((uint32_t)fs.f_type == uct_crypto_network_fs[i].type) {
            return uct_crypto_keyfile_refuse(
                    error,
                    "the key file '%s' is on a network file system (%s), so "
                    "the key would cross the network. Run 'ucx-crypto keygen "
                    "--hosts HOST,... LOCAL_PATH' and set UCX_CRYPTO_KEY_FILE "
                    "to that path, or set UCX_CRYPTO_TRUST_FS=y if the file "
                    "system's traffic is protected",
                    path, uct_crypto_network_fs[i].name);
        }
    }
    return true;
}

/* Root may share a key with a group, as a Kubernetes Secret does. */
static bool uct_crypto_keyfile_check_access(int fd, const char *path,
                                            uct_crypto_key_error_t *error)
{
    struct stat st;

    if ((fstat(fd, &st) != 0) || !S_ISREG(st.st_mode)) {
        return uct_crypto_keyfile_refuse(
                error,
                "the key file '%s' is not a regular file. Set "
                "UCX_CRYPTO_KEY_FILE to a file made by 'ucx-crypto keygen'",
                path);
    }

    if (st.st_mode & (S_IRWXO | S_IWGRP | ((st.st_uid == 0) ? 0 : S_IRGRP))) {
        return uct_crypto_keyfile_refuse(
                error,
                "other users can read or change the key file '%s' (mode %04o). "
                "Run 'chmod 600' on it, or make a new key with 'ucx-crypto "
                "keygen --force'",
                path, st.st_mode & ALLPERMS);
    }
    return true;
}

static bool uct_crypto_keyfile_parse(char *text, uint8_t *key)
{
    static const uint8_t zeros[UCT_CRYPTO_PSK_LEN];
    size_t length = 0;
    char *digits, *rest;

    if (strncmp(text, UCT_CRYPTO_UTF8_BOM, strlen(UCT_CRYPTO_UTF8_BOM)) == 0) {
        text += strlen(UCT_CRYPTO_UTF8_BOM);
    }

    digits = strtok_r(text, UCT_CRYPTO_BLANKS, &rest);
    return (digits != NULL) && (strtok_r(NULL, UCT_CRYPTO_BLANKS, &rest) == NULL) &&
           OPENSSL_hexstr2buf_ex(key, UCT_CRYPTO_PSK_LEN, &length, digits, '\0') &&
           (length == UCT_CRYPTO_PSK_LEN) && (CRYPTO_memcmp(key, zeros, length) != 0);
}

bool uct_crypto_keyfile_read(int fd, uint8_t *key)
{
    char text[UCT_CRYPTO_KEYFILE_MAX + 1] = {0};
    size_t length                         = 0;
    ssize_t count;
    bool ok;

    while ((count = TEMP_FAILURE_RETRY(
                    read(fd, text + length, UCT_CRYPTO_KEYFILE_MAX - length))) > 0) {
        length += count;
    }

    ok = (count == 0) && (length < UCT_CRYPTO_KEYFILE_MAX) &&
         (strlen(text) == length) && uct_crypto_keyfile_parse(text, key);
    OPENSSL_cleanse(text, sizeof(text));
    if (!ok) {
        OPENSSL_cleanse(key, UCT_CRYPTO_PSK_LEN);
        ERR_clear_error();
    }
    return ok;
}

bool uct_crypto_keyfile_load(const char *path, bool trust_fs, uint8_t *key,
                             uct_crypto_key_error_t *error)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool ok;

    if (fd < 0) {
        return uct_crypto_keyfile_refuse(
                error,
                "cannot open the key file '%s': %m. Make one with 'ucx-crypto "
                "keygen', or set UCX_CRYPTO_KEY_FILE",
                path);
    }

    ok = (trust_fs || uct_crypto_keyfile_check_fs(fd, path, error)) &&
         uct_crypto_keyfile_check_access(fd, path, error) &&
         (uct_crypto_keyfile_read(fd, key) ||
          uct_crypto_keyfile_refuse(
                  error,
                  "the key file '%s' does not hold a key: 64 hex digits, not "
                  "all zero, as plain text. Make one with 'ucx-crypto keygen "
                  "--force'",
                  path));
    close(fd);
    return ok;
}

bool uct_crypto_key_fingerprint(const uint8_t *key, char *text)
{
    uint64_t digest = 0;
    bool ok = uct_crypto_derive(key, "ucx-crypto fingerprint", &digest, sizeof(digest));

    snprintf(text, UCT_CRYPTO_FINGERPRINT_SIZE, "%016" PRIx64, be64toh(digest));
    return ok;
}

bool uct_crypto_key_derive(uint8_t *key, const char *purpose)
{
    uint8_t derived[UCT_CRYPTO_PSK_LEN] = {0};
    char label[256];
    bool ok = (strlen(purpose) <= 200) &&
              (snprintf(label, sizeof(label), "ucx-crypto key for %s", purpose) > 0) &&
              uct_crypto_derive(key, label, derived, sizeof(derived));

    memcpy(key, derived, sizeof(derived));
    OPENSSL_cleanse(derived, sizeof(derived));
    return ok;
}
