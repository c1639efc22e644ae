// The UCT contract, on the real plugin.

#include "peer.h"

#include <filesystem>
#include <fstream>
#include <list>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>

extern "C" int ucs_sys_max_open_files(void);

namespace
{

constexpr size_t large = 16 << 20;

// UCS remembers the limit that it sees first, and an eighth of it may be handshakes.
const int remembered_descriptor_limit = [] {
    rlimit real = {};

    getrlimit(RLIMIT_NOFILE, &real);
    const rlimit low = {16, real.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    int limit = ucs_sys_max_open_files();
    setrlimit(RLIMIT_NOFILE, &real);
    return limit;
}();

struct Pending : uct_pending_req_t {
    explicit Pending(std::function<ucs_status_t()> call)
        : uct_pending_req_t{[](uct_pending_req_t *self) {
                                return static_cast<Pending *>(self)->run();
                            },
                            {}},
          run(std::move(call))
    {
    }

    std::function<ucs_status_t()> run;
};

class Transport : public testing::Test
{
protected:
    Transport()
    {
        std::tie(to_b, to_a) = Peer::connect(a, b);
    }

    void exchange()
    {
        REQUIRE_OK(Peer::send(to_b, hello));
        REQUIRE_OK(Peer::send(to_a, hello));
        Peer::progress_until([&] { return !a.inbox.empty() && !b.inbox.empty(); });
        EXPECT_EQ(a.inbox, std::vector<Bytes>{hello});
        EXPECT_EQ(b.inbox, std::vector<Bytes>{hello});
        a.inbox.clear();
        b.inbox.clear();
    }

    static ucs_status_t put(uct_ep_h ep, const Bytes &from, Bytes &to, Completion &done)
    {
        uct_iov_t iov = make_iov(from.data(), from.size());

        return Peer::retry([&] {
            return uct_ep_put_zcopy(ep, &iov, 1, (uintptr_t)to.data(), 0, &done);
        });
    }

    static ucs_status_t get(uct_ep_h ep, const Bytes &from, Bytes &to, Completion &done)
    {
        uct_iov_t iov = make_iov(to.data(), to.size());

        return Peer::retry([&] {
            return uct_ep_get_zcopy(ep, &iov, 1, (uintptr_t)from.data(), 0, &done);
        });
    }

    const Bytes hello = random_bytes(20, 1);
    Peer a, b;
    uct_ep_h to_b = nullptr, to_a = nullptr;
};

TEST_F(Transport, OffersNoneOfThePlaintextOperations)
{
    EXPECT_EQ(a.attr.cap.flags &
                      (UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                       UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_TAG_EAGER_BCOPY |
                       UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_ATOMIC_DEVICE),
              0U);
    EXPECT_EQ(uct_ep_put_short(to_b, hello.data(), 1, 0, 0), UCS_ERR_UNSUPPORTED);
}

// UCP then stages the memory of a GPU, and never gives us its address.
TEST_F(Transport, ClaimsOnlyHostMemory)
{
    uct_md_attr_t attr = {};

    REQUIRE_OK(uct_md_query(a.md, &attr));
    EXPECT_EQ(attr.cap.access_mem_types, UCS_BIT(UCS_MEMORY_TYPE_HOST));
    EXPECT_EQ(attr.cap.reg_mem_types, UCS_BIT(UCS_MEMORY_TYPE_HOST));
    EXPECT_EQ(attr.cap.alloc_mem_types | attr.cap.detect_mem_types, 0U);
}

TEST_F(Transport, RefusesAMessageIdOrLengthOutOfRange)
{
    Bytes too_long(a.attr.cap.am.max_short);

    exchange();
    EXPECT_EQ(uct_ep_am_short(to_b, UCT_AM_ID_MAX + 2, 0, nullptr, 0),
              UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(uct_ep_am_short(to_b, Peer::am_id, 0, too_long.data(), too_long.size()),
              UCS_ERR_INVALID_PARAM);
    exchange();
}

TEST_F(Transport, SendsToItself)
{
    REQUIRE_OK(Peer::send(Peer::connect(a, a).first, hello));
    Peer::progress_until([&] { return !a.inbox.empty(); });
    EXPECT_EQ(a.inbox[0], hello);
}

TEST_F(Transport, RunsPendingRequestsInOrderOnceConnected)
{
    std::list<Pending> requests;

    for (uint64_t i = 0; i < 100; ++i) {
        requests.emplace_back(
                [=] { return uct_ep_am_short(to_b, Peer::am_id, i, nullptr, 0); });
        ASSERT_EQ(requests.back().run(), UCS_ERR_NO_RESOURCE);
        ASSERT_EQ(uct_ep_pending_add(to_b, &requests.back(), 0), UCS_OK);
    }

    Peer::progress_until([&] { return b.inbox.size() == requests.size(); });
    for (size_t i = 0; i < b.inbox.size(); ++i) {
        EXPECT_EQ(b.inbox[i][0], i);
    }
}

TEST_F(Transport, PurgesPendingRequests)
{
    Pending request([] { return ADD_FAILURE(), UCS_OK; });
    uct_pending_req_t *purged = nullptr;

    ASSERT_EQ(uct_ep_pending_add(to_b, &request, 0), UCS_OK);
    uct_ep_pending_purge(
            to_b,
            [](uct_pending_req_t *req, void *arg) { *(uct_pending_req_t **)arg = req; },
            (void *)&purged);
    EXPECT_EQ(purged, &request);
    exchange();
}

TEST_F(Transport, KeepsOneConnectionWhenBothDialAtOnce)
{
    size_t before = count_entries("/proc/self/fd");

    ASSERT_EQ(uct_ep_am_short(to_b, Peer::am_id, 0, nullptr, 0), UCS_ERR_NO_RESOURCE);
    ASSERT_EQ(uct_ep_am_short(to_a, Peer::am_id, 0, nullptr, 0), UCS_ERR_NO_RESOURCE);
    exchange();
    if (link_is("sock")) {
        Peer::progress_until(
                [&] { return count_entries("/proc/self/fd") == before + 2; });
    }
    exchange();
    EXPECT_TRUE(a.failed.empty() && b.failed.empty());
}

// More peers dial at once than may have a handshake under way.
TEST_F(Transport, AdmitsACrowd)
{
    std::list<Peer> crowd(a.pairs_endpoints() ? 6 : 24);
    std::list<Pending> requests;

    ASSERT_EQ(remembered_descriptor_limit, 16);
    for (Peer &peer : crowd) {
        uct_ep_h ep = Peer::connect(peer, a).first;

        requests.emplace_back(
                [=] { return uct_ep_am_short(ep, Peer::am_id, 0, nullptr, 0); });
        ASSERT_EQ(uct_ep_pending_add(ep, &requests.back(), 0), UCS_OK);
    }
    Peer::progress_until([&] { return a.inbox.size() == crowd.size(); });
    for (Peer &peer : crowd) {
        EXPECT_TRUE(peer.failed.empty());
    }
}

TEST_F(Transport, SendsASmallMessageBehindALargeOneWithoutProgress)
{
    Bytes bulk(40000);
    uct_iov_t iov = make_iov(bulk.data(), bulk.size());
    Completion done;

    if (link_is("tcp") || a.pairs_endpoints()) {
        GTEST_SKIP() << "this inner transport needs the sender's progress itself";
    }

    exchange();
    ASSERT_GE(uct_ep_am_zcopy(to_b, Peer::am_id, nullptr, 0, &iov, 1, 0, &done),
              UCS_OK);
    REQUIRE_OK(Peer::send(to_b, hello));
    a.paused = true;
    Peer::progress_until([&] { return b.inbox.size() == 2; });
    EXPECT_EQ(b.inbox[1], hello);
    a.paused = false;
    REQUIRE_OK(Peer::flush(to_b));
}

// The short message finishes the workers' jobs from inside the pending queue.
TEST_F(Transport, CompletesLargeMessagesThatAPendingOneOvertakes)
{
    Bytes bulk(a.attr.cap.am.max_zcopy);
    uct_iov_t iov = make_iov(bulk.data(), bulk.size());
    Pending small([&] { return uct_ep_am_short(to_b, Peer::am_id, 0, nullptr, 0); });

    exchange();
    for (int round = 0; round < 20; ++round) {
        Completion done;
        size_t sent = 0;

        for (ucs_status_t status = UCS_OK; (status >= 0) && (sent < 10);
             sent += (status >= 0)) {
            status = uct_ep_am_zcopy(to_b, Peer::am_id, nullptr, 0, &iov, 1, 0, &done);
            done.count += (status == UCS_INPROGRESS);
        }
        sent += (uct_ep_pending_add(to_b, &small, 0) == UCS_OK);
        Peer::progress_until(
                [&] { return (done.count == 1) && (b.inbox.size() == sent); });
        EXPECT_EQ(done.status, UCS_OK);
        b.inbox.clear();
    }
}

// As when one thread sleeps and another starts a put.
TEST_F(Transport, WakesASleeperForWorkThatCameAfterArming)
{
    Bytes source  = random_bytes(large, 4), target(large);
    uct_iov_t iov = make_iov(source.data(), source.size());
    pollfd event  = {-1, POLLIN, 0};
    Completion done;

    REQUIRE_OK(uct_iface_event_fd_get(a.iface, &event.fd));
    exchange();
    Peer::progress_until([&] {
        return (uct_iface_event_arm(a.iface, UCT_EVENT_RECV) == UCS_OK) &&
               (poll(&event, 1, 10) == 0);
    });
    ASSERT_EQ(uct_ep_put_zcopy(to_b, &iov, 1, (uintptr_t)target.data(), 0, &done),
              UCS_INPROGRESS);

    // From here on, a runs only when its descriptor says so.
    a.paused = true;
    Peer::progress_until([&] {
        if (poll(&event, 1, 0) == 1) {
            do {
                uct_worker_progress(a.worker);
                uct_worker_progress(b.worker);
            } while (uct_iface_event_arm(a.iface, UCT_EVENT_RECV) != UCS_OK);
        }
        return done.calls > 0;
    });
    EXPECT_TRUE(target == source);
}

TEST_F(Transport, FlushesMessagesWithoutThePeer)
{
    if (link_is("tcp")) {
        GTEST_SKIP() << "the flush of UCX's own tcp waits for the peer";
    }

    exchange();
    b.paused = true;
    for (int i = 0; i < 10; ++i) {
        REQUIRE_OK(Peer::send(to_b, hello));
    }
    EXPECT_EQ(Peer::flush(to_b), UCS_OK);
}

TEST_F(Transport, SendsABurstWithoutFurtherProgress)
{
    exchange();
    for (int i = 0; i < 30; ++i) {
        REQUIRE_OK(Peer::send(to_b, hello));
    }

    a.paused = true;
    Peer::progress_until([&] { return b.inbox.size() == 30; });
    EXPECT_EQ(b.inbox.back(), hello);
}

TEST_F(Transport, ServesOnePeerWhileOthersStall)
{
    Bytes source = random_bytes(large / 4, 2), target(source.size()),
          ignored(source.size());
    std::list<Completion> stalled(3);
    std::list<Peer> slow(stalled.size());
    auto done = stalled.begin();
    Completion served;

    for (Peer &peer : slow) {
        uct_ep_h ep = Peer::connect(a, peer).first;

        REQUIRE_OK(Peer::send(ep, hello));
        peer.paused = true;
        ASSERT_EQ(put(ep, source, ignored, *done++), UCS_INPROGRESS);
    }

    ASSERT_EQ(put(to_b, source, target, served), UCS_INPROGRESS);
    Peer::progress_until([&] { return served.calls > 0; });
    EXPECT_TRUE(target == source);

    for (Peer &peer : slow) {
        peer.paused = false;
    }
    Peer::progress_until([&] {
        return std::all_of(stalled.begin(), stalled.end(),
                           [](auto &c) { return c.calls > 0; });
    });
    EXPECT_TRUE(ignored == source);
}

// Each round lets the transfers get a little further before the endpoint goes.
TEST_F(Transport, EndsEachRequestOnceWhenAnEndpointCloses)
{
    const Bytes remote = random_bytes(large / 4, 3);
    Bytes target(remote.size());
    unsigned cancelled = 0;

    for (int rounds = 0; rounds < 40; rounds += 1 + (rounds / 2)) {
        auto source     = std::make_unique<Bytes>(remote);
        auto local      = std::make_unique<Bytes>(remote.size());
        auto [ep, back] = Peer::connect(a, b);
        Completion got, put_done, flushed;
        int left = rounds;

        ASSERT_EQ(get(ep, remote, *local, got), UCS_INPROGRESS);
        ASSERT_EQ(put(ep, *source, target, put_done), UCS_INPROGRESS);
        ASSERT_EQ(uct_ep_flush(ep, 0, &flushed), UCS_INPROGRESS);
        Peer::progress_until([&] { return left-- == 0; });
        if (rounds % 2 == 0) {
            ASSERT_EQ(uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr), UCS_OK);
        }
        a.destroy(ep);

        // The sanitizers see any later use of these.
        EXPECT_TRUE((got.status != UCS_OK) || (*local == remote));
        source.reset();
        local.reset();
        exchange();
        b.destroy(back);
        for (const Completion *done : {&got, &put_done, &flushed}) {
            EXPECT_EQ(done->calls, 1U) << rounds;
            cancelled += (done->status == UCS_ERR_CANCELED);
        }
    }
    EXPECT_GT(cancelled, 0U);
}

TEST_F(Transport, ReportsAPeerThatLeavesAndServesTheOthers)
{
    if (a.pairs_endpoints()) {
        GTEST_SKIP() << "rc finds out only after seconds of retries";
    }

    auto leaving = std::make_unique<Peer>();
    uct_ep_h ep  = Peer::connect(a, *leaving).first;

    REQUIRE_OK(Peer::send(ep, hello));
    Peer::progress_until([&] { return !leaving->inbox.empty(); });
    leaving.reset();
    Peer::progress_until([&] { return !a.failed.empty(); });
    EXPECT_EQ(a.failed, std::vector<uct_ep_h>{ep});
    EXPECT_EQ(Peer::send(ep, hello), UCS_ERR_CONNECTION_RESET);
    exchange();
}

TEST_F(Transport, TellsAnEndpointThatNeverSentOfABrokenChannel)
{
    uct_iov_t nothing    = make_iov(nullptr, 10000);
    ucs_status_t flushed = UCS_OK;
    Completion done;

    done.then = [&] { flushed = uct_ep_flush(to_b, 0, nullptr); };
    REQUIRE_OK(Peer::send(to_b, hello));
    Peer::progress_until([&] { return !b.inbox.empty(); });
    ASSERT_EQ(Peer::retry([&] {
                  return uct_ep_am_zcopy(to_b, Peer::am_id, nullptr, 0, &nothing, 1, 0,
                                         &done);
              }),
              UCS_INPROGRESS);
    Peer::progress_until([&] { return !a.failed.empty() && !b.failed.empty(); });
    EXPECT_EQ(b.failed, std::vector<uct_ep_h>{to_a});
    EXPECT_EQ(b.inbox.size(), 1U);
    EXPECT_NE(done.status, UCS_OK);
    EXPECT_LT(flushed, UCS_OK) << "a flush from a completion must fail at once";
}

TEST_F(Transport, WakesASleepingReceiver)
{
    pollfd event = {-1, POLLIN, 0};
    auto arm = [&] { return uct_iface_event_arm(b.iface, UCT_EVENT_RECV) == UCS_OK; };

    REQUIRE_OK(uct_iface_event_fd_get(b.iface, &event.fd));
    exchange();
    for (size_t length : {size_t{1}, a.attr.cap.am.max_short}) {
        Peer::progress_until([&] { return arm() && (poll(&event, 1, 10) == 0); });
        b.paused = true;
        REQUIRE_OK(Peer::send(to_b, Bytes(length)));
        EXPECT_EQ(poll(&event, 1, 30000), 1);

        b.paused = false;
        Peer::progress_until([&] { return !b.inbox.empty(); });
        b.inbox.clear();
    }
}

TEST_F(Transport, WakesAnEdgeTriggeredSleeperForUnreadInput)
{
    epoll_event event = {EPOLLIN | EPOLLET};
    int sleeper = epoll_create1(EPOLL_CLOEXEC), fd = -1;

    REQUIRE_OK(uct_iface_event_fd_get(b.iface, &fd));
    ASSERT_EQ(epoll_ctl(sleeper, EPOLL_CTL_ADD, fd, &event), 0);
    exchange();
    Peer::progress_until([&] {
        return (uct_iface_event_arm(b.iface, UCT_EVENT_RECV) == UCS_OK) &&
               (epoll_wait(sleeper, &event, 1, 10) == 0);
    });
    REQUIRE_OK(Peer::send(to_b, hello));
    ASSERT_EQ(epoll_wait(sleeper, &event, 1, 30000), 1);

    if (link_is("sock")) { // otherwise the inner transport decides
        REQUIRE_OK(uct_iface_event_arm(b.iface, UCT_EVENT_RECV));
        EXPECT_EQ(epoll_wait(sleeper, &event, 1, 0), 1);
    }
    close(sleeper);
}

TEST_F(Transport, GivesAForkedChildNothingAndCarriesOn)
{
    if (a.pairs_endpoints()) {
        GTEST_SKIP() << "verbs keeps its memory out of a child";
    }

    exchange();
    pid_t child = fork();
    int status  = -1;

    if (child == 0) {
        bool sent = (uct_ep_am_short(to_b, Peer::am_id, 0, nullptr, 0) == UCS_OK);

        uct_iface_progress(a.iface);
        uct_iface_close(a.iface);
        _exit(sent);
    }
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    exchange();
    EXPECT_TRUE(a.failed.empty() && b.failed.empty());
}

TEST(Pool, StartsOnFirstNeedAndEndsWithTheLastIface)
{
    auto workers = [] {
        size_t count = 0;

        for (const auto &task :
             std::filesystem::directory_iterator("/proc/self/task")) {
            std::string name;

            std::ifstream(task.path() / "comm") >> name;
            count += (name == "ucx-crypto");
        }
        return count;
    };
    const char *threads = getenv("UCX_CRYPTO_THREADS");
    Bytes source(1 << 20), target(source.size());
    uct_iov_t iov = make_iov(source.data(), source.size());

    ASSERT_NE(threads, nullptr);
    {
        Peer peer;
        uct_ep_h ep = Peer::connect(peer, peer).first;

        REQUIRE_OK(Peer::send(ep, Bytes(100)));
        EXPECT_EQ(workers(), 0U);
        Peer::retry([&] {
            return uct_ep_put_zcopy(ep, &iov, 1, (uintptr_t)target.data(), 0, nullptr);
        });
        REQUIRE_OK(Peer::flush(ep));
        EXPECT_EQ(workers(), std::stoul(threads));
    }
    Peer::progress_until([&] { return workers() == 0; });
}

} // namespace
