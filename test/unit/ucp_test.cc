// Each feature of UCP, with crypto as its only transport.

#include "worker.h"

#include <atomic>
#include <csignal>
#include <future>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <thread>

extern "C" {
#include <ucs/vfs/base/vfs_obj.h>
}

namespace
{

const ucp_request_param_t plain = {};

void pass(Worker &from, ucp_ep_h ep, Worker &to, size_t size)
{
    Bytes sent               = random_bytes(size, size), received(size);
    ucs_status_ptr_t request = from.send(ep, sent);

    REQUIRE_OK(Worker::wait(to.receive(received)));
    REQUIRE_OK(Worker::wait(request));
    EXPECT_TRUE(received == sent) << size;
}

// Two contexts, and one size from each of UCP's protocols.
class Ucp : public testing::TestWithParam<size_t>
{
protected:
    void TearDown() override
    {
        REQUIRE_OK(Worker::wait(ucp_ep_close_nbx(ep, &plain)));
    }

    // Lets `a` reach the bytes of `b` for as long as the result lives.
    std::shared_ptr<ucp_rkey> expose(void *address, size_t length)
    {
        ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                               UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                       address, length};
        ucp_mem_h memory            = nullptr;
        ucp_rkey_h rkey             = nullptr;
        void *packed                = nullptr;

        REQUIRE_OK(ucp_mem_map(b.context.get(), &params, &memory));
        REQUIRE_OK(ucp_rkey_pack(b.context.get(), memory, &packed, &length));
        REQUIRE_OK(ucp_ep_rkey_unpack(ep, packed, &rkey));
        ucp_rkey_buffer_release(packed);
        return {rkey, [this, memory](ucp_rkey_h rkey) {
                    ucp_rkey_destroy(rkey);
                    ucp_mem_unmap(b.context.get(), memory);
                }};
    }

    void send_as(ucp_datatype_t type, const void *buffer, size_t count)
    {
        ucp_request_param_t params = {UCP_OP_ATTR_FIELD_DATATYPE};

        params.datatype = type;
        auto *request   = ucp_tag_send_nbx(ep, buffer, count, 0, &params);
        REQUIRE_OK(Worker::wait(b.receive(received)));
        REQUIRE_OK(Worker::wait(request));
    }

    Worker a, b;
    ucp_ep_h ep = a.connect(b);
    Bytes sent = random_bytes(GetParam(), 1), received = Bytes(GetParam());
};

TEST_P(Ucp, Tags)
{
    auto *first = ucp_tag_send_sync_nbx(ep, sent.data(), sent.size(), 7, &plain);

    pass(a, ep, b, sent.size()); // leaves the first unexpected
    EXPECT_EQ(ucp_request_check_status(first), UCS_INPROGRESS);
    REQUIRE_OK(Worker::wait(b.receive(received, 7)));
    REQUIRE_OK(Worker::wait(first));
    EXPECT_TRUE(received == sent);
}

TEST_P(Ucp, Cancel)
{
    auto *request = b.receive(received);

    ucp_request_cancel(b.worker, request);
    EXPECT_EQ(Worker::wait(request), UCS_ERR_CANCELED);
    pass(a, ep, b, sent.size());
    EXPECT_TRUE(received == Bytes(sent.size()));
}

TEST_P(Ucp, Streams)
{
    ucp_request_param_t all = {UCP_OP_ATTR_FIELD_FLAGS, UCP_STREAM_RECV_FLAG_WAITALL};
    ucp_ep_h back           = b.connect(a);
    size_t length           = 0;
    auto *request           = ucp_stream_send_nbx(ep, sent.data(), sent.size(), &plain);

    REQUIRE_OK(Worker::wait(ucp_stream_recv_nbx(back, received.data(), received.size(),
                                                &length, &all)));
    REQUIRE_OK(Worker::wait(request));
    EXPECT_TRUE(received == sent);
}

