/*
 * Addresses. The device address is the link's, unchanged. The iface address, or
 * the endpoint address on a link that pairs endpoints, gains a random id, which
 * the handshake authenticates.
 */

#include "crypto.h"

#include <sys/random.h>

/* Never 0, except on failure. */
uint64_t uct_crypto_new_id(void)
{
    uint64_t id;

    if (getrandom(&id, sizeof(id), 0) != sizeof(id)) {
        ucs_error("crypto: getrandom() failed: %m");
        return 0;
    }
    return id | (id == 0);
}

static size_t uct_crypto_prefix_length(const uct_crypto_iface_t *iface)
{
    return iface->attr.iface_addr_len - iface->link->attr.iface_addr_len;
}

static bool uct_crypto_is_same_kind(const uct_crypto_iface_t *iface,
                                    const void *address)
{
    return memcmp(address, &iface->address.kind, sizeof(iface->address.kind)) == 0;
}

static uint64_t uct_crypto_address_id(const void *address)
{
    return le64toh(((const uct_crypto_address_t *)address)->id);
}

static ucs_status_t uct_crypto_iface_get_device_address(uct_iface_h iface,
                                                        uct_device_addr_t *address)
{
    uct_crypto_link_t *link = uct_crypto_iface(iface)->link;

    return link->ops->get_device_address(link, address);
}

static ucs_status_t uct_crypto_iface_get_address(uct_iface_h tl_iface,
                                                 uct_iface_addr_t *address)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(tl_iface);
    size_t prefix             = uct_crypto_prefix_length(iface);

    memcpy(address, &iface->address, prefix);
    return iface->link->ops->get_address(iface->link,
                                         UCS_PTR_BYTE_OFFSET(address, prefix));
}

static int uct_crypto_iface_is_reachable(uct_iface_h tl_iface,
                                         const uct_device_addr_t *device,
                                         const uct_iface_addr_t *address)
{
    uct_crypto_iface_t *iface = uct_crypto_iface(tl_iface);

    return (device != NULL) && (address != NULL) &&
           uct_crypto_is_same_kind(iface, address) &&
           iface->link->ops->is_reachable(
                   iface->link, device,
                   UCS_PTR_BYTE_OFFSET(address, uct_crypto_prefix_length(iface)));
}

ucs_status_t uct_crypto_ep_find_route(uct_crypto_ep_t *ep,
                                      const uct_ep_params_t *params)
{
    uct_crypto_iface_t *iface = uct_crypto_ep_iface(ep);
    const void *device        = UCT_EP_PARAM_VALUE(params, dev_addr, DEV_ADDR, NULL);
    const void *address = UCT_EP_PARAM_VALUE(params, iface_addr, IFACE_ADDR, NULL);
    ucs_status_t status;

    if (uct_crypto_iface_pairs_eps(iface)) {
        ep->id  = uct_crypto_new_id();
        device  = NULL;
        address = NULL;
    } else if ((device != NULL) && (address != NULL) &&
               uct_crypto_is_same_kind(iface, address)) {
        ep->id      = le64toh(iface->address.id);
        ep->peer_id = uct_crypto_address_id(address);
        address     = UCS_PTR_BYTE_OFFSET(address, sizeof(uct_crypto_address_t));
    }

    if (ep->id == 0) {
        return UCS_ERR_UNREACHABLE;
    }

    status = iface->link->ops->route_create(iface->link, device, address,
                                            UCT_EP_PARAMS_GET_PATH_INDEX(params),
                                            ep->id, &ep->route);
    if (status == UCS_OK) {
        ep->route->owner = ep;
    }
    return status;
}

static ucs_status_t uct_crypto_ep_get_address(uct_ep_h tl_ep, uct_ep_addr_t *tl_address)
{
    uct_crypto_ep_t *ep           = uct_crypto_ep(tl_ep);
    uct_crypto_iface_t *iface     = uct_crypto_ep_iface(ep);
    uct_crypto_address_t *address = (uct_crypto_address_t *)tl_address;

    if (!uct_crypto_iface_pairs_eps(iface)) {
        return UCS_ERR_UNSUPPORTED;
    }

    *address = (uct_crypto_address_t){iface->address.kind, htole64(ep->id)};
    return iface->link->ops->route_get_address(ep->route, address + 1);
}

