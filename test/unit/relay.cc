#include "relay.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

extern "C" {
#include <uct/crypto/channel/wire.h>
}

namespace
{

class SockRelay : public Relay
{
public:
    SockRelay(Host &from, Host &to) : from_(from), to_(&to), listener_(new_socket())
    {
        socklen_t length = sizeof(address_);

        if ((bind(listener_, (sockaddr *)&address_, length) != 0) ||
            (listen(listener_, 8) != 0) ||
            (getsockname(listener_, (sockaddr *)&address_, &length) != 0)) {
            throw std::runtime_error("the relay cannot listen");
        }
    }

    ~SockRelay() override
    {
        SockRelay::cut();
        close(listener_);
    }

    uct_ep_h endpoint(const Peer &meant) override
    {
        Bytes address = meant.iface_address();

        memcpy(&address[port_offset], &address_.sin_port, sizeof(in_port_t));
        return from_.peer->create_ep(meant, address);
    }

    void dial(Host &to) override
    {
        sockaddr_in target = address_;

        cut();
        to_ = &to;
        memcpy(&target.sin_port, &to.peer->iface_address()[port_offset],
               sizeof(in_port_t));
        ends_[to_acceptor].fd = new_socket();
        acceptor_left         = (connect(ends_[to_acceptor].fd, (sockaddr *)&target,
                                         sizeof(target)) != 0) &&
                        (errno != EINPROGRESS);
    }

    void deliver(Direction direction, const Bytes &frame) override
    {
        ends_[direction].out.insert(ends_[direction].out.end(), frame.begin(),
                                    frame.end());
    }

    void inject(Direction direction, uint8_t id, const Bytes &bytes) override
    {
        deliver(direction, bytes);
    }

    void pump() override
    {
        int caller = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK);

        if (caller >= 0) {
            dial(*to_);
            ends_[to_initiator].fd = caller;
        }

        bool open = read_from(ends_[to_initiator], to_acceptor);
        if (!read_from(ends_[to_acceptor], to_initiator)) {
            open          = false;
            acceptor_left = true;
        }
        for (End &end : ends_) {
            ssize_t count = end.out.empty() ? 0
                                            : ::send(end.fd, end.out.data(),
                                                     end.out.size(), MSG_NOSIGNAL);

            end.out.erase(end.out.begin(),
                          end.out.begin() + std::max<ssize_t>(count, 0));
        }
        if (!open) {
            cut();
        }
    }

    // With a reset, so that thousands of connections leave no ports in TIME_WAIT.
    void cut() override
    {
        const linger now = {1, 0};

        for (End &end : ends_) {
            if (end.fd >= 0) {
                setsockopt(end.fd, SOL_SOCKET, SO_LINGER, &now, sizeof(now));
                close(end.fd);
            }
            end = {};
        }
    }

private:
    static constexpr size_t port_offset = 10; // in an iface address

    struct End {
        int fd = -1;
        Bytes in, out;
    };

    static int new_socket()
    {
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), yes = 1;

        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
        return fd;
    }

    // False at the end of the stream.
    bool read_from(End &end, Direction onward)
    {
        uint8_t bytes[1 << 16];
        ssize_t count = (end.fd < 0) ? 0 : recv(end.fd, bytes, sizeof(bytes), 0);

        if (count <= 0) {
            return (end.fd < 0) || ((count < 0) && (errno == EAGAIN));
        }

        end.in.insert(end.in.end(), bytes, bytes + count);
        while ((end.in.size() >= UCT_CRYPTO_HEADER_LEN) &&
               (end.in.size() >= uct_crypto_frame_length(end.in.data()))) {
            Bytes frame(end.in.data(),
                        end.in.data() + uct_crypto_frame_length(end.in.data()));

            end.in.erase(end.in.begin(), end.in.begin() + (ssize_t)frame.size());
            on_frame(onward, frame);
        }
        return true;
    }

    Host &from_, *to_;
    int listener_;
    sockaddr_in address_ = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    End ends_[2]; // each leads in its direction
};

class InnerRelay;
InnerRelay *inner_relay;
Host *opening;

class InnerRelay : public Relay
{
public:
    InnerRelay(Host &from, Host &to) : hosts_{&to, &from}
    {
        inner_relay = this;
    }

    ~InnerRelay() override
    {
        inner_relay = nullptr;
    }

    uct_ep_h endpoint(const Peer &meant) override
    {
        return hosts_[to_initiator]->peer->create_ep(meant, meant.iface_address());
    }

    void dial(Host &to) override
    {
        cut();
        hosts_[to_acceptor] = &to;
        stream_ += 2;
        acceptor_left = false;
        inject(to_acceptor, open_id, open_);
    }

