/* Choice of the cipher library. */

#include "aead.h"

#include <dlfcn.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>

const char *uct_crypto_cipher_names[] = {
        [UCT_CRYPTO_AES256GCM]   = "aes256gcm",
        [UCT_CRYPTO_AES128GCM]   = "aes128gcm",
        [UCT_CRYPTO_CIPHER_LAST] = NULL,
};

const char *uct_crypto_lib_names[] = {
        [UCT_CRYPTO_LIB_AUTO] = "auto",       [UCT_CRYPTO_LIB_OPENSSL] = "openssl",
        [UCT_CRYPTO_LIB_IPSECMB] = "ipsecmb", [UCT_CRYPTO_LIB_BORINGSSL] = "boringssl",
        [UCT_CRYPTO_LIB_SODIUM] = "sodium",   [UCT_CRYPTO_LIB_CRYPTOPP] = "cryptopp",
        [UCT_CRYPTO_LIB_LAST] = NULL,
};

const char *uct_crypto_aead_folder = "/nonexistent";

/* These back ends are modules, so that only a process that uses one loads its library.
 * They stay loaded. */
static const uct_crypto_aead_t *uct_crypto_aead_load(uct_crypto_lib_id_t id)
{
    int flags = RTLD_NOW | RTLD_LOCAL;
    char path[PATH_MAX];
    void *module;

    /* BoringSSL has OpenSSL's names, so it must see its own symbols first. A sanitizer
     * ends a process that asks for that. */
    if (id == UCT_CRYPTO_LIB_BORINGSSL) {
        if (dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != NULL) {
            return NULL;
        }
        flags |= RTLD_DEEPBIND;
    }

    snprintf(path, sizeof(path), "%s/ucx-crypto-%s.so", uct_crypto_aead_folder,
             uct_crypto_lib_names[id]);
    module = dlopen(path, flags);
    return (module == NULL) ? NULL : dlsym(module, "uct_crypto_aead_module");
}

static const uct_crypto_aead_t *uct_crypto_aead_get(uct_crypto_lib_id_t id)
{
    const uct_crypto_aead_t *aead = NULL;

    if (id == UCT_CRYPTO_LIB_OPENSSL) {
        aead = &uct_crypto_aead_openssl;
    } else if (id != UCT_CRYPTO_LIB_IPSECMB) {
        aead = uct_crypto_aead_load(id);
    } else {
#ifdef HAVE_IPSECMB
        aead = &uct_crypto_aead_ipsecmb;
#endif
    }
    return ((aead != NULL) && (aead->probe() != NULL)) ? aead : NULL;
}

bool uct_crypto_aead_uses_vaes(const uct_crypto_aead_t *aead)
{
    return (aead != NULL) && (strstr(aead->probe(), "vaes") != NULL);
}

/* VAES doubles the speed, or more. Among equals, intel-ipsec-mb costs least per
 * message. libsodium and Crypto++ have no VAES code. */
static const uct_crypto_aead_t *uct_crypto_aead_fastest(void)
{
    const uct_crypto_aead_t *ipsecmb = uct_crypto_aead_get(UCT_CRYPTO_LIB_IPSECMB);

#ifdef HAVE_BORINGSSL_VAES
    if (!uct_crypto_aead_uses_vaes(ipsecmb)) {
        const uct_crypto_aead_t *boring = uct_crypto_aead_get(UCT_CRYPTO_LIB_BORINGSSL);

        if (uct_crypto_aead_uses_vaes(boring)) {
            return boring;
        }
    }
#endif
    return (ipsecmb != NULL) ? ipsecmb : &uct_crypto_aead_openssl;
}

const uct_crypto_aead_t *uct_crypto_aead_find(uct_crypto_lib_id_t id)
{
    if (id != UCT_CRYPTO_LIB_AUTO) {
        return uct_crypto_aead_get(id);
    }

    /* OpenSSL turns this property on by itself on a host in FIPS mode, once it
     * has read its configuration. */
    return (OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL) &&
            EVP_default_properties_is_fips_enabled(NULL))
                   ? &uct_crypto_aead_openssl
                   : uct_crypto_aead_fastest();
}