static ucs_status_t uct_crypto_ep_connect_to_ep(uct_ep_h tl_ep,
                                                const uct_device_addr_t *device,
                                                const uct_ep_addr_t *address)
{
    uct_crypto_ep_t *ep       = uct_crypto_ep(tl_ep);
    uct_crypto_iface_t *iface = uct_crypto_ep_iface(ep);

    /* With a connection manager, UCP has not asked about reachability. */
    if (!uct_crypto_iface_pairs_eps(iface) ||
        !uct_crypto_is_same_kind(iface, address)) {
        return UCS_ERR_UNREACHABLE;
    }

    ep->peer_id = uct_crypto_address_id(address);
    return iface->link->ops->route_connect(
            ep->route, device,
            UCS_PTR_BYTE_OFFSET(address, sizeof(uct_crypto_address_t)), ep->peer_id);
}

#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_IFACE_IS_REACHABLE_V2
static int
uct_crypto_iface_is_reachable_v2(uct_iface_h iface,
                                 const uct_iface_is_reachable_params_t *params)
{
    return uct_crypto_iface_is_reachable(
                   iface,
                   UCS_PARAM_VALUE(UCT_IFACE_IS_REACHABLE_FIELD, params, device_addr,
                                   DEVICE_ADDR, NULL),
                   UCS_PARAM_VALUE(UCT_IFACE_IS_REACHABLE_FIELD, params, iface_addr,
                                   IFACE_ADDR, NULL)) &&
           uct_crypto_scope_is_reachable(iface, params);
}
#endif

#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_EP_CONNECT_TO_EP_V2
static ucs_status_t
uct_crypto_ep_connect_to_ep_v2(uct_ep_h ep, const uct_device_addr_t *device,
                               const uct_ep_addr_t *address,
                               const uct_ep_connect_to_ep_params_t *params)
{
    return uct_crypto_ep_connect_to_ep(ep, device, address);
}
#endif

#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_EP_IS_CONNECTED
static int uct_crypto_ep_is_connected(uct_ep_h tl_ep,
                                      const uct_ep_is_connected_params_t *params)
{
    const uct_crypto_ep_t *ep       = uct_crypto_ep(tl_ep);
    const uct_crypto_iface_t *iface = uct_crypto_ep_iface(ep);
    const void *address;

    if (uct_crypto_iface_pairs_eps(iface)) {
        address = UCS_PARAM_VALUE(UCT_EP_IS_CONNECTED_FIELD, params, ep_addr, EP_ADDR,
                                  NULL);
    } else {
        address = UCS_PARAM_VALUE(UCT_EP_IS_CONNECTED_FIELD, params, iface_addr,
                                  IFACE_ADDR, NULL);
    }
    return (address != NULL) && uct_crypto_is_same_kind(iface, address) &&
           (uct_crypto_address_id(address) == ep->peer_id);
}
#endif

void uct_crypto_set_address_ops(uct_iface_ops_t *ops,
                                uct_iface_internal_ops_t *internal_ops)
{
    ops->iface_get_device_address = uct_crypto_iface_get_device_address;
    ops->iface_get_address        = uct_crypto_iface_get_address;
    ops->iface_is_reachable       = uct_crypto_iface_is_reachable;
    ops->ep_get_address           = uct_crypto_ep_get_address;
    ops->ep_connect_to_ep         = uct_crypto_ep_connect_to_ep;
#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_IFACE_IS_REACHABLE_V2
    internal_ops->iface_is_reachable_v2 = uct_crypto_iface_is_reachable_v2;
#endif
#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_EP_CONNECT_TO_EP_V2
    internal_ops->ep_connect_to_ep_v2 = uct_crypto_ep_connect_to_ep_v2;
#endif
#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_EP_IS_CONNECTED
    internal_ops->ep_is_connected = uct_crypto_ep_is_connected;
#endif
}