    // In pieces that every peer takes.
    void deliver(Direction direction, const Bytes &frame) override
    {
        for (size_t start = 0; start < frame.size(); start += piece) {
            inject(direction, data_id,
                   Bytes(&frame[start],
                         frame.data() + std::min(start + piece, frame.size())));
        }
    }

    void inject(Direction direction, uint8_t id, const Bytes &bytes) override
    {
        const Host::Handler &handler = hosts_[direction]->handlers.at(id);
        uint64_t stream              = stream_ ^ direction;
        Bytes message((uint8_t *)&stream, (uint8_t *)(&stream + 1));

        message.insert(message.end(), bytes.begin(), bytes.end());
        handler.call(handler.arg, message.data(), message.size(), 0);
    }

    void pump() override
    {
    }

    void cut() override
    {
        inject(to_acceptor, end_id, {});
        inject(to_initiator, end_id, {});
    }

    // Returns false for a message of another connection.
    bool intercept(const Host &host, uint8_t id, const uint8_t *data, size_t length)
    {
        Bytes body(data + sizeof(stream_), data + length);
        uint64_t stream = 0;

        memcpy(&stream, data, sizeof(stream));
        if ((id == open_id) && (&host != hosts_[to_initiator])) {
            stream_ = stream;
            open_   = body;
            partial_[0].clear();
            partial_[1].clear();
        }
        if ((stream ^ stream_) > 1) {
            return false;
        }

        auto direction = static_cast<Direction>(stream ^ stream_);
        if (id == data_id) {
            join(direction, body);
        } else {
            observe(direction, id, body);
            inject(direction, id, body);
        }
        return true;
    }

private:
    static constexpr size_t piece = 512, slot_size = 266240, slot_offset = 61;

    void join(Direction direction, const Bytes &more)
    {
        Bytes &frame = partial_[direction];

        frame.insert(frame.end(), more.begin(), more.end());
        if (frame.size() == uct_crypto_frame_length(frame.data())) {
            on_frame(direction, std::exchange(frame, {}));
        }
    }

    // All peers are in this process, so a pool can be reached at its own address.
    void observe(Direction direction, uint8_t id, const Bytes &body)
    {
        uint32_t length = 0;

        if (id == pool_id) {
            memcpy((void *)&pools_[direction], body.data(), sizeof(uint8_t *));
        } else if ((id == staged_id) && on_staged) {
            memcpy(&length, body.data(), sizeof(length));
            on_staged(pools_[direction] + (body[4] * slot_size) + slot_offset, length);
        }
        acceptor_left |= (id == end_id) && (direction == to_initiator);
    }

    Host *hosts_[2];
    uint64_t stream_ = 0; // as the acceptor knows it
    Bytes open_, partial_[2];
    uint8_t *pools_[2] = {};
};

ucs_status_t on_inner_message(void *arg, void *data, size_t length, unsigned flags)
{
    const auto *handler = static_cast<Host::Handler *>(arg);

    return ((inner_relay != nullptr) &&
            inner_relay->intercept(*handler->host, handler->id, (uint8_t *)data,
                                   length))
                   ? UCS_OK
                   : handler->call(handler->arg, data, length, flags);
}

} // namespace

// The uct link sets a handler for every id, before the peer sets its own.
extern "C" __attribute__((visibility("default"))) ucs_status_t
uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t cb, void *arg,
                         uint32_t flags)
{
    static auto *next = (decltype(&uct_iface_set_am_handler))dlsym(RTLD_NEXT, __func__);

    if ((opening == nullptr) || link_is("sock") ||
        (opening->handlers.at(id).call != nullptr)) {
        return next(iface, id, cb, arg, flags);
    }
    opening->handlers.at(id) = {cb, arg, opening, id};
    return next(iface, id, on_inner_message, &opening->handlers.at(id), flags);
}

Host::Host()
{
    opening = this;
    peer    = std::make_unique<Peer>();
    opening = nullptr;
}

std::unique_ptr<Relay> Relay::create(Host &from, Host &to)
{
    if (link_is("sock")) {
        return std::make_unique<SockRelay>(from, to);
    }
    return std::make_unique<InnerRelay>(from, to);
}

void Relay::until(const std::function<bool()> &condition)
{
    Peer::progress_until([&] {
        pump();
        return condition();
    });
}

void Relay::settle(unsigned rounds)
{
    until([&] { return rounds-- == 0; });
}

ucs_status_t Relay::send(uct_ep_h ep, const Bytes &message)
{
    uct_iov_t iov = make_iov(message.data(), message.size());

    return Peer::retry([&] {
        pump();
        return uct_ep_am_short_iov(ep, Peer::am_id, &iov, 1);
    });
}
