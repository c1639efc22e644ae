/* The iface: opening, closing, progress and wake-up. */

#include "crypto.h"

#include <sys/eventfd.h>
#include <ucp/guard.h>
#include <ucs/algorithm/crc.h>

/* Progress reads the clock only in one call of so many. */
#define UCT_CRYPTO_REVIEW_ROUNDS 64

static uct_iface_ops_t uct_crypto_iface_ops;
static uct_iface_internal_ops_t uct_crypto_iface_internal_ops;

static UCS_F_NOINLINE void uct_crypto_iface_do_work(uct_crypto_iface_t *iface)
{
    UCS_LIST_HEAD(work);

    uct_crypto_list_take(&work, &iface->work);
    while (!ucs_list_is_empty(&work)) {
        uct_crypto_conn_t *conn = ucs_list_head(&work, uct_crypto_conn_t, work);

        uct_crypto_list_leave(&conn->work);
        uct_crypto_conn_progress(conn);
    }
}

/* Counts only what the user saw: UCP asserts that an iface which it has just
 * opened makes no progress, and a stranger may have connected by then. */
static unsigned uct_crypto_iface_progress(uct_iface_h tl_iface)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(tl_iface);

    if (uct_crypto_iface_is_inherited(iface)) {
        return 0;
    }

    if (ucs_unlikely(iface->woken)) {
        eventfd_read(iface->wake_fd, &(eventfd_t){0});
    }

    iface->armed  = false;
    iface->woken  = false;
    iface->events = 0;
    iface->link->ops->progress(iface->link);
    if (ucs_unlikely(++iface->rounds % UCT_CRYPTO_REVIEW_ROUNDS == 0)) {
        uct_crypto_iface_review(iface);
    }

    if (!ucs_list_is_empty(&iface->work)) {
        uct_crypto_iface_do_work(iface);
    }
    return iface->events;
}

static ucs_status_t uct_crypto_iface_event_fd_get(uct_iface_h iface, int *fd_p)
{
    *fd_p = uct_crypto_iface(iface)->link->event_fd;
    return (*fd_p >= 0) ? UCS_OK : UCS_ERR_UNSUPPORTED;
}

/* With work left, this makes the descriptor ready and does not answer BUSY: on an iface
 * that has had no message yet, UCP would then stop watching it. Workers signal nothing,
 * so a connection with a job out counts as work. */
static ucs_status_t uct_crypto_iface_event_arm(uct_iface_h tl_iface, unsigned events)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(tl_iface);
    ucs_status_t status;

    if (uct_crypto_iface_is_inherited(iface)) {
        return UCS_OK;
    }

    status = iface->link->ops->arm(iface->link, events);
    if ((status == UCS_ERR_BUSY) || !ucs_list_is_empty(&iface->work)) {
        uct_crypto_iface_wake(iface);
        return UCS_OK;
    }

    iface->armed = (status == UCS_OK);
    return status;
}

void uct_crypto_iface_wake(uct_crypto_iface_t *iface)
{
    iface->armed = false;
    iface->woken = true;
    eventfd_write(iface->wake_fd, 1);
}

static ucs_status_t uct_crypto_iface_flush(uct_iface_h tl_iface, unsigned flags,
                                           uct_completion_t *comp)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(tl_iface);
    ucs_status_t status       = UCS_OK;
    uct_crypto_conn_t *conn;

    if ((comp != NULL) || uct_crypto_iface_is_inherited(iface)) {
        return UCS_ERR_UNSUPPORTED;
    }

    ucs_list_for_each(conn, &iface->conns, list) {
        if (!ucs_list_is_empty(&conn->blocked) ||
            ((conn->state == UCT_CRYPTO_CONN_OPEN) &&
             (uct_crypto_conn_wait(conn, NULL, true, NULL) != UCS_OK))) {
            status = UCS_INPROGRESS;
        }
    }
    return status;
}

static ucs_status_t uct_crypto_iface_fence(uct_iface_h tl_iface, unsigned flags)
{
    uct_crypto_conn_t *conn;

    ucs_list_for_each(conn, &uct_crypto_iface(tl_iface)->conns, list) {
        uct_crypto_conn_fence(conn);
    }
    return UCS_OK;
}

