/*
 * Makes one call of the plugin's fail: the first from a place that has not failed in an
 * earlier process. A place is the plugin's part of the call stack, and each gets a file
 * in the folder "places".
 *
 * The calls have no prototypes here. All their arguments fit registers or stack slots.
 */

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucs/type/status.h>
#include <unistd.h>

#define DEPTH 3

static size_t plugin_start, plugin_size;
static atomic_bool has_failed;

static int find_plugin(struct dl_phdr_info *info, size_t size, void *arg)
{
    for (int i = 0; strstr(info->dlpi_name, "libuct_crypto") && (i < info->dlpi_phnum);
         ++i) {
        if (info->dlpi_phdr[i].p_flags & PF_X) {
            plugin_start = info->dlpi_addr;
            plugin_size  = info->dlpi_phdr[i].p_vaddr + info->dlpi_phdr[i].p_memsz;
        }
    }
    return 0;
}

static void __attribute__((constructor)) start(void)
{
    backtrace((void *[1]){0}, 1); /* the first call loads a library */
    dl_iterate_phdr(find_plugin, NULL);
}

static bool is_in_plugin(const void *address)
{
    return (size_t)address - plugin_start < plugin_size;
}

static bool must_fail(const char *name, const void *caller)
{
    char place[128];
    void *stack[32];
    int count, length, fd;

    if (has_failed || !is_in_plugin(caller)) {
        return false;
    }

    count  = backtrace(stack, sizeof(stack) / sizeof(*stack));
    length = snprintf(place, sizeof(place), "places/%s", name);
    for (int i = 0, depth = 0; (i < count) && (depth < DEPTH); ++i) {
        if (is_in_plugin(stack[i])) {
            length += snprintf(place + length, sizeof(place) - length, "-%zx",
                               (size_t)stack[i] - plugin_start);
            ++depth;
        }
    }

    fd = open(place, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (fd < 0) {
        return false;
    }
    close(fd);
    has_failed = true;
    dprintf(STDERR_FILENO, "failing %s\n", place);
    errno = ENOMEM;
    return true;
}

#define FAILS_WITH(_result, _name)                                                    \
    __attribute__((visibility("default"))) long failing_##_name(                      \
            long, long, long, long, long, long, long, long) __asm__(#_name);          \
    long failing_##_name(long a, long b, long c, long d, long e, long f, long g,      \
                         long h)                                                      \
    {                                                                                 \
        static long (*next)(long, ...);                                               \
                                                                                      \
        if (must_fail(#_name, __builtin_return_address(0))) {                         \
            return (long)(_result);                                                   \
        }                                                                             \
        next = (next != NULL) ? next : (long (*)(long, ...))dlsym(RTLD_NEXT, #_name); \
        return next(a, b, c, d, e, f, g, h);                                          \
    }

FAILS_WITH(NULL, malloc)
FAILS_WITH(NULL, calloc)
FAILS_WITH(NULL, realloc)
FAILS_WITH(NULL, strdup)
FAILS_WITH(NULL, open_memstream)
FAILS_WITH(NULL, ucs_calloc)
FAILS_WITH(NULL, ucs_realloc)
FAILS_WITH(NULL, ucs_class_malloc)
FAILS_WITH(NULL, ucs_mpool_get)
FAILS_WITH(NULL, alloc_mb_mgr)
FAILS_WITH(MAP_FAILED, mmap)
FAILS_WITH(-1, __asprintf_chk)
FAILS_WITH(-1, setenv)
FAILS_WITH(-1, getrandom)
FAILS_WITH(-1, eventfd)
FAILS_WITH(-1, timerfd_create)
FAILS_WITH(UCS_ERR_NO_MEMORY, ucs_mpool_init)
FAILS_WITH(UCS_ERR_NO_MEMORY, ucs_event_set_create)
FAILS_WITH(UCS_ERR_NO_MEMORY, ucs_event_set_add)
FAILS_WITH(UCS_ERR_NO_MEMORY, uct_iface_mem_alloc)
FAILS_WITH(EAGAIN, pthread_create)
FAILS_WITH(NULL, BIO_new)
FAILS_WITH(NULL, EVP_CIPHER_CTX_new)
FAILS_WITH(NULL, EVP_KDF_CTX_new)
FAILS_WITH(NULL, EVP_KDF_fetch)
FAILS_WITH(NULL, SSL_CTX_new)
FAILS_WITH(NULL, SSL_SESSION_new)
FAILS_WITH(NULL, SSL_new)
FAILS_WITH(NULL, X509_STORE_new)
FAILS_WITH(0, BIO_write)
FAILS_WITH(0, EVP_CIPHER_CTX_ctrl)
FAILS_WITH(0, EVP_CipherUpdate)
FAILS_WITH(0, EVP_DecryptFinal_ex)
FAILS_WITH(0, EVP_DecryptInit_ex)
FAILS_WITH(0, EVP_EncryptFinal_ex)
FAILS_WITH(0, EVP_EncryptInit_ex)
FAILS_WITH(0, EVP_KDF_derive)
FAILS_WITH(0, SSL_do_handshake)
FAILS_WITH(0, SSL_export_keying_material)
