#include "pipe.h"

#include <sched.h>
#include <uct/crypto/aead/secret.h>

/* Handing a message to a worker costs about what sealing this much does. */
#define UCT_CRYPTO_OFFLOAD_MIN (32 * UCS_KBYTE)

/* A record that waits for a worker, or for the records before it. It holds a key. */
typedef struct {
    ucs_queue_elem_t queue;
    uct_crypto_buf_t *frame;   /* may be NULL once opened */
    uct_crypto_buf_t *message; /* NULL when sealing */
    uct_crypto_job_t job;
    uint8_t wrapper[UCT_CRYPTO_MAX_WRAPPER];
} uct_crypto_task_t;

static const char uct_crypto_no_memory[] = "out of memory";
static const char uct_crypto_no_cipher[] =
        "a message could not be sealed. Check that its buffer is not NULL, and that "
        "the host has memory left";
static const char uct_crypto_bad_record[] =
        "a record failed authentication, so the data was damaged or forged on "
        "the way. Check the network between the hosts";

ucs_status_t uct_crypto_pipeline_init(uct_crypto_pipeline_t *pipeline,
                                      const uct_crypto_suite_t *suite, unsigned threads)
{
    ucs_status_t status = uct_crypto_buffers_init(&pipeline->buffers);

    if (status != UCS_OK) {
        return status;
    }

    pipeline->counters    = (uct_crypto_counters_t){0};
    pipeline->runner      = (uct_crypto_runner_t){.suite = suite};
    pipeline->offload_min = (threads > 0) ? UCT_CRYPTO_OFFLOAD_MIN : SIZE_MAX;
    pipeline->window      = 2 * (threads + 1);
    uct_crypto_pool_join(suite, threads);
    return UCS_OK;
}

void uct_crypto_pipeline_cleanup(uct_crypto_pipeline_t *pipeline)
{
    uct_crypto_pool_leave();
    uct_crypto_runner_reset(&pipeline->runner);
    uct_crypto_buffers_cleanup(&pipeline->buffers);
}

void uct_crypto_pipe_init(uct_crypto_pipe_t *pipe, uct_crypto_pipeline_t *pipeline)
{
    *pipe = (uct_crypto_pipe_t){.pipeline = pipeline};
    ucs_queue_head_init(&pipe->tx.tasks);
    ucs_queue_head_init(&pipe->rx.tasks);
}

void uct_crypto_pipe_cleanup(uct_crypto_pipe_t *pipe)
{
    pipe->failure = "the channel is closed";
    uct_crypto_pipe_drain(pipe, &pipe->tx, 0);
    uct_crypto_pipe_drain(pipe, &pipe->rx, 0);
    uct_crypto_flow_cleanup(&pipe->tx.flow);
    uct_crypto_flow_cleanup(&pipe->rx.flow);
    uct_crypto_runner_reset(&pipe->pipeline->runner);
}

static void uct_crypto_pipe_fail(uct_crypto_pipe_t *pipe, const char *cause)
{
    if (pipe->failure == NULL) {
        pipe->failure = cause;
        pipe->pipeline->counters.rejected += (cause == uct_crypto_bad_record);
    }
}

/* The one place where a record leaves. Takes over the buffer. */
static void uct_crypto_pipe_post(uct_crypto_pipe_t *pipe, uct_crypto_buf_t *frame,
                                 size_t length, bool sealed)
{
    if (!sealed) {
        uct_crypto_pipe_fail(pipe, uct_crypto_no_cipher);
    }

    if (pipe->failure != NULL) {
        uct_crypto_buf_put(frame);
        return;
    }

    frame->end = length + UCT_CRYPTO_RECORD_OVERHEAD;
    pipe->pipeline->counters.sealed += length;
    ++pipe->pipeline->counters.records_sealed;
    pipe->stream->link->ops->send(pipe->stream, frame);
}

/* The one place where a message arrives. */
static void uct_crypto_pipe_deliver(uct_crypto_pipe_t *pipe, uint8_t *message,
                                    size_t length, bool verified)
{
    if (!verified) {
        uct_crypto_pipe_fail(pipe, uct_crypto_bad_record);
    }

    if (pipe->failure == NULL) {
        pipe->pipeline->counters.opened += length;
        ++pipe->pipeline->counters.records_opened;
        pipe->pipeline->deliver(pipe, message, length);
    }
}