TEST_P(Ucp, ActiveMessages)
{
    struct Arrival {
        Bytes header, data;
        void *descriptor = nullptr;
    } arrival;
    ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                      UCP_AM_HANDLER_PARAM_FIELD_CB |
                                      UCP_AM_HANDLER_PARAM_FIELD_ARG};
    const Bytes header             = random_bytes(100, 2);

    handler.arg = &arrival;
    handler.cb  = [](void *arg, const void *header, size_t header_length, void *data,
                    size_t length, const ucp_am_recv_param_t *param) {
        auto *arrival = static_cast<Arrival *>(arg);

        arrival->header.assign((uint8_t *)header, (uint8_t *)header + header_length);
        if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
            arrival->descriptor = data;
            return UCS_INPROGRESS;
        }
        arrival->data.assign((uint8_t *)data, (uint8_t *)data + length);
        return UCS_OK;
    };
    REQUIRE_OK(ucp_worker_set_am_recv_handler(b.worker, &handler));

    auto *request = ucp_am_send_nbx(ep, 0, header.data(), header.size(), sent.data(),
                                    sent.size(), &plain);
    Worker::progress_until([&] { return !arrival.header.empty(); });
    if (arrival.descriptor != nullptr) {
        arrival.data.resize(sent.size());
        REQUIRE_OK(Worker::wait(ucp_am_recv_data_nbx(b.worker, arrival.descriptor,
                                                     arrival.data.data(), sent.size(),
                                                     &plain)));
    }
    REQUIRE_OK(Worker::wait(request));
    EXPECT_EQ(arrival.header, header);
    EXPECT_TRUE(arrival.data == sent);
}

TEST_P(Ucp, PutAndGet)
{
    Bytes exposed(sent.size());
    auto rkey    = expose(exposed.data(), exposed.size());
    auto address = (uintptr_t)exposed.data();

    REQUIRE_OK(Worker::wait(
            ucp_put_nbx(ep, sent.data(), sent.size(), address, rkey.get(), &plain)));
    REQUIRE_OK(Worker::wait(ucp_ep_flush_nbx(ep, &plain)));
    EXPECT_TRUE(exposed == sent);
    REQUIRE_OK(Worker::wait(ucp_get_nbx(ep, received.data(), sent.size(), address,
                                        rkey.get(), &plain)));
    EXPECT_TRUE(received == sent);
}

TEST_P(Ucp, Atomics)
{
    uint64_t counter = 5, operand = GetParam(), reply = 0;
    ucp_request_param_t params = {UCP_OP_ATTR_FIELD_DATATYPE |
                                  UCP_OP_ATTR_FIELD_REPLY_BUFFER};
    auto rkey                  = expose(&counter, sizeof(counter));
    auto apply                 = [&](ucp_atomic_op_t op) {
        REQUIRE_OK(Worker::wait(ucp_atomic_op_nbx(
                                ep, op, &operand, 1, (uintptr_t)&counter, rkey.get(), &params)));
    };

    params.datatype     = ucp_dt_make_contig(sizeof(counter));
    params.reply_buffer = &reply;
    apply(UCP_ATOMIC_OP_ADD);
    EXPECT_EQ(reply, 5U);
    operand += 5;
    reply = 77;
    apply(UCP_ATOMIC_OP_CSWAP);
    EXPECT_EQ(reply, operand);
    EXPECT_EQ(counter, 77U);
}

TEST_P(Ucp, IovType)
{
    std::vector<ucp_dt_iov_t> pieces(40);

    for (size_t i = 0; i < pieces.size(); ++i) {
        size_t start = sent.size() * i / pieces.size();

        pieces[i] = {&sent[start], (sent.size() * (i + 1) / pieces.size()) - start};
    }
    send_as(ucp_dt_make_iov(), pieces.data(), pieces.size());
    EXPECT_TRUE(received == sent);
}

// The type sends a buffer back to front.
TEST_P(Ucp, GenericType)
{
    ucp_generic_dt_ops_t ops = {};
    ucp_datatype_t type      = 0;

    ops.start_pack  = [](void *bytes, const void *, size_t) { return bytes; };
    ops.packed_size = [](void *bytes) { return static_cast<Bytes *>(bytes)->size(); };
    ops.finish      = [](void *) {};
    ops.pack        = [](void *state, size_t offset, void *to, size_t most) {
        auto *bytes   = static_cast<Bytes *>(state);
        size_t length = std::min(most, bytes->size() - offset);

        std::copy_n(bytes->rbegin() + (ptrdiff_t)offset, length, (uint8_t *)to);
        return length;
    };
    REQUIRE_OK(ucp_dt_create_generic(&ops, &sent, &type));
    send_as(type, sent.data(), 1);
    ucp_dt_destroy(type);
    EXPECT_TRUE(received == Bytes(sent.rbegin(), sent.rend()));
}

TEST_P(Ucp, SeveralWorkersOfOneContext)
{
    Worker sibling(a.context);

    pass(a, a.connect(sibling), sibling, sent.size());
    pass(sibling, sibling.connect(b), b, sent.size());
    pass(a, ep, b, sent.size());
}

