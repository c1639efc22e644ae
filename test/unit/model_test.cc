// Random mixes of operations, in both directions, against a model of what UCT
// promises. With UCX_CRYPTO_LIB=openssl, every nonce that seals is watched too.

#include "peer.h"

#include <deque>
#include <dlfcn.h>
#include <list>
#include <mutex>
#include <openssl/evp.h>
#include <set>

namespace
{

struct Nonces {
    std::mutex lock;
    std::map<const void *, Bytes> keys; // by cipher context
    std::set<std::pair<Bytes, Bytes>> used;
    std::set<Bytes> sealing_keys;
    unsigned repeats = 0;
};

Nonces &nonces()
{
    static Nonces all;
    return all;
}

// One direction: an endpoint, and memory at its peer that only it writes.
class Driver
{
public:
    Driver(Peer &from, uct_ep_h ep, Peer &to, uint64_t seed)
        : from_(from), ep_(ep), random_(seed), memory_(region_size), model_(region_size)
    {
        to.on_message = [this](const Bytes &message) { receive(message); };
    }

    void step()
    {
        switch (random_() % 11) {
        case 0:
        case 1:
            return put();
        case 2:
            return get();
        case 3:
            return fence();
        case 4:
            return flush();
        case 5:
            return settle();
        default:
            return message();
        }
    }

    void finish()
    {
        REQUIRE_OK(Peer::flush(ep_));
        EXPECT_TRUE(memory_ == model_);
        Peer::progress_until([&] { return expected_.empty(); });
        for (const Request &request : requests_) {
            EXPECT_EQ(request.done.calls, 1U);
            EXPECT_EQ(request.done.status, UCS_OK);
        }
    }

private:
    static constexpr size_t region_size = 3 << 20;

    struct Request {
        Bytes buffer;
        Completion done;
    };

    struct Message {
        Bytes bytes;
        size_t offset;
        Bytes memory; // what must be at that offset when it arrives
    };

    // Any order of magnitude is as likely as another, and the limit is tried too.
    size_t length(size_t most)
    {
        size_t bound = size_t{2} << (random_() % 22);
        return (bound > 2 * most) ? most : (random_() % std::min(bound, most + 1));
    }

    Bytes model_at(size_t offset, size_t count) const
    {
        return {model_.data() + offset, model_.data() + offset + count};
    }

    // Starts an operation, by polling or through the pending queue.
    ucs_status_t start(const std::function<ucs_status_t()> &call)
    {
        struct Pending : uct_pending_req_t {
            const std::function<ucs_status_t()> *call;
            ucs_status_t status;
        } pending = {{}, &call, call()};

        pending.func = [](uct_pending_req_t *self) {
            auto *p = static_cast<Pending *>(self);
            return ((p->status = (*p->call)()) == UCS_ERR_NO_RESOURCE) ? p->status
                                                                       : UCS_OK;
        };
        if (pending.status != UCS_ERR_NO_RESOURCE) {
            return pending.status;
        }
        if ((random_() % 2) || (uct_ep_pending_add(ep_, &pending, 0) == UCS_ERR_BUSY)) {
            return Peer::retry(call);
        }
        Peer::progress_until([&] { return pending.status != UCS_ERR_NO_RESOURCE; });
        return pending.status;
    }

    // The buffer goes as soon as the request is done, so a later use shows.
    Request &request(Bytes buffer,
                     const std::function<void(const Bytes &)> &check = nullptr)
    {
        Request &request = requests_.emplace_back();

        request.buffer    = std::move(buffer);
        request.done.then = [&request, check] {
            if (check) {
                check(request.buffer);
            }
            std::fill(request.buffer.begin(), request.buffer.end(), 0xee);
            request.buffer = Bytes();
        };
        return request;
    }

    void run(Request &request, const std::function<ucs_status_t()> &call)
    {
        ucs_status_t status = start(call);

        if (status != UCS_INPROGRESS) {
            REQUIRE_OK(status);
            request.done.func(&request.done);
        }
    }