/* Passes on the lane's oldest task, if it is finished. */
static bool uct_crypto_pipe_retire(uct_crypto_pipe_t *pipe, uct_crypto_lane_t *lane)
{
    uct_crypto_task_t *task;
    bool ok;

    if (lane->count == 0) {
        return false;
    }

    task = ucs_queue_head_elem_non_empty(&lane->tasks, uct_crypto_task_t, queue);
    if (task->job.state == UCT_CRYPTO_JOB_BUSY) {
        return false;
    }

    ucs_queue_pull_non_empty(&lane->tasks);
    --lane->count;
    ok = (task->job.state == UCT_CRYPTO_JOB_DONE);
    if (task->message == NULL) {
        uct_crypto_pipe_post(pipe, task->frame, task->job.length, ok);
    } else {
        if (task->frame != NULL) {
            uct_crypto_buf_put(task->frame);
        }
        uct_crypto_pipe_deliver(pipe, task->job.message, task->job.length, ok);
        uct_crypto_buf_put(task->message);
    }
    uct_crypto_secret_free(task, sizeof(*task));
    return true;
}

void uct_crypto_pipe_progress(uct_crypto_pipe_t *pipe)
{
    bool retired = false;

    while (uct_crypto_pipe_retire(pipe, &pipe->tx) ||
           uct_crypto_pipe_retire(pipe, &pipe->rx)) {
        retired = true;
    }

    if (!retired && uct_crypto_pipe_is_busy(pipe)) {
        uct_crypto_pool_help(&pipe->pipeline->runner);
    }
}

void uct_crypto_pipe_drain(uct_crypto_pipe_t *pipe, uct_crypto_lane_t *lane,
                           unsigned count)
{
    while (lane->count > count) {
        if (!uct_crypto_pipe_retire(pipe, lane) &&
            !uct_crypto_pool_help(&pipe->pipeline->runner)) {
            sched_yield(); /* the worker may be waiting for this CPU */
        }
    }
}

/* Queues a task that has taken over its buffers and still lacks a state. On
 * failure the buffers are released. */
static uct_crypto_task_t *uct_crypto_pipe_add_task(uct_crypto_pipe_t *pipe,
                                                   uct_crypto_lane_t *lane,
                                                   uct_crypto_buf_t *frame,
                                                   uct_crypto_buf_t *message,
                                                   size_t length)
{
    uct_crypto_task_t *task = uct_crypto_secret_alloc(sizeof(*task));

    if (task == NULL) {
        uct_crypto_pipe_fail(pipe, uct_crypto_no_memory);
        uct_crypto_buf_put((message != NULL) ? message : frame);
        return NULL;
    }

    task->frame       = frame;
    task->message     = message;
    task->job.length  = length;
    task->job.message = NULL;
    ucs_queue_push(&lane->tasks, &task->queue);
    ++lane->count;
    return task;
}

static void uct_crypto_task_submit(uct_crypto_task_t *task,
                                   const uct_crypto_flow_t *flow, const uint8_t *nonce,
                                   uint8_t *frame)
{
    task->job.frame = frame;
    memcpy(task->job.key, flow->keys->epoch.key, sizeof(task->job.key));
    memcpy(task->job.nonce, nonce, sizeof(task->job.nonce));
    uct_crypto_pool_submit(&task->job);
}

static void uct_crypto_task_finish(uct_crypto_task_t *task, bool ok)
{
    task->job.state = ok ? UCT_CRYPTO_JOB_DONE : UCT_CRYPTO_JOB_FAILED;
}

/* Space first, then the nonce: a nonce that the cipher has seen is either sent
 * with that ciphertext, or the pipe fails. */
static uct_crypto_buf_t *uct_crypto_pipe_reserve(uct_crypto_pipe_t *pipe, size_t length,
                                                 uint8_t *nonce)
{
    uct_crypto_buf_t *frame;

    if (pipe->failure != NULL) {
        return NULL;
    }

    frame = pipe->stream->link->ops->alloc(pipe->stream,
                                           length + UCT_CRYPTO_RECORD_OVERHEAD);
    if (frame == NULL) {
        uct_crypto_pipe_fail(pipe, uct_crypto_no_memory);
    } else if (!uct_crypto_flow_claim(&pipe->tx.flow, length, nonce)) {
        uct_crypto_pipe_post(pipe, frame, length, false);
        return NULL;
    }
    return frame;
}

void uct_crypto_pipe_send(uct_crypto_pipe_t *pipe, const struct iovec *iov,
                          size_t iovcnt, size_t length)
{
    uct_crypto_flow_t *flow = &pipe->tx.flow;
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
    uct_crypto_buf_t *frame = uct_crypto_pipe_reserve(pipe, length, nonce);
    uct_crypto_task_t *task;
    bool ok;

    if (frame == NULL) {
        return;
    }

    ok = uct_crypto_record_seal(flow->suite->aead, flow->ctx, nonce, iov, iovcnt,
                                length, frame->data);
    if (pipe->tx.count == 0) {
        uct_crypto_pipe_post(pipe, frame, length, ok);
        return;
    }

    task = uct_crypto_pipe_add_task(pipe, &pipe->tx, frame, NULL, length);
    if (task != NULL) {
        uct_crypto_task_finish(task, ok);
    }
}

