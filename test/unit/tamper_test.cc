// A hostile network between two peers. Whatever it does once, each side gets only a
// prefix of what was sent to it, and either gets all of it or learns of a failure.

#include "relay.h"

#include <dlfcn.h>
#include <iostream>

extern "C" {
#include <uct/crypto/channel/wire.h>
}

// Time runs fast, so that a stalled frame is found in milliseconds.
extern "C" __attribute__((visibility("default"))) double ucs_get_cpu_clocks_per_sec()
{
    static const double real = ((double (*)())dlsym(RTLD_NEXT, __func__))();

    return real / 500;
}

namespace
{

// Gets the chosen frame, and passes on what it likes.
using Fault = std::function<void(Direction, Bytes)>;

class Tamper : public testing::Test
{
protected:
    // By direction: handshake flights and READY come before the messages.
    static constexpr size_t first_message[] = {3, 2};

    ~Tamper() override
    {
        std::cout << "cases: " << cases << '\n';
    }

    // Sends `lengths` to the acceptor, which echoes each. Returns whether all came
    // back.
    bool converse(const std::vector<size_t> &lengths, Direction direction, size_t index,
                  const Fault &fault)
    {
        std::vector<Bytes> sent;
        size_t counts[2] = {}, echoed = 0;

        start(b);
        relay->on_frame = [&](Direction way, const Bytes &frame) {
            recorded[way].push_back(frame);
            if ((counts[way]++ == index) && (way == direction)) {
                fault(way, frame);
            } else {
                relay->deliver(way, frame);
                relay->deliver(way,
                               (way == direction) ? std::exchange(held, {}) : Bytes());
            }
        };

        uct_ep_h out  = relay->endpoint(*b.peer);
        uct_ep_h back = b.peer->create_ep(*a.peer, a.peer->iface_address());
        for (size_t length : lengths) {
            sent.push_back(random_bytes(length, random()));
            relay->send(out, sent.back());
        }

        relay->until([&] {
            while ((echoed < b.peer->inbox.size()) && b.peer->failed.empty()) {
                relay->send(back, Bytes(b.peer->inbox[echoed++]));
            }
            return (a.peer->inbox.size() >= sent.size()) || !a.peer->failed.empty();
        });
        bool whole = a.peer->failed.empty();

        relay->settle(4);
        for (Peer *peer : {a.peer.get(), b.peer.get()}) {
            EXPECT_TRUE(
                    (peer->inbox.size() <= sent.size()) &&
                    std::equal(peer->inbox.begin(), peer->inbox.end(), sent.begin()));
        }
        b.peer->destroy(back);
        finish(out);
        return whole;
    }

    void start(Host &to)
    {
        ++cases;
        relay.reset();
        relay = Relay::create(a, to);
        held.clear();
        recorded[to_acceptor].clear();
        recorded[to_initiator].clear();
    }

    void finish(uct_ep_h ep)
    {
        relay->on_frame  = [](Direction, const Bytes &) {};
        relay->on_staged = nullptr;
        a.peer->destroy(ep);
        relay->cut();
        relay->settle(16);
        for (Peer *peer : {a.peer.get(), b.peer.get()}) {
            peer->inbox.clear();
            peer->failed.clear();
        }
    }

    // Leaves an honest conversation in `recorded`.
    void record(const std::vector<size_t> &lengths)
    {
        ASSERT_TRUE(converse(lengths, to_acceptor, SIZE_MAX, nullptr));
    }

    Fault change(size_t position)
    {
        return [this, position](Direction way, Bytes frame) {
            frame[position % frame.size()] ^= 1 + (random() % 255);
            relay->deliver(way, frame);
        };
    }

