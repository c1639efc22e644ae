// A UCP worker, driven through UCP's public interface. UCX_TLS names only crypto.

#ifndef TEST_WORKER_H_
#define TEST_WORKER_H_

#include "peer.h"

#include <memory>
#include <netinet/in.h>
#include <ucp/api/ucp.h>

using Context = std::shared_ptr<ucp_context>;

Context make_context();

class Worker
{
public:
    static constexpr ucp_tag_t any_tag = ~ucp_tag_t{0};

    explicit Worker(Context context        = make_context(),
                    ucs_thread_mode_t mode = UCS_THREAD_MODE_SERIALIZED);
    Worker(const Worker &)            = delete;
    Worker &operator=(const Worker &) = delete;
    ~Worker();

    // With `watched`, a failure of the peer is recorded in `failed`.
    ucp_ep_h connect(const Worker &to, bool watched = false);
    ucp_ep_h connect(uint16_t port);

    // On TEST_ADDRESS, or else on loopback. New endpoints appear in `accepted`.
    uint16_t listen();

    void abandon(ucp_ep_h ep);

    ucs_status_ptr_t send(ucp_ep_h ep, const Bytes &message, ucp_tag_t tag = 0);
    ucs_status_ptr_t receive(Bytes &message, ucp_tag_t tag = 0);

    // Progresses every worker until the condition holds. Throws if it never does.
    static void progress_until(const std::function<bool()> &condition);

    // The outcome of a request, or of a call that needed none.
    static ucs_status_t wait(ucs_status_ptr_t request);

    // The same, but it progresses only this worker, and sleeps on its descriptor.
    ucs_status_t sleep_for(ucs_status_ptr_t request);

    const Context context;
    ucp_worker_h worker = nullptr;
    std::vector<ucp_ep_h> accepted, failed;
    size_t wakeups = 0;

private:
    ucp_ep_h create_ep(ucp_ep_params_t params, bool watched);

    ucp_listener_h listener_ = nullptr;
};

#endif
