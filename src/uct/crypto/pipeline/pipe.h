/*
 * A pipe turns messages into records on one stream, and back.
 *
 * The calling thread claims each nonce, in the order of the calls. The cipher may
 * then run on any thread, but records reach the link, and messages the user, in
 * that same order. Large messages go to the pool, if there is one; small ones are
 * done at once and only wait their turn.
 */

#ifndef UCT_CRYPTO_PIPE_H_
#define UCT_CRYPTO_PIPE_H_

#include "pool.h"

#include <uct/crypto/link/link.h>

/* The most that the first and last piece of a message may hold together. */
#define UCT_CRYPTO_MAX_HDR     256
#define UCT_CRYPTO_MAX_WRAPPER (UCT_CRYPTO_MAX_HDR + 16)

typedef struct uct_crypto_pipe uct_crypto_pipe_t;

typedef struct {
    uint64_t sealed; /* bytes of messages */
    uint64_t opened;
    uint64_t records_sealed;
    uint64_t records_opened;
    uint64_t peers;
    uint64_t handshakes;
    uint64_t rekeys;
    uint64_t rejected; /* records and handshakes */
} uct_crypto_counters_t;

/* What the pipes of one iface share. */
typedef struct {
    /* Gets each message, in private memory, once its tag is verified. */
    void (*deliver)(uct_crypto_pipe_t *pipe, uint8_t *message, size_t length);
    uct_crypto_buffers_t buffers;
    uct_crypto_counters_t counters;
    uct_crypto_runner_t runner;
    size_t offload_min; /* shorter messages stay on the calling thread */
    unsigned window;    /* tasks per pipe and direction */
} uct_crypto_pipeline_t;

typedef struct {
    uct_crypto_flow_t flow;
    ucs_queue_head_t tasks;
    unsigned count;
} uct_crypto_lane_t;

struct uct_crypto_pipe {
    uct_crypto_pipeline_t *pipeline;
    uct_crypto_stream_t *stream;
    uct_crypto_lane_t tx, rx;
    const char *failure; /* once set, nothing more is sent or delivered */
};

ucs_status_t uct_crypto_pipeline_init(uct_crypto_pipeline_t *pipeline,
                                      const uct_crypto_suite_t *suite,
                                      unsigned threads);

void uct_crypto_pipeline_cleanup(uct_crypto_pipeline_t *pipeline);

/* The handshake then keys both flows. */
void uct_crypto_pipe_init(uct_crypto_pipe_t *pipe, uct_crypto_pipeline_t *pipeline);

/* Waits for the workers, drops what is in flight and wipes the keys. */
void uct_crypto_pipe_cleanup(uct_crypto_pipe_t *pipe);

/* Seals the pieces before it returns. */
void uct_crypto_pipe_send(uct_crypto_pipe_t *pipe, const struct iovec *iov,
                          size_t iovcnt, size_t length);

/* The same, but all pieces but the first and last must stay valid until the
 * record has been posted. */
void uct_crypto_pipe_send_bulk(uct_crypto_pipe_t *pipe, const struct iovec *iov,
                               size_t iovcnt, size_t length);

/* Takes the stream's next frame, as the link gave it. */
void uct_crypto_pipe_recv(uct_crypto_pipe_t *pipe, uint8_t *frame, size_t length,
                          uct_crypto_buf_t *buf);

/* Passes on what is finished, or else helps with one job. */
void uct_crypto_pipe_progress(uct_crypto_pipe_t *pipe);

/* Passes on the lane's tasks until at most `count` are left. */
void uct_crypto_pipe_drain(uct_crypto_pipe_t *pipe, uct_crypto_lane_t *lane,
                           unsigned count);

/* Records accepted so far, and those of them that the link has got. */
static inline uint64_t uct_crypto_pipe_accepted(const uct_crypto_pipe_t *pipe)
{
    return pipe->tx.flow.counter;
}

static inline uint64_t uct_crypto_pipe_posted(const uct_crypto_pipe_t *pipe)
{
    return pipe->tx.flow.counter - pipe->tx.count;
}

static inline bool uct_crypto_pipe_ready(uct_crypto_pipe_t *pipe)
{
    return (pipe->tx.count < pipe->pipeline->window) &&
           pipe->stream->link->ops->ready(pipe->stream);
}

static inline bool uct_crypto_pipe_is_busy(const uct_crypto_pipe_t *pipe)
{
    return (pipe->tx.count + pipe->rx.count) > 0;
}

#endif