    Host a, b;
    std::unique_ptr<Relay> relay;
    std::vector<Bytes> recorded[2];
    Bytes held; // follows the next frame
    std::mt19937_64 random{1};
    size_t cases = 0;
};

// Some changes are harmless: TLS ignores a few bytes, and a stalled handshake starts
// again.
TEST_F(Tamper, EveryByteOfAHandshake)
{
    record({10});
    const std::vector<Bytes> honest[] = {recorded[0], recorded[1]};

    for (Direction way : {to_acceptor, to_initiator}) {
        for (size_t index = 0; index < first_message[way]; ++index) {
            size_t survived = 0;

            for (size_t i = 0; i < honest[way][index].size(); ++i) {
                survived += converse({10}, way, index, change(i));
            }
            EXPECT_LE(survived, 5U) << way << ' ' << index;
        }
    }
}

// It is the last record, so nothing follows that would show a length to be too great.
TEST_F(Tamper, EveryByteOfARecord)
{
    for (Direction way : {to_acceptor, to_initiator}) {
        for (size_t length : {0, 1, 100, 700}) {
            for (size_t i = 0; i <= length + UCT_CRYPTO_RECORD_OVERHEAD; ++i) {
                bool hit   = false;
                bool whole = converse({length}, way, first_message[way],
                                      [&](Direction to, const Bytes &frame) {
                                          hit = (frame.size() ==
                                                 length + UCT_CRYPTO_RECORD_OVERHEAD +
                                                         1) &&
                                                (length > 0);
                                          change(i)(to, frame);
                                      });

                ASSERT_FALSE(whole && hit) << way << ' ' << length << ' ' << i;
            }
        }
    }
}

TEST_F(Tamper, SeededFaults)
{
    const char *count = getenv("TEST_CASES");
    Bytes foreign;
    const std::pair<const char *, Fault> faults[] = {
            {"drop", [](Direction, const Bytes &) {}},
            {"change",
             [&](Direction way, const Bytes &frame) { change(random())(way, frame); }},
            {"swap", [&](Direction, const Bytes &frame) { held = frame; }},
            {"cut",
             [&](Direction way, Bytes frame) {
                 // By so much that what follows cannot happen to complete it.
                 frame.resize(1 + (random() % (frame.size() - 8)));
                 relay->deliver(way, frame);
             }},
            {"splice",
             [&](Direction way, const Bytes &) { relay->deliver(way, foreign); }},
            // After these the honest record may still arrive first.
            {"duplicate",
             [&](Direction way, const Bytes &frame) {
                 relay->deliver(way, frame);
                 relay->deliver(way, frame);
             }},
            {"reflect", [&](Direction way, const Bytes &frame) {
                 relay->deliver(static_cast<Direction>(!way), frame);
                 relay->deliver(way, frame);
             }}};

    for (size_t seed = 0; seed < ((count == nullptr) ? 700 : std::stoul(count));
         ++seed) {
        const auto &[name, fault] = faults[seed % std::size(faults)];
        std::vector<size_t> lengths;

        random.seed(seed);
        for (size_t i = random() % 5; i < 5; ++i) {
            lengths.push_back(1 + (random() % (1 << (random() % 12))));
        }
        auto way     = static_cast<Direction>(random() % 2);
        size_t index = first_message[way] + (random() % lengths.size());

        // The record that has the same place in another channel.
        if (strcmp(name, "splice") == 0) {
            record(lengths);
            foreign = recorded[way][index];
        }

        bool whole = converse(lengths, way, index, fault);
        ASSERT_TRUE(!whole || (seed % std::size(faults) >= 5))
                << name << ", seed " << seed;
        ASSERT_FALSE(HasFailure()) << name << ", seed " << seed;
    }
}

TEST_F(Tamper, AReplayedConnectionDeliversNothing)
{
    record({10, 20, 30});
    const std::vector<Bytes> frames = recorded[to_acceptor];
    Host later;

    for (Host *victim : {&b, &later}) {
        relay->dial(*victim);
        for (const Bytes &frame : frames) {
            relay->deliver(to_acceptor, frame);
            relay->settle(16);
        }
        relay->until([&] { return relay->acceptor_left; });
        EXPECT_TRUE(victim->peer->inbox.empty());
        ++cases;
    }
}

TEST_F(Tamper, ARedirectedConnectionFails)
{
    Host other;

    start(other);
    uct_ep_h ep = relay->endpoint(*b.peer);
    EXPECT_EQ(relay->send(ep, {1}), UCS_ERR_REJECTED);
    EXPECT_TRUE(other.peer->inbox.empty() && b.peer->inbox.empty());
    finish(ep);
}

// Over TCP, anything sent to a peer that has exited would destroy the rest of its data.
TEST_F(Tamper, NoFillerGoesToAPeerThatIsStillDelivering)
{
    size_t answers = 0;

    start(b);
    uct_ep_h out  = relay->endpoint(*b.peer);
    uct_ep_h back = b.peer->create_ep(*a.peer, a.peer->iface_address());
    relay->send(out, {1});
    relay->settle(4);
    relay->send(back, {2});
    relay->on_frame = [&](Direction way, const Bytes &frame) {
        answers += (way == to_initiator);
        relay->deliver(way, frame);
    };

    for (size_t count = 1; count < 5000; ++count) {
        relay->send(out, {1});
        relay->until([&] { return b.peer->inbox.size() > count; });
    }
    EXPECT_EQ(answers, 1U);
    b.peer->destroy(back);
    finish(out);
}

// The fuzzer found that UCT read past the end of such a one.
TEST_F(Tamper, AForgedPoolEndsTheChannel)
{
    for (size_t length = 20; length < 60; ++length) {
        EXPECT_FALSE(converse({10}, to_acceptor, first_message[to_acceptor],
                              [&](Direction way, const Bytes &) {
                                  relay->inject(way, Relay::pool_id,
                                                Bytes(length, '@'));
                              }));
    }
}

// Each fragment reaches the target whole or not at all.
TEST_F(Tamper, AChangedFragmentNeverReachesTheBuffer)
{
    const Bytes source(700000, 0xaa);

    for (size_t seed = 0; seed < 100; ++seed) {
        Bytes target(source.size());
        size_t fragments = 0, honest = 0;
        Completion done;

        random.seed(seed);
        start(b);
        relay->on_staged = [&](uint8_t *frame, size_t length) {
            if (fragments++ < seed % 3) {
                honest += length;
            } else {
                frame[3 + (random() % (length - 3))] ^= 1;
            }
        };
        relay->on_frame = [&](Direction way, Bytes frame) {
            if ((frame.size() > 1000) && (frame.size() < UCT_CRYPTO_MAX_FRAME)) {
                relay->on_staged(frame.data(), frame.size());
            }
            relay->deliver(way, frame);
        };

        uct_ep_h ep    = relay->endpoint(*b.peer);
        uct_iov_t from = make_iov(source.data(), source.size()),
                  to   = make_iov(target.data(), target.size());
        ASSERT_EQ(UCS_INPROGRESS, Peer::retry([&] {
                      relay->pump();
                      return (seed % 2) ? uct_ep_put_zcopy(ep, &from, 1,
                                                           (uintptr_t)target.data(), 0,
                                                           &done)
                                        : uct_ep_get_zcopy(ep, &to, 1,
                                                           (uintptr_t)source.data(), 0,
                                                           &done);
                  }));
        relay->until([&] { return done.calls > 0; });
        finish(ep);

        auto end = std::find(target.begin(), target.end(), 0);
        ASSERT_NE(done.status, UCS_OK) << seed;
        ASSERT_LE(size_t(end - target.begin()), honest) << seed;
        ASSERT_TRUE(std::equal(target.begin(), end, source.begin()));
        ASSERT_EQ(std::count(end, target.end(), 0), target.end() - end) << seed;
    }
}

} // namespace
