/*
 * The limit: a busy-polled TCP socket with the plugin's cipher and records, and no UCX
 * or MPI. It opens straight into the receive buffer, which the plugin may not. For the
 * model, it also times the socket and the cipher apart.
 *
 *   usage: socket_bench listen|HOST PORT FRAGMENT_BYTES
 *
 * measure.h describes the requests. The keys are constants and the data is filler.
 */

#include "measure.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <uct/crypto/channel/record.h>
#include <unistd.h>

static int fd, leads;
static size_t fragment;
static uct_crypto_flow_t tx, rx, spare;

/* Placed in its page as the plugin's buffers are. */
static _Alignas(4096) uint8_t storage[2048 + UCT_CRYPTO_MAX_FRAME];
static uint8_t *const frame = storage + 2048 - UCT_CRYPTO_HEADER_LEN;

static void need(bool ok, const char *what)
{
    if (!ok) {
        perror(what);
        exit(1);
    }
}

static void transfer(uint8_t *data, size_t length, bool sending)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = sending ? send(fd, data + done, length - done, MSG_DONTWAIT)
                                : recv(fd, data + done, length - done, MSG_DONTWAIT);

        need((count > 0) || ((count < 0) && (errno == EAGAIN)), "socket");
        done += (count > 0) ? count : 0;
    }
}

/* The steps below each take one fragment of a message. */
typedef void (*step_t)(size_t offset, size_t length);

static void seal_with(uct_crypto_flow_t *flow, size_t offset, size_t length)
{
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];

    need(uct_crypto_flow_claim(flow, length, nonce) &&
                 uct_crypto_record_seal(flow->suite->aead, flow->ctx, nonce,
                                        &(struct iovec){out + offset, length}, 1,
                                        length, frame),
         "seal");
}

static bool open_with(uct_crypto_flow_t *flow, size_t length, void *message)
{
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];

    return uct_crypto_flow_claim(flow, length, nonce) &&
           uct_crypto_record_open(flow->suite->aead, flow->ctx, nonce, frame, length,
                                  message);
}

static void seal_and_send(size_t offset, size_t length)
{
    seal_with(&tx, offset, length);
    transfer(frame, length + UCT_CRYPTO_RECORD_OVERHEAD, true);
}

static void receive_and_open(size_t offset, size_t length)
{
    transfer(frame, length + UCT_CRYPTO_RECORD_OVERHEAD, false);
    need(open_with(&rx, length, in + offset), "open");
}

static void only_seal(size_t offset, size_t length)
{
    seal_with(&spare, offset, length);
}

/* As the plugin does it. The tag is wrong, which takes the same time. */
static void only_open(size_t offset, size_t length)
{
    open_with(&spare, length, frame + UCT_CRYPTO_HEADER_LEN);
    memcpy(in + offset, frame + UCT_CRYPTO_HEADER_LEN, length);
}

static void only_transfer(size_t offset, size_t length)
{
    transfer(frame, length + UCT_CRYPTO_RECORD_OVERHEAD, leads);
}

static int messages(int count, size_t size, step_t step)
{
    for (int i = 0; i < count; ++i) {
        size_t done = 0;

        do {
            size_t length = (size - done < fragment) ? (size - done) : fragment;

            step(done, length);
            done += length;
        } while (done < size);
    }
    return count;
}

static int latency(int size)
{
    for (int turn = 0; turn < 2 * round_trips(size); ++turn) {
        messages(1, size, (leads != turn % 2) ? seal_and_send : receive_and_open);
    }
    return 2 * round_trips(size);
}

static int windowed(int size, step_t step)
{
    messages(window(size), size, step);
    messages(1, 0, leads ? receive_and_open : seal_and_send);
    return window(size);
}

static int stream(int size)
{
    return windowed(size, leads ? seal_and_send : receive_and_open);
}

static int raw_stream(int size)
{
    return windowed(size, only_transfer);
}

static int seal_on_two_cores(int size)
{
    return messages(round_trips(size), size, only_seal);
}

static int seal_on_one_core(int size)
{
    return leads ? seal_on_two_cores(size) : 1;
}

static int open_on_one_core(int size)
{
    return leads ? messages(round_trips(size), size, only_open) : 1;
}

static int agree(int more)
{
    frame[0] = more;
    transfer(frame, 1, leads);
    transfer(frame, 1, !leads);
    return frame[0];
}

static void share(char *request)
{
    need((leads ? send(fd, request, MAX_REQUEST, 0)
                : recv(fd, request, MAX_REQUEST, MSG_WAITALL)) == MAX_REQUEST,
         "socket");
    agree(1);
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
    static const pattern_t patterns[]                      = {{"latency", latency},
                                                              {"stream", stream},
                                                              {"rawstream", raw_stream},
                                                              {"seal", seal_on_one_core},
                                                              {"seal2", seal_on_two_cores},
                                                              {"open", open_on_one_core},
                                                              {NULL}};
    static const uint8_t secrets[3][UCT_CRYPTO_SECRET_LEN] = {{0}, {1}, {2}};
    const uct_crypto_suite_t suite = {uct_crypto_aead_find(UCT_CRYPTO_LIB_AUTO),
                                      UCT_CRYPTO_AES256GCM, UCT_CRYPTO_MAX_REKEY_LOG2};

    errno    = EINVAL;
    fragment = (argc == 4) ? strtoul(argv[3], NULL, 10) : 0;
    need((fragment > 0) && (fragment <= UCT_CRYPTO_MAX_DATA), "socket_bench");
    alarm(60); /* in case the other side never comes */
    leads = strcmp(argv[1], "listen") != 0;
    need(uct_crypto_flow_init(&tx, &suite, secrets[leads]) &&
                 uct_crypto_flow_init(&rx, &suite, secrets[!leads]) &&
                 uct_crypto_flow_init(&spare, &suite, secrets[2]),
         "cipher");

    connect_pair(argv[1], argv[2]);
    alarm(0);
    serve(patterns, leads);
    uct_crypto_flow_cleanup(&tx);
    uct_crypto_flow_cleanup(&rx);
    uct_crypto_flow_cleanup(&spare);
    return 0;
}
