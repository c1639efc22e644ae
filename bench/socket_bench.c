/*
 * The limit: a busy-polled TCP socket with the plugin's cipher and records, and no UCX
 * or MPI. It opens straight into the receive buffer, which the plugin may not.
 *
 *   usage: socket_bench listen|HOST PORT FRAGMENT_BYTES SECONDS PATTERN:BYTES...
 *
 * The keys are constants and the data is filler.
 */

#include "measure.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <uct/crypto/channel/record.h>
#include <unistd.h>

static int fd, leads;
static size_t fragment;
static uct_crypto_flow_t tx, rx;
static uint8_t frame[UCT_CRYPTO_MAX_FRAME];

static void need(bool ok, const char *what)
{
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static void transfer(size_t length, bool sending)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = sending ? send(fd, frame + done, length - done, MSG_DONTWAIT)
                                : recv(fd, frame + done, length - done, MSG_DONTWAIT);

        need((count > 0) || ((count < 0) && (errno == EAGAIN)), "socket");
        done += (count > 0) ? count : 0;
    }
}

static void move(size_t size, bool sending)
{
    uct_crypto_flow_t *flow = sending ? &tx : &rx;
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
    size_t done = 0;

    do {
        size_t length = (size - done < fragment) ? (size - done) : fragment;

        need(uct_crypto_flow_claim(flow, length, nonce) &&
                     (!sending ||
                      uct_crypto_record_seal(flow->suite->aead, flow->ctx, nonce,
                                             &(struct iovec){out + done, length}, 1,
                                             length, frame)),
             "seal");
        transfer(length + UCT_CRYPTO_RECORD_OVERHEAD, sending);
        need(sending || uct_crypto_record_open(flow->suite->aead, flow->ctx, nonce,
                                               frame, length, (uint8_t *)in + done),
             "open");
        done += length;
    } while (done < size);
}

static int latency(int size)
{
    for (int turn = 0; turn < 2 * round_trips(size); ++turn) {
        move(size, leads != turn % 2);
    }
    return 2 * round_trips(size);
}

static int stream(int size)
{
    for (int i = 0; i < window(size); ++i) {
        move(size, leads);
    }
    move(0, !leads);
    return window(size);
}

static int agree(int more)
{
    frame[0] = more;
    transfer(1, leads);
    transfer(1, !leads);
    return frame[0];
}

static void connect_pair(const char *host, const char *port)
{
    struct addrinfo hints = {
            .ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *address;
    int on = 1, tries = 0;

    need(getaddrinfo(leads ? host : NULL, port, &hints, &address) == 0, host);
    fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    if (leads) {
        while (connect(fd, address->ai_addr, address->ai_addrlen) != 0) {
            need(++tries < 1000, "connect");
            usleep(10000);
        }
    } else {
        need((bind(fd, address->ai_addr, address->ai_addrlen) == 0) &&
                     (listen(fd, 1) == 0) && ((fd = accept(fd, NULL, NULL)) >= 0),
             "listen");
    }
    freeaddrinfo(address);
}

int main(int argc, char **argv)
{
    static const pattern_t patterns[] = {
            {"latency", latency}, {"stream", stream}, {NULL}};
    static const uint8_t secrets[2][UCT_CRYPTO_SECRET_LEN] = {{0}, {1}};
    const uct_crypto_suite_t suite = {uct_crypto_aead_find(UCT_CRYPTO_LIB_AUTO),
                                      UCT_CRYPTO_AES256GCM, UCT_CRYPTO_MAX_REKEY_LOG2};

    errno    = EINVAL;
    fragment = (argc > 4) ? strtoul(argv[3], NULL, 10) : 0;
    need((fragment > 0) && (fragment <= UCT_CRYPTO_MAX_DATA), "socket_bench");
    alarm(600); /* in case the other side never comes */
    leads = strcmp(argv[1], "listen") != 0;
    need(uct_crypto_flow_init(&tx, &suite, secrets[leads]) &&
                 uct_crypto_flow_init(&rx, &suite, secrets[!leads]),
         "cipher");

    connect_pair(argv[1], argv[2]);
    measure_all(argv + 4, patterns, agree, leads);
    uct_crypto_flow_cleanup(&tx);
    uct_crypto_flow_cleanup(&rx);
    return 0;
}