static ucs_status_t uct_crypto_iface_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    *attr = uct_crypto_iface(iface)->attr;
    return UCS_OK;
}

static ucs_status_t uct_crypto_iface_open_link(uct_crypto_iface_t *iface,
                                               const uct_iface_params_t *params)
{
    uct_md_h md = iface->super.md;
    bool is_sock;
    const uct_crypto_link_params_t link_params = {
            .events  = &uct_crypto_link_events,
            .user    = iface,
            .buffers = &iface->pipeline.buffers,
            .md      = ucs_derived_of(md, uct_crypto_md_t)->inner,
            .tl    = uct_crypto_md_find_tl(md, params->mode.device.dev_name, &is_sock),
            .async = iface->super.worker->async,
            .iface_params = params,
            .wake_fd      = iface->wake_fd,
            .depth        = iface->pipeline.window,
            .slots        = iface->process->settings->staging_slots};
    const char *name;

    if (link_params.tl == NULL) {
        ucs_error("crypto: no transport in UCX_CRYPTO_TLS has the device %s",
                  params->mode.device.dev_name);
        return UCS_ERR_NO_DEVICE;
    }

    name                = is_sock ? UCT_CRYPTO_SOCK_NAME : link_params.tl->name;
    iface->address.kind = htole16(ucs_crc16_string(name));
    iface->tally        = (uct_crypto_tally_t){.link_name = name,
                                               .counters  = &iface->pipeline.counters};
    ucs_info(UCT_CRYPTO_LINK_LOG, params->mode.device.dev_name, name);
    return is_sock ? uct_crypto_sock_open(&link_params, &iface->link)
                   : uct_crypto_inner_open(&link_params, &iface->link);
}

static void uct_crypto_iface_init_state(uct_crypto_iface_t *iface)
{
    unsigned on_error = iface->process->settings->on_error;

    iface->pipeline.deliver = uct_crypto_conn_deliver;
    iface->generation       = uct_crypto_generation;
    iface->abort_on_error   = (on_error == UCT_CRYPTO_ON_ERROR_ABORT) ||
                            ((on_error == UCT_CRYPTO_ON_ERROR_AUTO) &&
                             ucp_crypto_guard_under_mpi());
    iface->peers          = (uct_crypto_table_t){0};
    iface->closing        = false;
    iface->next_complaint = 0;
    iface->next_review    = 0;
    iface->rounds         = 0;
    iface->armed          = false;
    iface->woken          = false;
    ucs_list_head_init(&iface->conns);
    ucs_list_head_init(&iface->strangers);
    ucs_list_head_init(&iface->work);
    ucs_list_head_init(&iface->eps);
    pthread_mutex_init(&iface->eps_lock, NULL);
}

static UCS_CLASS_INIT_FUNC(uct_crypto_iface_t, uct_md_h md, uct_worker_h worker,
                           const uct_iface_params_t *params,
                           const uct_iface_config_t *config)
{
    ucs_status_t status;

    UCS_CLASS_CALL_SUPER_INIT(uct_base_iface_t, &uct_crypto_iface_ops,
                              &uct_crypto_iface_internal_ops, md, worker, params,
                              config UCS_STATS_ARG(UCT_IFACE_PARAM_VALUE(
                                      params, stats_root, STATS_ROOT, NULL))
                                      UCS_STATS_ARG(UCT_CRYPTO_NAME));

    self->process    = uct_crypto_process();
    self->address.id = uct_crypto_new_id();
    if (self->address.id == 0) {
        return UCS_ERR_IO_ERROR;
    }

    uct_crypto_iface_init_state(self);
    status = uct_crypto_pipeline_init(&self->pipeline, &self->process->suite,
                                      self->process->threads);
    if (status != UCS_OK) {
        return status;
    }

    status = uct_crypto_mpool_init(&self->ops, sizeof(uct_crypto_op_t), 64,
                                   "crypto_ops");
    if (status != UCS_OK) {
        goto err_cleanup_pipeline;
    }

    self->scratch = uct_crypto_buf_get(&self->pipeline.buffers, UCT_CRYPTO_MAX_AM + 1);
    if (self->scratch == NULL) {
        status = UCS_ERR_NO_MEMORY;
        goto err_cleanup_ops;
    }

    self->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (self->wake_fd < 0) {
        ucs_error("crypto: eventfd() failed: %m");
        status = UCS_ERR_IO_ERROR;
        goto err_put_scratch;
    }

    status = uct_crypto_iface_open_link(self, params);
    if (status != UCS_OK) {
        goto err_close_wake_fd;
    }

    uct_crypto_iface_describe(self);
    uct_crypto_tally_begin(&self->tally);
    ucp_crypto_guard_iface_opened();
    return UCS_OK;

err_close_wake_fd:
    close(self->wake_fd);
err_put_scratch:
    uct_crypto_buf_put(self->scratch);
err_cleanup_ops:
    ucs_mpool_cleanup(&self->ops, 1);
err_cleanup_pipeline:
    uct_crypto_pipeline_cleanup(&self->pipeline);
    return status;
}