TEST_P(Ucp, ThreadsShareAWorker)
{
    Worker from(a.context, UCS_THREAD_MODE_MULTI), to(b.context, UCS_THREAD_MODE_MULTI);
    ucp_ep_h shared = from.connect(to);
    std::vector<std::future<bool>> threads;
    auto finish = [&](ucs_status_ptr_t request) {
        while (UCS_PTR_IS_PTR(request) &&
               (ucp_request_check_status(request) == UCS_INPROGRESS)) {
            ucp_worker_progress(from.worker);
            ucp_worker_progress(to.worker);
            std::this_thread::yield();
        }
        REQUIRE_OK(to.sleep_for(request));
    };

    for (ucp_tag_t tag = 0; tag < 4; ++tag) {
        threads.push_back(std::async(std::launch::async, [&, tag] {
            Bytes own     = random_bytes(sent.size(), tag), echo(own.size());
            auto *request = from.send(shared, own, tag);

            finish(to.receive(echo, tag));
            finish(request);
            return echo == own;
        }));
    }
    for (auto &thread : threads) {
        EXPECT_TRUE(thread.get());
    }
}

TEST_P(Ucp, ClientAndServer)
{
    ucp_ep_h client = a.connect(b.listen());

    Worker::progress_until([&] { return !b.accepted.empty(); });
    pass(a, client, b, sent.size());
    pass(b, b.accepted[0], a, sent.size());
    REQUIRE_OK(Worker::wait(ucp_ep_close_nbx(client, &plain)));
    Worker::progress_until([&] { return !b.failed.empty(); });
    b.abandon(b.accepted[0]);
}

// Both sides sleep whenever they can. A lost wake-up ends in a time-out.
TEST_P(Ucp, SleepersMissNoWakeUp)
{
    const size_t trips = (sent.size() > 100000) ? 10 : 200;
    ucp_ep_h back      = b.connect(a);
    auto echo          = std::async(std::launch::async, [&] {
        Bytes message(sent.size());

        for (size_t trip = 0; trip < trips; ++trip) {
            REQUIRE_OK(b.sleep_for(b.receive(message)));
            REQUIRE_OK(b.sleep_for(b.send(back, message)));
        }
    });

    for (size_t trip = 0; trip < trips; ++trip) {
        std::this_thread::sleep_for(std::chrono::microseconds(trip % 5 * 100));
        REQUIRE_OK(a.sleep_for(a.send(ep, sent)));
        REQUIRE_OK(a.sleep_for(a.receive(received)));
    }
    echo.get();
    EXPECT_TRUE(received == sent);
}

INSTANTIATE_TEST_SUITE_P(Sizes, Ucp, testing::Values(8, 5000, 100003, 5000011));

// In the whole process, so the pool's workers and UCX's async thread count.
TEST(UcpSleep, UsesNoCpu)
{
    Worker a, b;
    ucp_ep_h ep = a.connect(b);
    Bytes message(1);
    auto cpu_seconds = [] { return (double)clock() / CLOCKS_PER_SEC; };

    pass(a, ep, b, 5000011);
    double before = cpu_seconds();
    auto late     = std::async(std::launch::async, [&] {
        std::this_thread::sleep_for(std::chrono::seconds(2));
        REQUIRE_OK(a.sleep_for(a.send(ep, {42})));
    });

    REQUIRE_OK(b.sleep_for(b.receive(message)));
    late.get();
    EXPECT_EQ(message[0], 42);
    EXPECT_LE(b.wakeups, 5U);
    EXPECT_LT(cpu_seconds() - before, 0.2);
}

// UCP watches an iface that has had no message yet in another way than a busy one.
TEST(UcpSleep, ServerWakesForItsFirstClients)
{
    Worker server, clients[3];
    const Bytes hello = {42};
    std::vector<std::future<ucs_status_t>> sends;

    for (Worker &client : clients) {
        auto *request = client.send(client.connect(server), hello);

        sends.push_back(std::async(std::launch::async, [&client, request] {
            return client.sleep_for(request);
        }));
    }

    std::this_thread::sleep_for(
            std::chrono::milliseconds(100)); // so that they queue up
    for (size_t i = 0; i < sends.size(); ++i) {
        Bytes message(1);

        REQUIRE_OK(server.sleep_for(server.receive(message)));
        EXPECT_EQ(message, hello);
    }
    for (auto &send : sends) {
        EXPECT_EQ(send.get(), UCS_OK);
    }
}

