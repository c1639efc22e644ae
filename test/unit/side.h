// One end of a channel, with no UCX and no network.

#ifndef TEST_SIDE_H_
#define TEST_SIDE_H_

#include "common.h"

extern "C" {
#include <uct/crypto/channel/handshake.h>
}

constexpr uint64_t initiator_id = 0x1111, acceptor_id = 0x2222;

struct Settings {
    uint8_t key_byte           = 1; // the key is this byte throughout
    uct_crypto_cipher_t cipher = UCT_CRYPTO_AES256GCM;
    unsigned rekey_log2        = UCT_CRYPTO_MIN_REKEY_LOG2;
    uct_crypto_lib_id_t lib    = UCT_CRYPTO_LIB_AUTO;
    uint64_t target            = acceptor_id;
};

struct Side {
    Side(bool is_initiator, const Settings &settings = {})
        : key(UCT_CRYPTO_PSK_LEN, settings.key_byte), suite{uct_crypto_aead_find(
                                                                    settings.lib),
                                                            settings.cipher,
                                                            settings.rekey_log2},
          credentials(uct_crypto_credentials_create(key.data(), &suite)),
          handshake(is_initiator
                            ? uct_crypto_handshake_initiate(credentials, initiator_id,
                                                            settings.target)
                            : uct_crypto_handshake_accept(credentials, acceptor_id))
    {
    }

    Side(const Side &)            = delete;
    Side &operator=(const Side &) = delete;

    ~Side()
    {
        uct_crypto_flow_cleanup(&tx);
        uct_crypto_flow_cleanup(&rx);
        uct_crypto_handshake_destroy(handshake);
        uct_crypto_credentials_destroy(credentials);
    }

    Bytes step(const Bytes &frame)
    {
        status = uct_crypto_handshake_step(handshake,
                                           frame.empty() ? nullptr : frame.data(),
                                           frame.size(), &tx, &rx, &output);
        return {output.frame, output.frame + output.length};
    }

    Bytes seal(Bytes message)
    {
        Bytes frame(message.size() + UCT_CRYPTO_RECORD_OVERHEAD);
        iovec piece = {message.data(), message.size()};
        uint8_t nonce[UCT_CRYPTO_NONCE_LEN];

        EXPECT_TRUE(uct_crypto_flow_claim(&tx, message.size(), nonce) &&
                    uct_crypto_record_seal(suite.aead, tx.ctx, nonce, &piece, 1,
                                           message.size(), frame.data()));
        return frame;
    }

    // Empty if the record is rejected.
    Bytes open(const Bytes &frame)
    {
        Bytes message(frame.size() - UCT_CRYPTO_RECORD_OVERHEAD);
        uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
        bool ok = uct_crypto_flow_claim(&rx, message.size(), nonce) &&
                  uct_crypto_record_open(suite.aead, rx.ctx, nonce, frame.data(),
                                         message.size(), message.data());

        return ok ? message : Bytes();
    }

    bool done() const
    {
        return status == UCT_CRYPTO_HANDSHAKE_DONE;
    }

    Bytes key;
    uct_crypto_suite_t suite;
    uct_crypto_credentials_t *credentials;
    uct_crypto_handshake_t *handshake;
    uct_crypto_handshake_status_t status = UCT_CRYPTO_HANDSHAKE_MORE;
    uct_crypto_handshake_output_t output = {};
    uct_crypto_flow_t tx = {}, rx = {};
};

#endif
