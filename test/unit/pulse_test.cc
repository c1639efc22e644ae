// The verdict on a silent host, from states of TCP that take minutes to reach for real.

#include <gtest/gtest.h>
#include <linux/tcp.h>
#include <netinet/in.h>

extern "C" {
#include <uct/crypto/link/pulse.h>
}

static tcp_info state;

// The linker puts this in the place of getsockopt(). With 8 for each option, the
// keepalive time is 72 seconds.
extern "C" int __wrap_getsockopt(int fd, int level, int option, void *value,
                                 socklen_t *)
{
    if ((level == IPPROTO_TCP) && (option == TCP_INFO)) {
        *static_cast<tcp_info *>(value) = state;
    } else {
        *static_cast<int *>(value) = 8;
    }
    return 0;
}

// With one segment outstanding, and nothing new from the peer. Ages are in seconds.
static unsigned seconds_until_lost(unsigned last_ack, unsigned last_data,
                                   unsigned last_sent)
{
    uct_crypto_pulse_t pulse = {};
    unsigned seconds         = 0;

    state              = {};
    state.tcpi_unacked = state.tcpi_segs_in = 1;
    do {
        state.tcpi_last_ack_recv  = 1000 * (last_ack + seconds);
        state.tcpi_last_data_recv = 1000 * (last_data + seconds);
        state.tcpi_last_data_sent = 1000 * (last_sent + seconds);
    } while ((uct_crypto_pulse_take(&pulse, -1) == UCT_CRYPTO_PULSE_WAITING) &&
             (++seconds < 200));
    return seconds;
}

TEST(Pulse, SilenceCountsFromTheLastSegmentOfAnyKind)
{
    EXPECT_EQ(seconds_until_lost(10, 500, 0), 61U);
    EXPECT_EQ(seconds_until_lost(500, 10, 0), 61U);
}

TEST(Pulse, APeerThatAnsweredTheLastAttemptIsThere)
{
    EXPECT_EQ(seconds_until_lost(0, 500, 0), 200U);
}
