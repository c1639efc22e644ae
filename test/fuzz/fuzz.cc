// libFuzzer targets for all that parses outside bytes. FUZZ_TARGET names one. The
// plugin is linked in, with coverage, and its settings come from the environment.

#include "../unit/relay.h"
#include "../unit/side.h"

#include <dlfcn.h>
#include <fuzzer/FuzzedDataProvider.h>
#include <map>
#include <sys/mman.h>

extern "C" {
#include <uct/crypto/channel/keyfile.h>
}

namespace
{

using Input = FuzzedDataProvider;

bool is_forging;

void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

Bytes take_bytes(Input &input, size_t most)
{
    return input.ConsumeBytes<uint8_t>(input.ConsumeIntegralInRange<size_t>(0, most));
}

// Changes an honest value, to get past the checks that random bytes never would.
Bytes mutate(Input &input, Bytes bytes)
{
    for (int i = input.ConsumeIntegralInRange(0, 8); (i > 0) && !bytes.empty(); --i) {
        size_t position = input.ConsumeIntegralInRange<size_t>(0, bytes.size() - 1);

        bytes[position] = input.ConsumeIntegral<uint8_t>();
    }
    return bytes;
}

void fuzz_keyfile(Input &input)
{
    static const int fd = memfd_create("key", 0);
    Bytes text          = input.ConsumeRemainingBytes<uint8_t>();
    Bytes key(UCT_CRYPTO_PSK_LEN, 1);

    require((ftruncate(fd, 0) == 0) && (pwrite(fd, text.data(), text.size(), 0) >= 0) &&
            (lseek(fd, 0, SEEK_SET) == 0));
    bool accepted = uct_crypto_keyfile_read(fd, key.data());
    require(accepted == (key != Bytes(key.size())));
    require(!accepted || (std::count_if(text.begin(), text.end(), isxdigit) == 64));
}

// If both sides finish, they agree on the keys and on each other.
void fuzz_handshake(Input &input)
{
    Side initiator(true), acceptor(false);
    int chosen  = input.ConsumeIntegralInRange(0, 2);
    Bytes frame = initiator.step({});

    for (int flight = 0; (flight < 3) && !frame.empty(); ++flight) {
        Side &side = (flight % 2) ? initiator : acceptor;

        if (flight == chosen) {
            frame = input.ConsumeBool() ? mutate(input, frame)
                                        : take_bytes(input, 8192);
        }
        if ((side.status != UCT_CRYPTO_HANDSHAKE_MORE) ||
            (frame.size() < UCT_CRYPTO_HEADER_LEN)) {
            return;
        }
        frame = side.step(frame);
    }
    require(!acceptor.done() || ((acceptor.output.peer_id == initiator_id) &&
                                 (acceptor.open(initiator.seal({1})) == Bytes{1})));
}

struct Pair {
    ~Pair()
    {
        relay->on_frame = [](Direction, const Bytes &) {};
        while (!eps.empty()) {
            eps.back().first->destroy(eps.back().second);
            eps.pop_back();
        }
        relay->cut();
        relay->settle(16);
        for (Peer *peer : {a.peer.get(), b.peer.get()}) {
            peer->inbox.clear();
            peer->failed.clear();
        }
    }

    static Host &host(int index)
    {
        static Host hosts[2];
        return hosts[index];
    }