    // Every request completes by progress alone, with no later call to help it along.
    void settle()
    {
        if (random_() % 4 == 0) {
            Peer::progress_until([&] {
                return std::all_of(requests_.begin(), requests_.end(),
                                   [](const Request &r) { return r.done.calls > 0; });
            });
        }
    }

    void fence()
    {
        REQUIRE_OK((random_() % 2) ? uct_ep_fence(ep_, 0)
                                   : uct_iface_fence(from_.iface, 0));
        unfenced_get_ = false;
        unfenced_put_ = false;
    }

    // Completion means that the data is in place, unless a later put may be too.
    void put()
    {
        size_t count = length(region_size / 2), skew = random_() % 64;
        size_t offset = random_() % (region_size - count), number = ++puts_;
        Request &r = request(
                random_bytes(skew + count, random_()), [=](const Bytes &buffer) {
                    EXPECT_TRUE((number != puts_) ||
                                std::equal(buffer.begin() + (long)skew, buffer.end(),
                                           &memory_[offset]));
                });
        uct_iov_t iov = make_iov(r.buffer.data() + skew, count);

        if (unfenced_get_ || unfenced_put_) {
            fence();
        }
        std::copy_n(r.buffer.data() + skew, count, &model_[offset]);
        last_put_     = {offset, count};
        unfenced_put_ = true;
        run(r, [&] {
            return uct_ep_put_zcopy(ep_, &iov, 1, (uintptr_t)&memory_[offset], 0,
                                    &r.done);
        });
    }

    void get()
    {
        size_t count  = length(region_size / 2),
               offset = random_() % (region_size - count);
        Request &r    = request(Bytes(count),
                                [expected = model_at(offset, count)](const Bytes &got) {
                                 EXPECT_TRUE(got == expected);
                             });
        uct_iov_t iov = make_iov(r.buffer.data(), count);

        if (unfenced_put_) {
            fence();
        }
        unfenced_get_ = true;
        run(r, [&] {
            return uct_ep_get_zcopy(ep_, &iov, 1, (uintptr_t)&memory_[offset], 0,
                                    &r.done);
        });
    }

    // When a flush completes, so has every earlier request.
    void flush()
    {
        Request &r = request({}, [this, earlier = requests_.size()](const Bytes &) {
            EXPECT_TRUE(std::all_of(
                    requests_.begin(), std::next(requests_.begin(), (long)earlier),
                    [](const Request &other) { return other.done.calls == 1; }));
        });

        run(r, [&] { return uct_ep_flush(ep_, 0, &r.done); });
    }

    // After a fence, a message finds the last put in place.
    void message()
    {
        const auto &caps = from_.attr.cap.am;
        unsigned kind    = random_() % 4;
        size_t most      = std::array{caps.max_short, caps.max_short, caps.max_bcopy,
                                 caps.max_zcopy}[kind];
        size_t count     = std::max(length(most), (kind == 0) ? sizeof(uint64_t) : 0);
        Request &r       = request(random_bytes(count, random_()));
        size_t header    = random_() % (std::min(count, caps.max_hdr) + 1);
        size_t cut       = header + (random_() % (count - header + 1));
        uint8_t *data    = r.buffer.data();
        uct_iov_t iov[]  = {make_iov(data, header),
                            make_iov(data + header, cut - header),
                            make_iov(data + cut, count - cut)};
        auto pack        = [](void *dest, void *arg) {
            const Bytes &bytes = *static_cast<Bytes *>(arg);
            return (size_t)(std::copy(bytes.begin(), bytes.end(), (uint8_t *)dest) -
                            (uint8_t *)dest);
        };

        expected_.push_back(
                {r.buffer, last_put_.first,
                 model_at(last_put_.first, unfenced_put_ ? 0 : last_put_.second)});
        run(r, [&] {
            Bytes temporary(data,
                            data + header); // the header need not outlive the call
            uint64_t word = 0;
            ssize_t sent  = 0;

            switch (kind) {
            case 0:
                memcpy(&word, data, sizeof(word));
                return uct_ep_am_short(ep_, Peer::am_id, word, data + sizeof(word),
                                       count - sizeof(word));
            case 1:
                return uct_ep_am_short_iov(ep_, Peer::am_id, iov, 3);
            case 2:
                sent = uct_ep_am_bcopy(ep_, Peer::am_id, pack, &r.buffer, 0);
                return (sent == (ssize_t)count) ? UCS_OK : (ucs_status_t)sent;
            default:
                return uct_ep_am_zcopy(ep_, Peer::am_id, temporary.data(), header,
                                       iov + 1, 2, 0, &r.done);
            }
        });
    }

