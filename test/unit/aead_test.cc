// The cipher back ends, against NIST's vectors and each other.

#include "common.h"

#include <fstream>
#include <map>
#include <memory>
#include <openssl/crypto.h>

extern "C" {
#include <uct/crypto/aead/aead.h>
}

namespace
{

class Cipher
{
public:
    Cipher(const uct_crypto_aead_t *aead, const Bytes &key)
        : aead_(aead), ctx_(aead->create((key.size() == 16) ? UCT_CRYPTO_AES128GCM
                                                            : UCT_CRYPTO_AES256GCM),
                            aead->destroy)
    {
        EXPECT_TRUE(aead->set_key(ctx_.get(), key.data()));
    }

    // Seals the text as pieces that end at `cuts`.
    Bytes seal(const Bytes &nonce, const Bytes &aad, Bytes text,
               std::vector<size_t> cuts = {})
    {
        Bytes sealed(text.size() + UCT_CRYPTO_TAG_LEN);
        std::vector<iovec> pieces;
        size_t start = 0;

        cuts.push_back(text.size());
        for (size_t cut : cuts) {
            pieces.push_back({text.data() + start, cut - start});
            start = cut;
        }
        EXPECT_TRUE(aead_->seal(ctx_.get(), nonce.data(), aad.data(), aad.size(),
                                pieces.data(), pieces.size(), sealed.data()));
        return sealed;
    }

    // In place. Leaves the text in `data`.
    bool open(const Bytes &nonce, const Bytes &aad, Bytes &data)
    {
        size_t length = data.size() - UCT_CRYPTO_TAG_LEN;
        bool ok       = aead_->open(ctx_.get(), nonce.data(), aad.data(), aad.size(),
                                    data.data(), length, data.data());

        data.resize(length);
        return ok;
    }

private:
    const uct_crypto_aead_t *aead_;
    std::unique_ptr<void, void (*)(void *)> ctx_;
};

using Vector = std::map<std::string, Bytes>;

// The vectors of a CAVP response file that have a 96-bit nonce and a 128-bit tag.
std::vector<Vector> read_vectors(const std::string &path)
{
    std::vector<Vector> all, wanted;
    std::ifstream file(path);
    std::string line;

    while (std::getline(file, line)) {
        std::istringstream words(line);
        std::string name, equals, hex;
        size_t length = 0;

        words >> name >> equals >> hex;
        if (name == "Count") {
            all.emplace_back();
        } else if (!all.empty() && !name.empty() && (name[0] != '[')) {
            Bytes &value = all.back()[name] = Bytes(hex.size() / 2);
            OPENSSL_hexstr2buf_ex(value.data(), value.size(), &length, hex.c_str(),
                                  '\0');
        }
    }

    std::copy_if(all.begin(), all.end(), std::back_inserter(wanted),
                 [](const Vector &v) {
                     return (v.at("IV").size() == UCT_CRYPTO_NONCE_LEN) &&
                            (v.at("Tag").size() == UCT_CRYPTO_TAG_LEN);
                 });
    return wanted;
}

class Aead : public testing::TestWithParam<uct_crypto_lib_id_t>
{
protected:
    void SetUp() override
    {
        if (const char *folder = getenv("TEST_MODULES")) {
            uct_crypto_aead_folder = folder;
        }
        aead = uct_crypto_aead_find(GetParam());
        if (aead == nullptr) {
            GTEST_SKIP()
                    << "this library is not in the build, or does not run on this CPU";
        }
    }

    const uct_crypto_aead_t *aead = nullptr;
};

TEST_P(Aead, PassesNistVectors)
{
    const char *folder = getenv("NIST_GCM_VECTORS");

    if (folder == nullptr) {
        GTEST_SKIP() << "NIST_GCM_VECTORS does not name a folder; ./setup test sets it";
    }

    for (const char *name : {"gcmEncryptExtIV128", "gcmEncryptExtIV256",
                             "gcmDecrypt128", "gcmDecrypt256"}) {
        std::vector<Vector> vectors = read_vectors(std::string(folder) + "/" + name +
                                                   ".rsp");

        ASSERT_EQ(vectors.size(), 375U) << name;
        if (aead->only_aes256 && (vectors[0]["Key"].size() == 16)) {
            EXPECT_EQ(aead->create(UCT_CRYPTO_AES128GCM), nullptr);
            continue;
        }

        for (Vector &v : vectors) {
            Cipher cipher(aead, v["Key"]);
            Bytes sealed = v["CT"];
            bool valid   = (v.count("FAIL") == 0);

            sealed.insert(sealed.end(), v["Tag"].begin(), v["Tag"].end());
            if (valid) {
                ASSERT_EQ(cipher.seal(v["IV"], v["AAD"], v["PT"]), sealed) << name;
            }
            ASSERT_EQ(cipher.open(v["IV"], v["AAD"], sealed), valid) << name;
            ASSERT_TRUE(!valid || (sealed == v["PT"])) << name;
        }
    }
}

TEST_P(Aead, AgreesWithOpensslWhateverThePieces)
{
    std::mt19937 random(1);

    for (unsigned round = 0; round < 2000; ++round) {
        Bytes key = random_bytes(((round % 2) && !aead->only_aes256) ? 16 : 32, round);
        Bytes nonce = random_bytes(UCT_CRYPTO_NONCE_LEN, round + 1), aad = {1, 2, 3};
        Bytes text = random_bytes(random() % (2U << (round % 17)), round + 2);
        Cipher ours(aead, key), theirs(&uct_crypto_aead_openssl, key);
        std::vector<size_t> cuts(random() % 5);

        for (size_t &cut : cuts) {
            cut = random() % (text.size() + 1);
        }
        std::sort(cuts.begin(), cuts.end());

        Bytes from_ours   = ours.seal(nonce, aad, text, cuts);
        Bytes from_theirs = theirs.seal(nonce, aad, text);

        ASSERT_EQ(from_ours, from_theirs) << round;
        ASSERT_TRUE(theirs.open(nonce, aad, from_ours) && (from_ours == text)) << round;
        ASSERT_TRUE(ours.open(nonce, aad, from_theirs) && (from_theirs == text))
                << round;
    }
}

TEST_P(Aead, RejectsEveryChangedBit)
{
    Cipher cipher(aead, random_bytes(32, 1));
    Bytes nonce = random_bytes(UCT_CRYPTO_NONCE_LEN, 2), aad = {1, 2, 3};
    Bytes sealed = cipher.seal(nonce, aad, random_bytes(100, 3));

    for (Bytes *part : {&nonce, &aad, &sealed}) {
        for (size_t bit = 0; bit < 8 * part->size(); ++bit) {
            (*part)[bit / 8] ^= 1 << (bit % 8);
            Bytes data = sealed;
            EXPECT_FALSE(cipher.open(nonce, aad, data)) << bit;
            (*part)[bit / 8] ^= 1 << (bit % 8);
        }
    }
    EXPECT_TRUE(cipher.open(nonce, aad, sealed));
}

INSTANTIATE_TEST_SUITE_P(Each, Aead,
                         testing::Values(UCT_CRYPTO_LIB_OPENSSL, UCT_CRYPTO_LIB_IPSECMB,
                                         UCT_CRYPTO_LIB_BORINGSSL,
                                         UCT_CRYPTO_LIB_SODIUM,
                                         UCT_CRYPTO_LIB_CRYPTOPP),
                         [](const auto &info) {
                             return uct_crypto_lib_names[info.param];
                         });

} // namespace
