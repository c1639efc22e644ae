// One crypto iface with a worker of its own, driven through UCT's public interface.
// TEST_DEVICE names the device; the UCX_ variables choose the link.

#ifndef TEST_PEER_H_
#define TEST_PEER_H_

#include "common.h"

#include <functional>
#include <uct/api/uct.h>

#define REQUIRE_OK(_call) require_ok(_call, #_call)

// Throws, since a test cannot go on from here.
void require_ok(ucs_status_t status, const char *call);

struct Completion : uct_completion_t {
    Completion();

    unsigned calls = 0;
    std::function<void()> then;
};

class Peer
{
public:
    static constexpr uint8_t am_id = 7;

    Peer();
    Peer(const Peer &)            = delete;
    Peer &operator=(const Peer &) = delete;
    ~Peer();

    // Makes an endpoint on each side, and returns them in the same order.
    static std::pair<uct_ep_h, uct_ep_h> connect(Peer &a, Peer &b);

    static void progress();

    // Progresses every peer until the condition holds. Throws if it never does.
    static void progress_until(const std::function<bool()> &condition);

    // Repeats the call, with progress, while it lacks resources.
    static ucs_status_t retry(const std::function<ucs_status_t()> &call);

    static ucs_status_t send(uct_ep_h ep, const Bytes &message);
    static ucs_status_t flush(uct_ep_h ep);

    void destroy(uct_ep_h ep);
    bool pairs_endpoints() const;
    Bytes device_address() const;
    Bytes iface_address() const;

    // With `address` in the place of the other's own.
    uct_ep_h create_ep(const Peer &to, Bytes address);

    uct_md_h md         = nullptr;
    uct_worker_h worker = nullptr;
    uct_iface_h iface   = nullptr;
    uct_iface_attr_t attr{};
    bool paused = false; // progress_until() skips it
    std::vector<Bytes> inbox;
    std::function<void(const Bytes &)> on_message; // instead of the inbox
    std::vector<uct_ep_h> failed;

private:
    void open_md();

    ucs_async_context_t *async_ = nullptr;
    std::vector<uct_ep_h> eps_;
};

inline bool link_is(const char *name)
{
    const char *link = getenv("UCX_CRYPTO_TLS");
    return strcmp((link == nullptr) ? "sock" : link, name) == 0;
}

inline uct_iov_t make_iov(const void *buffer, size_t length)
{
    return {const_cast<void *>(buffer), length, UCT_MEM_HANDLE_NULL, 0, 1};
}

#endif
