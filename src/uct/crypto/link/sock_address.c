/*
 * Addresses of the sock link. The device address is in the format of UCX's tcp,
 * because that is what the connection manager hands to UCP.
 */

#include "sock.h"

#include <ucs/sys/uid.h>

typedef struct UCS_S_PACKED {
    uint16_t port; /* big-endian */
    uint32_t host; /* equal for processes that share their IP addresses */
} uct_crypto_sock_address_t;

static uint32_t uct_crypto_sock_host(void)
{
    uint64_t id[] = {ucs_get_system_id(), ucs_sys_get_ns(UCS_SYS_NS_TYPE_NET)};

    return ucs_crc32(0, id, sizeof(id));
}

static bool uct_crypto_sock_is_loopback(const uct_crypto_sock_t *link)
{
    return ucs_sockaddr_is_inaddr_loopback((struct sockaddr *)&link->address);
}

static bool uct_crypto_ip_is_link_local(sa_family_t family, const void *ip)
{
    return (family == AF_INET) && (memcmp(ip, (uint8_t[]){169, 254}, 2) == 0);
}

bool uct_crypto_sock_is_link_local(const uct_crypto_sock_t *link)
{
    return uct_crypto_ip_is_link_local(
            link->address.ss_family,
            ucs_sockaddr_get_inet_addr((struct sockaddr *)&link->address));
}

static size_t uct_crypto_sock_ip_length(const uct_crypto_sock_t *link)
{
    return (link->address.ss_family == AF_INET) ? UCS_IPV4_ADDR_LEN : UCS_IPV6_ADDR_LEN;
}

ucs_status_t uct_crypto_sock_find_address(uct_crypto_sock_t *link, uct_md_h md,
                                          const char *device)
{
    const uct_tcp_md_t *tcp_md = ucs_derived_of(md, uct_tcp_md_t);
    ucs_status_t status        = UCS_ERR_NO_DEVICE;

    for (int i = 0; (i < tcp_md->config.af_prio_count) && (status != UCS_OK); ++i) {
        status = ucs_netif_get_addr(device, tcp_md->config.af_prio_list[i],
                                    (struct sockaddr *)&link->address, NULL);
    }

    if ((status != UCS_OK) || (getifaddrs(&link->host_addresses) != 0)) {
        ucs_error("crypto: cannot find the IP address of %s", device);
        return UCS_ERR_NO_DEVICE;
    }

    link->super.attr.iface_addr_len  = sizeof(uct_crypto_sock_address_t);
    link->super.attr.device_addr_len = sizeof(uct_tcp_device_addr_t) +
                                       (uct_crypto_sock_is_loopback(link)
                                                ? sizeof(uct_iface_local_addr_ns_t)
                                                : uct_crypto_sock_ip_length(link));
    return UCS_OK;
}

ucs_status_t uct_crypto_sock_get_device_address(uct_crypto_link_t *super, void *address)
{
    uct_crypto_sock_t *link       = uct_crypto_sock(super);
    uct_tcp_device_addr_t *device = address;

    memset(address, 0, super->attr.device_addr_len);
    device->sa_family = link->address.ss_family;
    if (uct_crypto_sock_is_loopback(link)) {
        device->flags = UCT_TCP_DEVICE_ADDR_FLAG_LOOPBACK;
        uct_iface_get_local_address((void *)(device + 1), UCS_SYS_NS_TYPE_NET);
    } else {
        memcpy(device + 1,
               ucs_sockaddr_get_inet_addr((struct sockaddr *)&link->address),
               uct_crypto_sock_ip_length(link));
    }
    return UCS_OK;
}

ucs_status_t uct_crypto_sock_get_address(uct_crypto_link_t *super, void *address)
{
    uint16_t port;
    ucs_status_t status = ucs_sockaddr_get_port(
            (struct sockaddr *)&uct_crypto_sock(super)->address, &port);

    *(uct_crypto_sock_address_t *)address = (uct_crypto_sock_address_t){
            htons(port), uct_crypto_sock_host()};
    return status;
}

static bool uct_crypto_sock_is_own_ip(const uct_crypto_sock_t *link, const void *ip)
{
    for (struct ifaddrs *own = link->host_addresses; own != NULL; own = own->ifa_next) {
        if ((own->ifa_addr != NULL) &&
            (own->ifa_addr->sa_family == link->address.ss_family) &&
            (memcmp(ucs_sockaddr_get_inet_addr(own->ifa_addr), ip,
                    uct_crypto_sock_ip_length(link)) == 0)) {
            return true;
        }
    }
    return false;
}

bool uct_crypto_sock_is_reachable(uct_crypto_link_t *super, const void *device,
                                  const void *address)
{
    uct_crypto_sock_t *link               = uct_crypto_sock(super);
    const uct_tcp_device_addr_t *tcp      = device;
    const uct_crypto_sock_address_t *peer = address;
    bool loopback = tcp->flags & UCT_TCP_DEVICE_ADDR_FLAG_LOOPBACK;

    if ((tcp->sa_family != link->address.ss_family) ||
        (loopback != uct_crypto_sock_is_loopback(link)) ||
        (!loopback && (uct_crypto_ip_is_link_local(tcp->sa_family, tcp + 1) !=
                       uct_crypto_sock_is_link_local(link)))) {
        return false;
    }

    /* An address that both hosts have, such as that of a container bridge, leads
     * back to this one. */
    return (peer->host == uct_crypto_sock_host()) ||
           !(loopback || uct_crypto_sock_is_own_ip(link, tcp + 1));
}

ucs_status_t uct_crypto_sock_route_create(uct_crypto_link_t *super, const void *device,
                                          const void *address, unsigned path_index,
                                          uint64_t id, uct_crypto_route_t **route_p)
{
    uct_crypto_sock_t *link               = uct_crypto_sock(super);
    const uct_tcp_device_addr_t *tcp      = device;
    const uct_crypto_sock_address_t *peer = address;
    uct_crypto_sock_route_t *route;

    if (tcp->sa_family != link->address.ss_family) {
        return UCS_ERR_UNREACHABLE;
    }

    route = malloc(sizeof(*route));
    if (route == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    route->super.link = super;
    route->address    = link->address;
    ucs_sockaddr_set_port((struct sockaddr *)&route->address, ntohs(peer->port));
    if (!(tcp->flags & UCT_TCP_DEVICE_ADDR_FLAG_LOOPBACK)) {
        ucs_sockaddr_set_inet_addr((struct sockaddr *)&route->address, tcp + 1);
    }

    *route_p = &route->super;
    return UCS_OK;
}
