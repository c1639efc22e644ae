#include "worker.h"

#include <arpa/inet.h>
#include <poll.h>
#include <set>

namespace
{

const ucp_request_param_t no_parameters = {};

std::set<Worker *> &workers()
{
    static std::set<Worker *> all;
    return all;
}

sockaddr_in socket_address(uint16_t port)
{
    const char *text    = getenv("TEST_ADDRESS");
    sockaddr_in address = {AF_INET, htons(port)};

    inet_pton(AF_INET, (text == nullptr) ? "127.0.0.1" : text, &address.sin_addr);
    return address;
}

bool is_done(ucs_status_ptr_t request)
{
    return !UCS_PTR_IS_PTR(request) ||
           (ucp_request_check_status(request) != UCS_INPROGRESS);
}

ucs_status_t release(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

} // namespace

Context make_context()
{
    ucp_params_t params   = {};
    ucp_context_h context = nullptr;

    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params.features   = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM |
                      UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP;
    params.mt_workers_shared = 1;
    REQUIRE_OK(ucp_init(&params, nullptr, &context));
    return {context, ucp_cleanup};
}

Worker::Worker(Context context, ucs_thread_mode_t mode) : context(std::move(context))
{
    ucp_worker_params_t params = {};

    params.field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = mode;
    REQUIRE_OK(ucp_worker_create(this->context.get(), &params, &worker));
    workers().insert(this);
}

Worker::~Worker()
{
    if (listener_ != nullptr) {
        ucp_listener_destroy(listener_);
    }
    workers().erase(this);
    ucp_worker_destroy(worker);
}

ucp_ep_h Worker::create_ep(ucp_ep_params_t params, bool watched)
{
    ucp_ep_h ep = nullptr;

    if (watched) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                             UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode        = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler.arg = this;
        params.err_handler.cb  = [](void *self, ucp_ep_h ep, ucs_status_t) {
            static_cast<Worker *>(self)->failed.push_back(ep);
        };
    }
    REQUIRE_OK(ucp_ep_create(worker, &params, &ep));
    return ep;
}

ucp_ep_h Worker::connect(const Worker &to, bool watched)
{
    ucp_ep_params_t params = {};
    ucp_address_t *address = nullptr;
    size_t length          = 0;

    REQUIRE_OK(ucp_worker_get_address(to.worker, &address, &length));
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address    = address;
    ucp_ep_h ep       = create_ep(params, watched);
    ucp_worker_release_address(to.worker, address);
    return ep;
}

ucp_ep_h Worker::connect(uint16_t port)
{
    sockaddr_in address    = socket_address(port);
    ucp_ep_params_t params = {};

    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags      = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr   = {(sockaddr *)&address, sizeof(address)};
    return create_ep(params, true);
}

uint16_t Worker::listen()
{
    sockaddr_in address          = socket_address(0);
    ucp_listener_attr_t attr     = {UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucp_listener_params_t params = {};

    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                        UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    params.sockaddr         = {(sockaddr *)&address, sizeof(address)};
    params.conn_handler.arg = this;
    params.conn_handler.cb  = [](ucp_conn_request_h request, void *arg) {
        auto *self             = static_cast<Worker *>(arg);
        ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_CONN_REQUEST};

        params.conn_request = request;
        self->accepted.push_back(self->create_ep(params, true));
    };
    REQUIRE_OK(ucp_listener_create(worker, &params, &listener_));
    REQUIRE_OK(ucp_listener_query(listener_, &attr));
    return ntohs(((sockaddr_in *)&attr.sockaddr)->sin_port);
}

void Worker::abandon(ucp_ep_h ep)
{
    ucp_request_param_t force = {UCP_OP_ATTR_FIELD_FLAGS, UCP_EP_CLOSE_FLAG_FORCE};

    wait(ucp_ep_close_nbx(ep, &force));
}

ucs_status_ptr_t Worker::send(ucp_ep_h ep, const Bytes &message, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(ep, message.data(), message.size(), tag, &no_parameters);
}

ucs_status_ptr_t Worker::receive(Bytes &message, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(worker, message.data(), message.size(), tag, any_tag,
                            &no_parameters);
}

void Worker::progress_until(const std::function<bool()> &condition)
{
    Peer::progress_until([&] {
        for (Worker *each : workers()) {
            ucp_worker_progress(each->worker);
        }
        return condition();
    });
}

ucs_status_t Worker::wait(ucs_status_ptr_t request)
{
    progress_until([&] { return is_done(request); });
    return release(request);
}

ucs_status_t Worker::sleep_for(ucs_status_ptr_t request)
{
    pollfd event = {-1, POLLIN, 0};

    REQUIRE_OK(ucp_worker_get_efd(worker, &event.fd));
    while (!is_done(request)) {
        if ((ucp_worker_progress(worker) == 0) && !is_done(request) &&
            (ucp_worker_arm(worker) == UCS_OK)) {
            REQUIRE_OK((poll(&event, 1, 30000) == 0) ? UCS_ERR_TIMED_OUT : UCS_OK);
            ++wakeups;
        }
    }
    return release(request);
}
