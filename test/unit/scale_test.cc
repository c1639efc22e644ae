// Many peers, many connections, and too few descriptors, on the sock link.

#include "peer.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <list>
#include <malloc.h>
#include <sys/resource.h>

namespace
{

// The plugin keeps keys outside the heap, in mappings that a child does not inherit.
size_t secret_memory()
{
    std::ifstream maps("/proc/self/smaps");
    size_t total = 0, size = 0;

    for (std::string line; std::getline(maps, line);) {
        if (line.rfind("Size:", 0) == 0) {
            size = std::stoul(line.substr(5)) * 1024;
        } else if ((line.rfind("VmFlags:", 0) == 0) &&
                   (line.find(" wf") != std::string::npos)) {
            total += size;
        }
    }
    return total;
}

// glibc counts its cache of free blocks too, so the test driver turns that off.
size_t heap_in_use()
{
    struct mallinfo2 heap = mallinfo2();

    return heap.uordblks + heap.hblkhd + secret_memory();
}

// One message each way. Returns the endpoint from `a`.
uct_ep_h greet(Peer &a, Peer &b, std::pair<uct_ep_h, uct_ep_h> eps)
{
    REQUIRE_OK(Peer::send(eps.first, {1}));
    Peer::progress_until([&] { return !b.inbox.empty(); });
    REQUIRE_OK(Peer::send(eps.second, {2}));
    Peer::progress_until([&] { return !a.inbox.empty(); });
    a.inbox.clear();
    b.inbox.clear();
    return eps.first;
}

class Crowd : public testing::Test
{
protected:
    static constexpr size_t size = 2000;

    void SetUp() override
    {
        rlimit files = {};

        getrlimit(RLIMIT_NOFILE, &files);
        if (files.rlim_max < (19 * size) / 2) {
            GTEST_SKIP() << "this process may not open enough descriptors";
        }
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
        while (crowd.size() < size) {
            crowd.emplace_back().paused = true;
        }
    }

    void connect_all(Peer &hub)
    {
        for (Peer &peer : crowd) {
            peer.paused = false;
            greet(peer, hub, Peer::connect(peer, hub));
            peer.paused = true;
        }
    }

    std::list<Peer> crowd;
};

// The first hub makes every iface fill its pools. Each connection has two ends here.
TEST_F(Crowd, CostsLittleMemoryWhenIdle)
{
    Peer first, hub;

    connect_all(first);
    size_t before = heap_in_use();
    connect_all(hub);
    size_t per_peer = (heap_in_use() - before) / (2 * size);

    std::cout << "bytes per idle peer: " << per_peer << '\n';
    EXPECT_LE(per_peer, 8192U);
    EXPECT_GT(per_peer, 0U);
}

TEST_F(Crowd, DISABLED_LeavesTheLatencyAlone) // timed, so only on request
{
    Peer hubs[2], partners[2];
    std::pair<uct_ep_h, uct_ep_h> eps[2];
    std::vector<double> ratios;
    auto pass = [](uct_ep_h ep, Peer &to) {
        REQUIRE_OK(uct_ep_am_short(ep, Peer::am_id, 0, nullptr, 0));
        while (uct_worker_progress(to.worker) == 0) {
        }
        to.inbox.clear();
    };
    auto time = [&](int i) {
        auto start = std::chrono::steady_clock::now();

        for (int trip = 0; trip < 50; ++trip) {
            pass(eps[i].first, partners[i]);
            pass(eps[i].second, hubs[i]);
        }
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
    };

    connect_all(hubs[0]);
    for (int i = 0; i < 2; ++i) {
        greet(hubs[i], partners[i], eps[i] = Peer::connect(hubs[i], partners[i]));
    }
    while (ratios.size() < 301) {
        ratios.push_back(time(0) / time(1));
    }

    std::sort(ratios.begin(), ratios.end());
    std::cout << "latency with the crowd, to that without: " << ratios[150] << '\n';
    EXPECT_LE(ratios[150], 1.1);
}

TEST(Cycles, LeakNothing)
{
    const char *wanted = getenv("TEST_CYCLES");
    size_t cycles      = (wanted == nullptr) ? 1000 : std::stoul(wanted);
    size_t heap = 0, descriptors = 0;
    Peer server;

    for (size_t cycle = 0; cycle < cycles; ++cycle) {
        auto client = std::make_unique<Peer>();
        uct_ep_h ep = greet(server, *client, Peer::connect(server, *client));

        client.reset();
        Peer::progress_until([&] { return !server.failed.empty(); });
        server.failed.clear();
        server.destroy(ep);
        if (cycle == 100) {
            heap        = heap_in_use();
            descriptors = count_entries("/proc/self/fd");
        }
    }

    std::cout << "the heap grew by " << (ssize_t)(heap_in_use() - heap) << '\n';
    EXPECT_LE(heap_in_use(), heap + 4096);
    EXPECT_EQ(count_entries("/proc/self/fd"), descriptors);
}

// The test driver checks the message.
TEST(Descriptors, RunningOutFailsOnlyTheNewEndpoint)
{
    Peer a, old, fresh;
    auto working = Peer::connect(a, old);
    uct_ep_h ep  = Peer::connect(a, fresh).first;
    rlimit real  = {};

    greet(a, old, working);
    getrlimit(RLIMIT_NOFILE, &real);
    const rlimit none = {0, real.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    ucs_status_t status = Peer::send(ep, {1});
    setrlimit(RLIMIT_NOFILE, &real);

    EXPECT_LT(status, UCS_OK);
    EXPECT_EQ(a.failed, std::vector<uct_ep_h>{ep});
    greet(a, old, working);
}

} // namespace
