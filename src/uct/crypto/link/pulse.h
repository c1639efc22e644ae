/*
 * Finds a host that has vanished while a TCP socket has data for it. The kernel's
 * keepalive covers only a socket with nothing to send, and otherwise retries for a
 * quarter of an hour. TCP_USER_TIMEOUT would also end the connection to a healthy rank
 * that computes and does not read.
 *
 * It stands apart because Linux's tcp_info clashes with glibc's, which UCX includes.
 */

#ifndef UCT_CRYPTO_PULSE_H_
#define UCT_CRYPTO_PULSE_H_

#include <stdbool.h>
#include <stdint.h>

/* Zeroed at the start. */
typedef struct {
    bool started;
    uint32_t segments; /* that have come from the peer */
    uint32_t silent_seconds;
} uct_crypto_pulse_t;

typedef enum {
    UCT_CRYPTO_PULSE_SETTLED, /* the kernel's keepalive takes over */
    UCT_CRYPTO_PULSE_WAITING,
    UCT_CRYPTO_PULSE_LOST /* silent for as long as that keepalive would wait */
} uct_crypto_pulse_state_t;

/* Call once a second. */
uct_crypto_pulse_state_t uct_crypto_pulse_take(uct_crypto_pulse_t *pulse, int fd);

#endif
