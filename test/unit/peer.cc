#include "peer.h"

#include <algorithm>
#include <chrono>
#include <set>

namespace
{

std::set<Peer *> &peers()
{
    static std::set<Peer *> all;
    return all;
}

const char *device_name()
{
    const char *name = getenv("TEST_DEVICE");
    return (name == nullptr) ? "lo" : name;
}

bool has_device(uct_md_h md)
{
    uct_tl_resource_desc_t *resources = nullptr;
    unsigned count                    = 0;

    REQUIRE_OK(uct_md_query_tl_resources(md, &resources, &count));
    bool found = std::any_of(resources, resources + count, [](const auto &resource) {
        return (strcmp(resource.tl_name, "crypto") == 0) &&
               (strcmp(resource.dev_name, device_name()) == 0);
    });
    uct_release_tl_resource_list(resources);
    return found;
}

ucs_status_t receive(void *arg, void *data, size_t length, unsigned flags)
{
    auto *peer = static_cast<Peer *>(arg);
    Bytes message(static_cast<uint8_t *>(data), static_cast<uint8_t *>(data) + length);

    if (peer->on_message) {
        peer->on_message(message);
    } else {
        peer->inbox.push_back(message);
    }
    return UCS_OK;
}

ucs_status_t record_failure(void *arg, uct_ep_h ep, ucs_status_t status)
{
    static_cast<Peer *>(arg)->failed.push_back(ep);
    return UCS_OK;
}

} // namespace

void require_ok(ucs_status_t status, const char *call)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(call) + ": " + ucs_status_string(status));
    }
}

Completion::Completion() : uct_completion_t{nullptr, 1, UCS_OK}
{
    func = [](uct_completion_t *self) {
        auto *completion = static_cast<Completion *>(self);

        ++completion->calls;
        if (completion->then) {
            completion->then();
        }
    };
}

// With the plugin on, its component comes first.
void Peer::open_md()
{
    uct_component_h *components = nullptr;
    uct_md_resource_desc_t resources[64];
    uct_component_attr_t component = {};
    uct_md_config_t *config        = nullptr;
    unsigned count                 = 0;

    REQUIRE_OK(uct_query_components(&components, &count));
    component.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT |
                           UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    component.md_resources = resources;
    REQUIRE_OK(uct_component_query(components[0], &component));
    REQUIRE_OK(uct_md_config_read(components[0], nullptr, nullptr, &config));
    for (unsigned i = 0; (i < component.md_resource_count) && (md == nullptr); ++i) {
        REQUIRE_OK(uct_md_open(components[0], resources[i].md_name, config, &md));
        if (!has_device(md)) {
            uct_md_close(md);
            md = nullptr;
        }
    }
    uct_config_release(config);
    uct_release_component_list(components);
    REQUIRE_OK((md == nullptr) ? UCS_ERR_NO_DEVICE : UCS_OK);
}

Peer::Peer()
{
    uct_iface_config_t *config = nullptr;
    uct_iface_params_t params  = {};

    open_md();
    params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                        UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                        UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode       = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device     = {"crypto", device_name()};
    params.err_handler     = record_failure;
    params.err_handler_arg = this;

    REQUIRE_OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async_));
    REQUIRE_OK(uct_worker_create(async_, UCS_THREAD_MODE_SINGLE, &worker));
    REQUIRE_OK(uct_md_iface_config_read(md, "crypto", nullptr, nullptr, &config));
    REQUIRE_OK(uct_iface_open(md, worker, &params, config, &iface));
    uct_config_release(config);
    REQUIRE_OK(uct_iface_query(iface, &attr));
    REQUIRE_OK(uct_iface_set_am_handler(iface, am_id, receive, this, 0));
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    peers().insert(this);
}

Peer::~Peer()
{
    peers().erase(this);
    while (!eps_.empty()) {
        destroy(eps_.back());
    }
    uct_iface_close(iface);
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async_);
    uct_md_close(md);
}

bool Peer::pairs_endpoints() const
{
    return (attr.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_EP) != 0;
}

Bytes Peer::device_address() const
{
    Bytes address(UINT8_MAX);

    REQUIRE_OK(
            uct_iface_get_device_address(iface, (uct_device_addr_t *)address.data()));
    return address;
}

Bytes Peer::iface_address() const
{
    Bytes address(UINT8_MAX);

    REQUIRE_OK(uct_iface_get_address(iface, (uct_iface_addr_t *)address.data()));
    return address;
}

uct_ep_h Peer::create_ep(const Peer &to, Bytes address)
{
    Bytes device           = to.device_address();
    uct_ep_params_t params = {};
    uct_ep_h ep            = nullptr;

    params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
    params.iface      = iface;
    params.dev_addr   = (uct_device_addr_t *)device.data();
    params.iface_addr = (uct_iface_addr_t *)address.data();
    EXPECT_TRUE(uct_iface_is_reachable(iface, params.dev_addr, params.iface_addr));
    if (!pairs_endpoints()) {
        params.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR |
                             UCT_EP_PARAM_FIELD_IFACE_ADDR;
    }

    REQUIRE_OK(uct_ep_create(&params, &ep));
    eps_.push_back(ep);
    return ep;
}

std::pair<uct_ep_h, uct_ep_h> Peer::connect(Peer &a, Peer &b)
{
    uct_ep_h from_a = a.create_ep(b, b.iface_address()),
             from_b = b.create_ep(a, a.iface_address());
    auto join       = [](uct_ep_h ep, const Peer &to, uct_ep_h to_ep) {
        Bytes address(UINT8_MAX);

        REQUIRE_OK(uct_ep_get_address(to_ep, (uct_ep_addr_t *)address.data()));
        REQUIRE_OK(uct_ep_connect_to_ep(ep,
                                              (uct_device_addr_t *)to.device_address().data(),
                                              (uct_ep_addr_t *)address.data()));
    };

    if (a.pairs_endpoints()) {
        join(from_a, b, from_b);
        join(from_b, a, from_a);
    }
    return {from_a, from_b};
}

void Peer::destroy(uct_ep_h ep)
{
    eps_.erase(std::find(eps_.begin(), eps_.end(), ep));
    uct_ep_destroy(ep);
}

void Peer::progress()
{
    for (Peer *peer : peers()) {
        if (!peer->paused) {
            uct_worker_progress(peer->worker);
        }
    }
}

void Peer::progress_until(const std::function<bool()> &condition)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);

    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("no progress for a minute");
        }
        progress();
    }
}

ucs_status_t Peer::retry(const std::function<ucs_status_t()> &call)
{
    ucs_status_t status = UCS_OK;

    progress_until([&] { return (status = call()) != UCS_ERR_NO_RESOURCE; });
    return status;
}

ucs_status_t Peer::send(uct_ep_h ep, const Bytes &message)
{
    uct_iov_t iov = make_iov(message.data(), message.size());

    return retry([&] { return uct_ep_am_short_iov(ep, am_id, &iov, 1); });
}

ucs_status_t Peer::flush(uct_ep_h ep)
{
    Completion done;
    ucs_status_t status = retry([&] { return uct_ep_flush(ep, 0, &done); });

    if (status != UCS_INPROGRESS) {
        return status;
    }
    progress_until([&] { return done.calls > 0; });
    return done.status;
}