    void receive(const Bytes &bytes)
    {
        ASSERT_FALSE(expected_.empty());
        const Message &next = expected_.front();

        EXPECT_TRUE(bytes == next.bytes);
        EXPECT_TRUE(std::equal(next.memory.begin(), next.memory.end(),
                               &memory_[next.offset]));
        expected_.pop_front();
    }

    Peer &from_;
    uct_ep_h ep_;
    std::mt19937_64 random_;
    Bytes memory_, model_;
    std::list<Request> requests_;
    std::deque<Message> expected_;
    std::pair<size_t, size_t> last_put_;
    size_t puts_       = 0;
    bool unfenced_put_ = false, unfenced_get_ = false;
};

class Model : public testing::TestWithParam<uint64_t>
{
};

TEST_P(Model, MatchesRandomOperations)
{
    const char *steps = getenv("TEST_STEPS"), *lib = getenv("UCX_CRYPTO_LIB");
    std::mt19937_64 random(GetParam());
    std::list<Driver> drivers; // outlive the peers, which may cancel their requests
    Peer a, b;
    auto [to_b, to_a]  = Peer::connect(a, b);
    size_t keys_before = nonces().sealing_keys.size();

    drivers.emplace_back(a, to_b, b, random());
    drivers.emplace_back(b, to_a, a, random());
    for (int i = (steps == nullptr) ? 500 : std::stoi(steps); i > 0; --i) {
        ((random() % 2) ? drivers.front() : drivers.back()).step();
        if (random() % 4 == 0) {
            uct_worker_progress(((random() % 2) ? a : b).worker);
        }
    }

    for (Driver &driver : drivers) {
        driver.finish();
    }
    EXPECT_TRUE(a.failed.empty() && b.failed.empty());

    if ((lib != nullptr) && (strcmp(lib, "openssl") == 0)) {
        EXPECT_GT(nonces().sealing_keys.size(), keys_before + 2) << "no rekey was seen";
        EXPECT_EQ(nonces().repeats, 0U);
    }
}

INSTANTIATE_TEST_SUITE_P(Seed, Model, testing::Values(1, 2, 3));

} // namespace

// Stands in front of libcrypto. The plugin gives a key and a nonce in separate calls.
extern "C" __attribute__((visibility("default"))) int
EVP_EncryptInit_ex(EVP_CIPHER_CTX *ctx, const EVP_CIPHER *cipher, ENGINE *impl,
                   const unsigned char *key, const unsigned char *iv)
{
    static auto *next = (decltype(&EVP_EncryptInit_ex))dlsym(RTLD_NEXT, __func__);
    int result        = next(ctx, cipher, impl, key, iv);
    std::lock_guard<std::mutex> guard(nonces().lock);

    if (key != nullptr) {
        nonces().keys[ctx] = Bytes(key, key + EVP_CIPHER_CTX_get_key_length(ctx));
    } else if (iv != nullptr) {
        nonces().sealing_keys.insert(nonces().keys[ctx]);
        nonces().repeats +=
                !nonces().used.emplace(nonces().keys[ctx], Bytes(iv, iv + 12)).second;
    }
    return result;
}