static uint8_t *uct_crypto_keep_piece(struct iovec *piece, uint8_t *storage)
{
    if (piece->iov_len > 0) {
        memcpy(storage, piece->iov_base, piece->iov_len);
    }
    piece->iov_base = storage;
    return storage + piece->iov_len;
}

void uct_crypto_pipe_send_bulk(uct_crypto_pipe_t *pipe, const struct iovec *iov,
                               size_t iovcnt, size_t length)
{
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
    uct_crypto_buf_t *frame;
    uct_crypto_task_t *task;

    if (length < pipe->pipeline->offload_min) {
        uct_crypto_pipe_send(pipe, iov, iovcnt, length);
        return;
    }

    frame = uct_crypto_pipe_reserve(pipe, length, nonce);
    task  = (frame == NULL)
                    ? NULL
                    : uct_crypto_pipe_add_task(pipe, &pipe->tx, frame, NULL, length);
    if (task == NULL) {
        return;
    }

    memcpy(task->job.iov, iov, iovcnt * sizeof(*iov));
    task->job.iovcnt = iovcnt;
    uct_crypto_keep_piece(&task->job.iov[iovcnt - 1],
                          uct_crypto_keep_piece(task->job.iov, task->wrapper));
    uct_crypto_task_submit(task, &pipe->tx.flow, nonce, frame->data);
}

/* Opens in place if the frame is in private memory. Otherwise the plaintext gets
 * a buffer of its own, out of the reach of devices and peers. */
static uct_crypto_buf_t *uct_crypto_pipe_destination(uct_crypto_pipe_t *pipe,
                                                     uint8_t *frame, size_t length,
                                                     uct_crypto_buf_t *buf,
                                                     uint8_t **message_p)
{
    if ((buf != NULL) && (buf->release == NULL)) {
        ++buf->refcount;
        *message_p = frame + UCT_CRYPTO_HEADER_LEN;
        return buf;
    }

    buf = uct_crypto_buf_get(&pipe->pipeline->buffers, UCT_CRYPTO_HEADER_LEN + length);
    if (buf == NULL) {
        uct_crypto_pipe_fail(pipe, uct_crypto_no_memory);
    } else {
        *message_p = buf->data + UCT_CRYPTO_HEADER_LEN;
    }
    return buf;
}

void uct_crypto_pipe_recv(uct_crypto_pipe_t *pipe, uint8_t *frame, size_t frame_length,
                          uct_crypto_buf_t *buf)
{
    size_t length           = frame_length - UCT_CRYPTO_RECORD_OVERHEAD;
    uct_crypto_flow_t *flow = &pipe->rx.flow;
    uint8_t nonce[UCT_CRYPTO_NONCE_LEN];
    uct_crypto_buf_t *storage;
    uct_crypto_task_t *task;
    uint8_t *message;
    bool ok = false, offload;

    /* The tag vouches for the header, and so for the kind and the length. */
    if ((frame_length <= UCT_CRYPTO_RECORD_OVERHEAD) ||
        !uct_crypto_flow_claim(flow, length, nonce)) {
        uct_crypto_pipe_fail(pipe, uct_crypto_bad_record);
    }

    storage = (pipe->failure != NULL)
                      ? NULL
                      : uct_crypto_pipe_destination(pipe, frame, length, buf, &message);
    if (storage == NULL) {
        return;
    }

    offload = (buf != NULL) && (length >= pipe->pipeline->offload_min);
    if (!offload) {
        ok = uct_crypto_record_open(flow->suite->aead, flow->ctx, nonce, frame, length,
                                    message);
        if (pipe->rx.count == 0) {
            uct_crypto_pipe_deliver(pipe, message, length, ok);
            uct_crypto_buf_put(storage);
            return;
        }
    }

    task = uct_crypto_pipe_add_task(pipe, &pipe->rx, offload ? buf : NULL, storage,
                                    length);
    if (task == NULL) {
        return;
    }

    task->job.message = message;
    if (offload) {
        ++buf->refcount;
        uct_crypto_task_submit(task, flow, nonce, frame);
    } else {
        uct_crypto_task_finish(task, ok);
    }
    uct_crypto_pipe_drain(pipe, &pipe->rx, pipe->pipeline->window);
}