static UCS_CLASS_CLEANUP_FUNC(uct_crypto_iface_t)
{
    uct_crypto_iface_close_conns(self);
    self->link->ops->destroy(self->link);
    close(self->wake_fd);
    uct_crypto_tally_end(&self->tally);
    uct_crypto_table_cleanup(&self->peers);
    uct_crypto_buf_put(self->scratch);
    ucs_mpool_cleanup(&self->ops, 1);
    uct_crypto_pipeline_cleanup(&self->pipeline);
}

UCS_CLASS_DEFINE(uct_crypto_iface_t, uct_base_iface_t);

static void uct_crypto_iface_close(uct_iface_h iface)
{
    uct_base_iface_progress_disable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    if (!uct_crypto_iface_is_inherited(uct_crypto_iface(iface))) {
        UCS_CLASS_DELETE(uct_crypto_iface_t, iface);
    }
}

static void uct_crypto_iface_vfs_refresh(uct_iface_h iface)
{
    uct_crypto_tally_publish(&uct_crypto_iface(iface)->tally, iface);
}

static void uct_crypto_iface_init_ops(void)
{
    uct_iface_ops_t *ops               = &uct_crypto_iface_ops;
    uct_iface_internal_ops_t *internal = &uct_crypto_iface_internal_ops;

    ops->iface_flush              = uct_crypto_iface_flush;
    ops->iface_fence              = uct_crypto_iface_fence;
    ops->iface_progress_enable    = uct_base_iface_progress_enable;
    ops->iface_progress_disable   = uct_base_iface_progress_disable;
    ops->iface_progress           = uct_crypto_iface_progress;
    ops->iface_event_fd_get       = uct_crypto_iface_event_fd_get;
    ops->iface_event_arm          = uct_crypto_iface_event_arm;
    ops->iface_close              = uct_crypto_iface_close;
    ops->iface_query              = uct_crypto_iface_query;
    internal->iface_vfs_refresh   = uct_crypto_iface_vfs_refresh;
    internal->iface_estimate_perf = uct_crypto_iface_estimate_perf;
#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_IFACE_QUERY_V2
    internal->iface_query_v2 = uct_iface_base_query_v2;
#endif

    uct_crypto_set_address_ops(ops, internal);
    uct_crypto_set_ep_ops(ops);
    uct_crypto_set_am_ops(ops);
    uct_crypto_set_rma_ops(ops);
    uct_crypto_ops_decline_rest(ops, sizeof(*ops));
    uct_crypto_ops_decline_rest(internal, sizeof(*internal));
}

ucs_status_t uct_crypto_iface_open(uct_md_h md, uct_worker_h worker,
                                   const uct_iface_params_t *params,
                                   const uct_iface_config_t *config,
                                   uct_iface_h *iface_p)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ucs_status_t status;

    if (ucs_derived_of(worker, uct_priv_worker_t)->thread_mode ==
        UCS_THREAD_MODE_MULTI) {
        ucs_error("crypto: a multi-threaded UCT worker is not supported");
        return UCS_ERR_INVALID_PARAM;
    }

    pthread_once(&once, uct_crypto_iface_init_ops);
    status = UCS_CLASS_NEW(uct_crypto_iface_t, iface_p, md, worker, params, config);
    return uct_crypto_log_no_memory(status);
}