// The endpoint has no request in progress, so only keepalive can find out.
TEST(UcpFailure, KeepaliveFindsAPeerThatLeft)
{
    Worker a;
    auto b      = std::make_unique<Worker>();
    ucp_ep_h ep = a.connect(*b, true);

    pass(a, ep, *b, 100);
    b.reset();
    Worker::progress_until([&] { return !a.failed.empty(); });
    EXPECT_EQ(a.failed, std::vector<ucp_ep_h>{ep});
    a.abandon(ep);
}

// This program again, as a client that sends each message back.
class Client
{
public:
    static constexpr size_t size = 1 << 20;

    Client(Worker &server, uint16_t port) : server_(server)
    {
        const char *arguments[] = {"ucp", "--gtest_filter=UcpFailure.DISABLED_Client",
                                   "--gtest_also_run_disabled_tests", nullptr};

        setenv("TEST_PORT", std::to_string(port).c_str(), 1);
        server.accepted.clear();
        EXPECT_EQ(posix_spawn(&pid_, "/proc/self/exe", nullptr, nullptr,
                              const_cast<char **>(arguments), environ),
                  0);
        Worker::progress_until([&] { return !server.accepted.empty(); });
        ep = server.accepted[0];
    }

    Client(const Client &)            = delete;
    Client &operator=(const Client &) = delete;

    ~Client()
    {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

    ucp_ep_h ep = nullptr;

    void echo()
    {
        pass(server_, ep, server_, size);
    }

private:
    Worker &server_;
    pid_t pid_ = 0;
};

TEST(UcpFailure, DISABLED_Client)
{
    Worker client;
    const char *port = getenv("TEST_PORT");
    Bytes message(Client::size);

    ASSERT_NE(port, nullptr);
    for (ucp_ep_h ep = client.connect(std::stoi(port)); client.failed.empty();) {
        REQUIRE_OK(client.sleep_for(client.receive(message)));
        REQUIRE_OK(client.sleep_for(client.send(ep, message)));
    }
}

TEST(UcpFailure, SurvivorOfAKilledPeerServesOnAndTakesItBack)
{
    Worker server;
    uint16_t port = server.listen();
    auto steady   = std::make_unique<Client>(server, port);
    const Bytes unread(4 * Client::size);

    for (int life = 0; life < 3; ++life) {
        auto victim = std::make_unique<Client>(server, port);
        ucp_ep_h ep = victim->ep;

        victim->echo();
        auto *cut_short = ucp_tag_send_sync_nbx(ep, unread.data(), unread.size(), 9,
                                                &plain);
        victim.reset();
        Worker::progress_until([&] { return !server.failed.empty(); });
        EXPECT_EQ(server.failed, std::vector<ucp_ep_h>{ep});
        server.failed.clear();
        server.abandon(ep);
        EXPECT_NE(Worker::wait(cut_short), UCS_OK);
        steady->echo();
    }
    server.abandon(steady->ep);
}

} // namespace

// Through the calls that UCX's FUSE module makes.
static uint64_t sum_files(const std::string &path, const std::string &suffix)
{
    std::vector<std::string> names;
    ucs_vfs_path_info_t info;
    uint64_t sum = 0;

    REQUIRE_OK(ucs_vfs_path_get_info(path.c_str(), &info));
    if (S_ISDIR(info.mode)) {
        ucs_vfs_path_list_dir(
                path.c_str(),
                [](const char *name, void *arg) {
                    static_cast<decltype(names) *>(arg)->emplace_back(name);
                },
                &names);
    } else if (path.find(suffix) != std::string::npos) {
        ucs_string_buffer_t text;

        ucs_string_buffer_init(&text);
        REQUIRE_OK(ucs_vfs_path_read_file(path.c_str(), &text));
        sum = std::stoull(ucs_string_buffer_cstr(&text));
        ucs_string_buffer_cleanup(&text);
    }

    for (const std::string &name : names) {
        sum += sum_files(std::filesystem::path(path) / name, suffix);
    }
    return sum;
}

TEST(Vfs, ShowsLiveCounters)
{
    Worker a, b;
    Bytes sent(100000), received(sent.size());
    ucp_ep_h ep = a.connect(b);

    for (size_t round = 1; round <= 2; ++round) {
        ucs_status_ptr_t request = a.send(ep, sent);

        REQUIRE_OK(Worker::wait(b.receive(received)));
        REQUIRE_OK(Worker::wait(request));
        EXPECT_EQ(sum_files("/uct", "/crypto/sealed") / sent.size(), round);
    }
}
