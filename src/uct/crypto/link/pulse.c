#include "pulse.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

static int uct_crypto_pulse_option(int fd, int level, int option)
{
    int value = 0;

    getsockopt(fd, level, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

static uint32_t uct_crypto_pulse_limit(int fd)
{
    return uct_crypto_pulse_option(fd, IPPROTO_TCP, TCP_KEEPIDLE) +
           (uct_crypto_pulse_option(fd, IPPROTO_TCP, TCP_KEEPINTVL) *
            uct_crypto_pulse_option(fd, IPPROTO_TCP, TCP_KEEPCNT));
}

/* A peer that is short of memory drops data but answers, and the kernel may then wait
 * two minutes before it tries again. It does not count those tries as retransmits. */
static bool uct_crypto_pulse_is_unanswered(const struct tcp_info *info)
{
    return (info->tcpi_segs_in == 0) || (info->tcpi_probes > 0) ||
           (info->tcpi_retransmits > 0) ||
           ((info->tcpi_unacked > 0) && (info->tcpi_last_data_sent >= 1000) &&
            (info->tcpi_last_ack_recv > info->tcpi_last_data_sent + 1000));
}

/* A peer whose window is shut answers our probes ever more rarely, but it sends
 * keepalives of its own, unless it too has data that waits to be read. */
uct_crypto_pulse_state_t uct_crypto_pulse_take(uct_crypto_pulse_t *pulse, int fd)
{
    struct tcp_info info = {0};
    int unread           = 0;

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    if (((info.tcpi_unacked == 0) && (info.tcpi_notsent_bytes == 0)) ||
        !uct_crypto_pulse_option(fd, SOL_SOCKET, SO_KEEPALIVE)) {
        pulse->started = false;
        return UCT_CRYPTO_PULSE_SETTLED;
    }

    ioctl(fd, FIONREAD, &unread);
    if (!pulse->started && (info.tcpi_segs_in > 0)) {
        /* On a socket that only receives, the time of the last ACK goes stale. */
        pulse->silent_seconds = MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) /
                                1000;
    } else if ((info.tcpi_segs_in != pulse->segments) ||
               ((info.tcpi_unacked == 0) && (unread > 0))) {
        pulse->silent_seconds = 0;
    }
    pulse->started  = true;
    pulse->segments = info.tcpi_segs_in;

    return ((++pulse->silent_seconds >= uct_crypto_pulse_limit(fd)) &&
            uct_crypto_pulse_is_unanswered(&info))
                   ? UCT_CRYPTO_PULSE_LOST
                   : UCT_CRYPTO_PULSE_WAITING;
}
