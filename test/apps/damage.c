/*
 * Does to the plugin's traffic, once, what a hostile network could. It waits for the
 * file "damage", and TEST_FAULT is flip, drop, repeat or cut.
 */

#include "faults.h"

#include <sys/socket.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define INNER_DATA_ID 1

static bool is_in_plugin(const void *address)
{
    Dl_info info;

    return dladdr(address, &info) && (strstr(info.dli_fname, "libuct_crypto") != NULL);
}

/* Changes the bytes or their number, and returns how often to pass them on. */
static int damage(uint8_t *bytes, size_t *length)
{
    if (unlink("damage") != 0) {
        return 1;
    }

    bytes[*length - 1] ^= fault_is("flip");
    *length -= fault_is("cut");
    return 1 + fault_is("repeat") - fault_is("drop");
}

static bool is_wanted(void)
{
    return fault_is("flip") || fault_is("drop") || fault_is("repeat") ||
           fault_is("cut");
}

/* The sock link. The test's messages are too small to fill a socket. */
EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
    size_t damaged = length;

    if (!is_wanted() || !is_in_plugin(__builtin_return_address(0))) {
        return NEXT(send)(fd, buffer, length, flags);
    }

    for (int i = damage((void *)buffer, &damaged); i > 0; --i) {
        if (NEXT(send)(fd, buffer, damaged, flags) < 0) {
            return -1;
        }
    }
    return (ssize_t)length;
}

static uct_am_callback_t link_handler;

static ucs_status_t on_data(void *arg, void *data, size_t length, unsigned flags)
{
    for (int i = damage(data, &length); i > 0; --i) {
        link_handler(arg, data, length, flags);
    }
    return UCS_OK;
}

/* The uct link. */
EXPORT ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id,
                                             uct_am_callback_t cb, void *arg,
                                             uint32_t flags)
{
    if (is_wanted() && (id == INNER_DATA_ID) && is_in_plugin((void *)cb)) {
        link_handler = cb;
        cb           = on_data;
    }
    return NEXT(uct_iface_set_am_handler)(iface, id, cb, arg, flags);
}
