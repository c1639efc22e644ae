// The handshake and the records, with no UCX and no network.

#include "side.h"

#include <functional>
#include <set>
#include <sys/wait.h>

namespace
{

// Runs a handshake, and returns its frames as they were sent.
std::vector<Bytes> shake(Side &initiator, Side &acceptor,
                         const std::function<void(size_t, Bytes &)> &network = nullptr)
{
    std::vector<Bytes> frames;
    Bytes frame = initiator.step({});

    for (Side *next = &acceptor;
         !frame.empty() && (next->status == UCT_CRYPTO_HANDSHAKE_MORE);
         next = (next == &acceptor) ? &initiator : &acceptor) {
        frames.push_back(frame);
        if (network) {
            network(frames.size() - 1, frame);
        }
        frame = next->step(frame);
    }
    return frames;
}

class Channel : public testing::Test
{
protected:
    void SetUp() override
    {
        frames = shake(initiator, acceptor);
        ASSERT_TRUE(initiator.done() && acceptor.done());
    }

    Side initiator{true,
                   {1, UCT_CRYPTO_AES256GCM, UCT_CRYPTO_MIN_REKEY_LOG2,
                    UCT_CRYPTO_LIB_OPENSSL}};
    Side acceptor{false};
    std::vector<Bytes> frames;
    const Bytes message = random_bytes(40, 7);
};

TEST_F(Channel, AuthenticatesBothIdsInThreeFrames)
{
    EXPECT_EQ(frames.size(), 3U);
    EXPECT_EQ(initiator.output.peer_id, acceptor_id);
    EXPECT_EQ(acceptor.output.peer_id, initiator_id);
}

TEST_F(Channel, NeverRepeatsAKeyAndNonceOrOverusesAKey)
{
    std::map<Bytes, size_t> blocks_by_key;
    std::set<std::pair<Bytes, uint64_t>> used;
    std::mt19937 random(1);

    for (unsigned round = 0; round < 600; ++round) {
        Side &from = (random() % 2) ? initiator : acceptor;
        Side &to   = (&from == &initiator) ? acceptor : initiator;
        Bytes text = random_bytes(1 + (random() % (1U << (round % 20))), round);

        ASSERT_EQ(to.open(from.seal(text)), text) << round;

        Bytes key(from.tx.keys->epoch.key,
                  from.tx.keys->epoch.key + UCT_CRYPTO_MAX_KEY_LEN);
        ASSERT_TRUE(used.emplace(key, from.tx.counter).second);
        blocks_by_key[key] += 1 + ((text.size() + 15) / 16);
        ASSERT_LE(blocks_by_key[key] * 16, 1U << UCT_CRYPTO_MIN_REKEY_LOG2);
    }
    EXPECT_GT(blocks_by_key.size(), 10U);
}

TEST_F(Channel, RejectsAReplayedRecord)
{
    Bytes frame = initiator.seal(message);

    EXPECT_EQ(acceptor.open(frame), message);
    EXPECT_EQ(acceptor.open(frame), Bytes());
}

TEST_F(Channel, RejectsARecordOutOfTurn)
{
    initiator.seal(message);
    EXPECT_EQ(acceptor.open(initiator.seal(message)), Bytes());
}

TEST_F(Channel, RejectsAReflectedRecord)
{
    EXPECT_EQ(initiator.open(initiator.seal(message)), Bytes());
}

TEST_F(Channel, RejectsARecordOfAnotherChannel)
{
    Side other_initiator(true), other_acceptor(false);

    shake(other_initiator, other_acceptor);
    EXPECT_EQ(acceptor.open(other_initiator.seal(message)), Bytes());
}

TEST_F(Channel, RejectsARecordWithAnyByteChanged)
{
    for (size_t i = 0; i < message.size() + UCT_CRYPTO_RECORD_OVERHEAD; ++i) {
        Bytes frame = initiator.seal(message);

        frame[i] ^= 0x10;
        EXPECT_EQ(acceptor.open(frame), Bytes()) << i;
    }
    EXPECT_EQ(acceptor.open(initiator.seal(message)), message);
}

TEST_F(Channel, SealsNothingFromANullBuffer)
{
    Bytes frame(10000 + UCT_CRYPTO_RECORD_OVERHEAD), nonce(UCT_CRYPTO_NONCE_LEN);
    const iovec pieces[] = {{nullptr, 9999}, {nonce.data(), 1}};

    for (Side *side : {&initiator, &acceptor}) {
        EXPECT_FALSE(uct_crypto_record_seal(side->suite.aead, side->tx.ctx,
                                            nonce.data(), pieces, 2, 10000,
                                            frame.data()));
    }
}

TEST_F(Channel, GivesAReplayedHandshakeNoKeys)
{
    Side later(false);

    later.step(frames[0]);
    ASSERT_EQ(later.status, UCT_CRYPTO_HANDSHAKE_MORE);
    EXPECT_EQ(later.rx.ctx, nullptr);
    later.step(frames[2]);
    EXPECT_EQ(later.status, UCT_CRYPTO_HANDSHAKE_FAILED);
    EXPECT_EQ(later.rx.ctx, nullptr);
}

TEST_F(Channel, GivesAForkedChildNoNonce)
{
    // The second runs no fork handlers.
    for (pid_t (*split)() : {fork, _Fork}) {
        uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
        pid_t child = split();
        int status  = -1;

        if (child == 0) {
            _exit(uct_crypto_flow_claim(&initiator.tx, 1, nonce) ||
                  uct_crypto_flow_claim(&initiator.rx, 1, nonce));
        }
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
    }
    EXPECT_EQ(acceptor.open(initiator.seal(message)), message);
}

// TLS ignores the two version bytes in the header of a plaintext record, which is
// harmless: the keys still match.
TEST_F(Channel, FailsOrAgreesWhicheverHandshakeByteIsChanged)
{
    size_t survived = 0;

    for (size_t target = 0; target < frames.size(); ++target) {
        for (size_t i = 0; i < frames[target].size(); ++i) {
            Side a(true), b(false);

            shake(a, b, [&](size_t index, Bytes &frame) {
                frame[(index == target) ? i : 0] ^= (index == target);
            });
            if (b.done()) {
                ++survived;
                ASSERT_EQ(b.output.peer_id, initiator_id);
                ASSERT_EQ(b.open(a.seal(message)), message);
            }
        }
    }
    EXPECT_LE(survived, 4U);
}

TEST(Handshake, NamesWhatDiffers)
{
    const std::pair<std::function<void(Settings &)>, const char *> cases[] = {
            {[](Settings &s) { s.key_byte = 2; }, "different key"},
            {[](Settings &s) { s.cipher = UCT_CRYPTO_AES128GCM; }, "UCX_CRYPTO_CIPHER"},
            {[](Settings &s) { s.rekey_log2 = 30; }, "UCX_CRYPTO_REKEY"},
            {[](Settings &s) { s.target = 0x3333; }, "another process"}};

    for (const auto &[change, text] : cases) {
        Settings settings;

        change(settings);
        Side initiator(true, settings), acceptor(false);
        shake(initiator, acceptor);
        ASSERT_EQ(initiator.status, UCT_CRYPTO_HANDSHAKE_FAILED);
        ASSERT_EQ(acceptor.status, UCT_CRYPTO_HANDSHAKE_FAILED);
        EXPECT_NE(strstr(initiator.output.failure, text), nullptr)
                << initiator.output.failure;
    }
}

TEST(Handshake, NamesAnotherVersion)
{
    const uint8_t identity[] = {UCT_CRYPTO_WIRE_VERSION, UCT_CRYPTO_AES256GCM,
                                UCT_CRYPTO_MIN_REKEY_LOG2, 0x11, 0x11};
    Side initiator(true), acceptor(false);

    shake(initiator, acceptor, [&](size_t index, Bytes &frame) {
        if (index == 0) {
            ++*std::find_end(frame.begin(), frame.end(), identity, std::end(identity));
        }
    });
    ASSERT_EQ(initiator.status, UCT_CRYPTO_HANDSHAKE_FAILED);
    EXPECT_NE(strstr(initiator.output.failure, "another version"), nullptr);
}

} // namespace
