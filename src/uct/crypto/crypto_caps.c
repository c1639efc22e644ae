/* What the transport tells UCP: its capabilities, limits and speed. */

#include "crypto.h"

/* The cipher's and our own cost per message, in seconds. */
#define UCT_CRYPTO_OVERHEAD 100e-9

/* About where a rendezvous starts to pay. */
#define UCT_CRYPTO_RENDEZVOUS (256.0 * UCS_KBYTE)

/* What a core seals, in bytes per second. It is a class and not a measurement,
 * because peers that disagree about speeds can disagree about lanes. */
static double uct_crypto_cipher_rate(const uct_crypto_process_t *process)
{
    return uct_crypto_aead_uses_vaes(process->suite.aead) ? 12e9 : 4e9;
}

/* The link and the cipher work as a pipeline, so the slower sets the pace. */
static uct_ppn_bandwidth_t uct_crypto_bandwidth(const uct_crypto_iface_t *iface)
{
    uct_ppn_bandwidth_t link = iface->link->attr.bandwidth;
    double cipher            = uct_crypto_cipher_rate(iface->process) *
                    (iface->process->threads + 1);
    double scale = ucs_min(1.0, cipher / (link.dedicated + link.shared));

    return (uct_ppn_bandwidth_t){.dedicated = link.dedicated * scale,
                                 .shared    = link.shared * scale};
}

/*
 * A transport cannot name its rendezvous threshold: UCP's newer protocols derive it
 * from these estimates. Given the same for all operations, they send gigabytes eagerly,
 * or a few kilobytes by rendezvous. So fragmented active messages get a quarter of the
 * bandwidth, and put and get an overhead that makes up for that at the threshold. None
 * of the bandwidth is shared, or the threshold would fall with each rank on the host.
 */
ucs_status_t uct_crypto_iface_estimate_perf(uct_iface_h iface, uct_perf_attr_t *perf)
{
    const uct_ppn_bandwidth_t *link = &uct_crypto_iface(iface)->attr.bandwidth;
    double rate                     = link->dedicated + link->shared;
    ucs_status_t status             = uct_base_iface_estimate_perf(iface, perf);

    switch (UCT_ATTR_VALUE(PERF, perf, operation, OPERATION, UCT_EP_OP_LAST)) {
    case UCT_EP_OP_AM_BCOPY:
    case UCT_EP_OP_AM_ZCOPY:
        rate /= 4;
        break;
    case UCT_EP_OP_PUT_ZCOPY:
    case UCT_EP_OP_GET_ZCOPY:
        perf->send_pre_overhead = 3 * UCT_CRYPTO_RENDEZVOUS / rate;
        break;
    default:
        break;
    }

    perf->bandwidth = (uct_ppn_bandwidth_t){.dedicated = rate};
#ifdef HAVE_UCT_PERF_ATTR_T_PATH_BANDWIDTH
    perf->path_bandwidth = perf->bandwidth;
#endif
    return status;
}

void uct_crypto_iface_describe(uct_crypto_iface_t *iface)
{
    const uct_iface_attr_t *link = &iface->link->attr;
    uct_iface_attr_t *attr       = &iface->attr;
    bool paired                  = uct_crypto_iface_pairs_eps(iface);
    size_t copy_max  = ucs_min(link->cap.am.max_bcopy - UCT_CRYPTO_MAX_OVERHEAD,
                               UCT_CRYPTO_MAX_AM);
    size_t piece_max = iface->link->small_fragment + UCT_CRYPTO_MAX_HDR;

    /* None of the link's own RMA, atomics or tag matching: they are plaintext. */
    uct_base_iface_query(&iface->super, attr);
    attr->cap.flags = (link->cap.flags &
                       (UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_CONNECT_TO_EP |
                        UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                        UCT_CRYPTO_IFACE_FLAG_INTER_NODE)) |
                      UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY |
                      UCT_IFACE_FLAG_AM_ZCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                      UCT_IFACE_FLAG_GET_ZCOPY | UCT_CRYPTO_IFACE_FLAG_PUT_AM_ORDER |
                      UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CB_SYNC |

                      (link->cap.flags & UCT_IFACE_FLAG_EP_CHECK);

    /* Handlers run only in progress, but UCX 1.13 wires rc up over nothing that does
     * not claim otherwise. The claim also draws the wire-up of ranks on one host away
     * from shared memory, so it is made only where rc is in use. */
    if (!paired && uct_crypto_md_has_offered_rc()) {
        attr->cap.flags |= UCT_IFACE_FLAG_CB_ASYNC;
    }
    attr->cap.event_flags = link->cap.event_flags & ~UCT_IFACE_FLAG_EVENT_RECV_SIG;

    /* UCP cuts a message that is not short into pieces of the other two limits. */
    attr->cap.am.max_short       = copy_max;
    attr->cap.am.max_bcopy       = ucs_min(copy_max, piece_max);
    attr->cap.am.max_zcopy       = piece_max;
    attr->cap.am.max_hdr         = UCT_CRYPTO_MAX_HDR;
    attr->cap.am.max_iov         = UCT_CRYPTO_MAX_IOV;
    attr->cap.am.opt_zcopy_align = 1;
    attr->cap.am.align_mtu       = 1;

    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SSIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = 1;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;

    attr->device_addr_len = link->device_addr_len;
    attr->iface_addr_len  = link->iface_addr_len + (paired ? sizeof(iface->address.kind)
                                                           : sizeof(iface->address));
    attr->ep_addr_len     = paired ? (link->ep_addr_len + sizeof(iface->address)) : 0;

    attr->overhead      = link->overhead + UCT_CRYPTO_OVERHEAD;
    attr->latency       = link->latency;
    attr->bandwidth     = uct_crypto_bandwidth(iface);
    attr->priority      = link->priority;
    attr->max_num_eps   = ucs_min(attr->max_num_eps, link->max_num_eps);
    attr->dev_num_paths = link->dev_num_paths;
}
