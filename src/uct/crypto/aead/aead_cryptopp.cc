// AES-GCM from Crypto++. No exception gets past this file.

extern "C" {
#include "aead.h"
}

#include <cryptopp/aes.h>
#include <cryptopp/cryptlib.h>
#include <cryptopp/gcm.h>
#include <cstdio>

namespace
{

// Crypto++ wipes both when they are destroyed.
struct Context {
    CryptoPP::GCM<CryptoPP::AES>::Encryption sealer;
    CryptoPP::GCM<CryptoPP::AES>::Decryption opener;
    size_t key_length = 0;
};

template <typename Step> bool attempt(Step step) noexcept
{
    try {
        return step();
    } catch (...) {
        return false;
    }
}

const char *probe()
{
    static char version[16];
    static const int length = std::snprintf(version, sizeof(version), "%d.%d",
                                            CryptoPP::LibraryVersion() / 100,
                                            CryptoPP::LibraryVersion() / 10 % 10);

    return (length > 0) ? version : nullptr;
}

void *create(uct_crypto_cipher_t cipher)
{
    Context *context = nullptr;

    attempt([&] {
        context             = new Context;
        context->key_length = uct_crypto_cipher_key_length(cipher);
        return true;
    });
    return context;
}

void destroy(void *ctx)
{
    delete static_cast<Context *>(ctx);
}

// It takes no key without a nonce. Each message replaces this one.
bool set_key(void *ctx, const uint8_t *key)
{
    const uint8_t unused[UCT_CRYPTO_NONCE_LEN] = {};
    auto *context                              = static_cast<Context *>(ctx);

    return attempt([&] {
        context->sealer.SetKeyWithIV(key, context->key_length, unused, sizeof(unused));
        context->opener.SetKeyWithIV(key, context->key_length, unused, sizeof(unused));
        return true;
    });
}

bool seal(void *ctx, const uint8_t *nonce, const uint8_t *aad, size_t aad_length,
          const iovec *iov, size_t iovcnt, uint8_t *out)
{
    auto &sealer = static_cast<Context *>(ctx)->sealer;

    return attempt([&] {
        sealer.Resynchronize(nonce, UCT_CRYPTO_NONCE_LEN);
        sealer.Update(aad, aad_length);
        for (size_t i = 0; i < iovcnt; ++i) {
            sealer.ProcessData(out, static_cast<const uint8_t *>(iov[i].iov_base),
                               iov[i].iov_len);
            out += iov[i].iov_len;
        }
        sealer.TruncatedFinal(out, UCT_CRYPTO_TAG_LEN);
        return true;
    });
}

bool open(void *ctx, const uint8_t *nonce, const uint8_t *aad, size_t aad_length,
          const uint8_t *in, size_t length, uint8_t *out)
{
    return attempt([&] {
        return static_cast<Context *>(ctx)->opener.DecryptAndVerify(
                out, in + length, UCT_CRYPTO_TAG_LEN, nonce, UCT_CRYPTO_NONCE_LEN, aad,
                aad_length, in, length);
    });
}

} // namespace

const uct_crypto_aead_t uct_crypto_aead_module = {
        UCT_CRYPTO_LIB_CRYPTOPP, false, probe, create, destroy, set_key, seal, open};
