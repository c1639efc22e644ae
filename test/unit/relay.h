// Stands in the path of one connection, and hands each frame to a test, which may pass
// on anything. For sock it is a TCP relay on loopback. For the uct link it stands
// between the inner transport and the link's handlers.
//
// Frames must fit one message of the inner transport, or else they are staged.

#ifndef TEST_RELAY_H_
#define TEST_RELAY_H_

#include "peer.h"

#include <memory>

// A peer that a relay can reach.
struct Host {
    Host();

    struct Handler {
        uct_am_callback_t call;
        void *arg;
        Host *host;
        uint8_t id;
    };

    std::array<Handler, UCT_AM_ID_MAX> handlers{}; // of its uct link
    std::unique_ptr<Peer> peer;
};

enum Direction {
    to_acceptor,
    to_initiator
};

class Relay
{
public:
    // The ids of the uct link's messages (docs/protocol.md).
    enum : uint8_t {
        open_id,
        data_id,
        pool_id,
        staged_id,
        release_id,
        end_id
    };

    // What `from` dials arrives at `to`. There is one relay at a time.
    static std::unique_ptr<Relay> create(Host &from, Host &to);

    virtual ~Relay() = default;

    // An endpoint that means to reach `meant`.
    virtual uct_ep_h endpoint(const Peer &meant) = 0;

    // Starts a connection of the relay's own, as the last one was started.
    virtual void dial(Host &to) = 0;

    virtual void deliver(Direction direction, const Bytes &frame) = 0;

    // The same, for any message of the uct link. On sock the id means nothing.
    virtual void inject(Direction direction, uint8_t id, const Bytes &bytes) = 0;

    virtual void pump() = 0;

    // Ends the connection, as a reset would.
    virtual void cut() = 0;

    // Pumps, and progresses every peer.
    void until(const std::function<bool()> &condition);
    void settle(unsigned rounds);

    ucs_status_t send(uct_ep_h ep, const Bytes &message);

    std::function<void(Direction, Bytes)> on_frame = [this](Direction direction,
                                                            const Bytes &frame) {
        deliver(direction, frame);
    };

    // A frame that waits in the sender's staging pool.
    std::function<void(uint8_t *frame, size_t length)> on_staged;

    bool acceptor_left = false; // it has ended the connection
};

#endif