    Host &a = host(0), &b = host(1);
    std::unique_ptr<Relay> relay = Relay::create(a, b);
    std::vector<std::pair<Peer *, uct_ep_h>> eps;
};

// Link framing and records: forged bytes at some point of an honest connection.
void fuzz_link(Input &input)
{
    const Bytes message = random_bytes(input.ConsumeBool() ? 10 : 20000, 1);
    uct_iov_t iov       = make_iov(message.data(), message.size());
    int honest          = input.ConsumeIntegralInRange(0, 6);
    Pair pair;

    pair.relay->on_frame = [&](Direction direction, const Bytes &frame) {
        pair.relay->deliver(direction, (honest-- == 0) ? mutate(input, frame) : frame);
    };

    uct_ep_h ep = pair.relay->endpoint(*pair.b.peer);
    pair.eps.emplace_back(pair.a.peer.get(), ep);
    for (int round = 0; (round < 16) && (honest >= 0); ++round) {
        uct_ep_am_short_iov(ep, Peer::am_id, &iov, 1);
        pair.relay->settle(1);
    }

    while (input.remaining_bytes() > 0) {
        auto direction = static_cast<Direction>(input.ConsumeBool());
        // An inner endpoint's address is for UCX to parse, so OPEN stays out.
        uint8_t id = input.ConsumeIntegralInRange<uint8_t>(Relay::data_id, 6);

        is_forging = true;
        pair.relay->inject(direction, id, take_bytes(input, 1024));
        is_forging = false;
        pair.relay->settle(2);
    }

    require(pair.a.peer->inbox.empty());
    for (const Bytes &received : pair.b.peer->inbox) {
        require(received == message);
    }
}

// A peer with the key may name any memory, so keep it within `arena`.
void confine(Bytes &message, Bytes &arena)
{
    uct_crypto_get_t get = {(uintptr_t)arena.data(), 0};
    uint8_t type         = message.back();
    size_t length        = message.size() - 1;

    if ((type == UCT_CRYPTO_MSG_GET) && (length == sizeof(get))) {
        get.length = (message[0] * arena.size()) / UINT8_MAX;
        memcpy(message.data(), &get, sizeof(get));
    } else if (((type == UCT_CRYPTO_MSG_PUT) || (type == UCT_CRYPTO_MSG_PUT_LAST)) &&
               (length >= sizeof(get.address))) {
        memcpy(&message[length - sizeof(get.address)], &get, sizeof(get.address));
    } else if (type < UCT_AM_ID_MAX) {
        message.back() = Peer::am_id;
    }
}

// A buggy peer that holds the key, while we have puts and gets of our own under way.
void fuzz_messages(Input &input)
{
    static Bytes arena(1 << 17), local(100);
    uct_iov_t iov = make_iov(local.data(), local.size());
    Pair pair;
    Peer &victim  = *pair.b.peer;
    Bytes address = victim.iface_address();
    Settings settings;

    memcpy(&settings.target, &address[2], sizeof(settings.target));
    Side side(true, settings);
    pair.relay->on_frame = [&](Direction, const Bytes &frame) {
        if (!side.done()) {
            pair.relay->deliver(to_acceptor, side.step(frame));
        }
    };
    pair.relay->dial(pair.b);
    pair.relay->deliver(to_acceptor, side.step({}));
    pair.relay->until([&] { return side.done(); });

    Bytes ready(sizeof(uct_crypto_ready_t), 'x');
    ready.push_back(UCT_CRYPTO_MSG_READY);
    ready = mutate(input, ready);
    confine(ready, arena);
    pair.relay->deliver(to_acceptor, side.seal(ready));
    pair.relay->settle(3);

    memcpy(&address[2], &initiator_id, sizeof(initiator_id));
    uct_ep_h ep = victim.create_ep(victim, address);
    pair.eps.emplace_back(&victim, ep);
    while ((input.remaining_bytes() > 0) && !pair.relay->acceptor_left) {
        uint8_t type  = input.ConsumeIntegralInRange<uint8_t>(29, 44);
        Bytes message = take_bytes(input, UINT8_MAX);

        if (type == 29) {
            uct_ep_put_zcopy(ep, &iov, 1, 0, 0, nullptr);
        } else if (type == 30) {
            uct_ep_get_zcopy(ep, &iov, 1, 0, 0, nullptr);
        } else if (type == 44) {
            pair.relay->deliver(to_acceptor, side.seal({}));
        } else {
            message.push_back(type);
            confine(message, arena);
            pair.relay->deliver(to_acceptor, side.seal(message));
        }
        pair.relay->settle(3);
    }
}

// UCT passes no lengths, so each address has the size that the iface gave. Nothing is
// dialled before a send.
void fuzz_address(Input &input)
{
    const Peer &peer = *Pair::host(0).peer;
    Bytes device = peer.device_address(), address = peer.iface_address();
    uct_ep_params_t params = {};
    uct_ep_h ep            = nullptr;

    device.resize(peer.attr.device_addr_len);
    address.resize(peer.attr.iface_addr_len);
    device  = mutate(input, Bytes(device));
    address = mutate(input, Bytes(address));

    params.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                        UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface      = peer.iface;
    params.dev_addr   = (uct_device_addr_t *)device.data();
    params.iface_addr = (uct_iface_addr_t *)address.data();
    uct_iface_is_reachable(peer.iface, params.dev_addr, params.iface_addr);
    if (uct_ep_create(&params, &ep) == UCS_OK) {
        uct_ep_destroy(ep);
    }
}

} // namespace

// An rkey is for UCX to parse too. That of verbs is two numbers, but that of shared
// memory, which no network can reach, names a file, and UCX asserts that it is well
// formed.
extern "C" __attribute__((visibility("default"))) ucs_status_t
uct_rkey_unpack(uct_component_h component, const void *buffer, uct_rkey_bundle_t *rkey)
{
    static auto *next = (decltype(&uct_rkey_unpack))dlsym(RTLD_NEXT, __func__);

    return is_forging ? UCS_ERR_INVALID_ADDR : next(component, buffer, rkey);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *name  = getenv("FUZZ_TARGET");
    static const auto target = std::map<std::string, void (*)(Input &)>{
            {"keyfile", fuzz_keyfile},
            {"handshake", fuzz_handshake},
            {"link", fuzz_link},
            {"messages", fuzz_messages},
            {"address", fuzz_address}}.at((name == nullptr) ? "link" : name);
    Input input(data, size);

    target(input);
    return 0;
}
