/*
 * Preloaded by tests, to make a process differ in the one way that TEST_FAULT names,
 * or to watch it. The plugin itself has no such switch.
 */

#include "faults.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <openssl/ssl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

EXPORT int fstatfs(int fd, struct statfs *buf)
{
    int result = NEXT(fstatfs)(fd, buf);

    if (fault_is("nfs")) {
        buf->f_type = NFS_SUPER_MAGIC;
    }
    return result;
}

EXPORT const char *ucp_get_version_string(void)
{
    return fault_is("other-ucx") ? "1.99.0" : NEXT(ucp_get_version_string)();
}

/* A host with RDMA, or with a GPU, on which buffers may look like the GPU's. */
EXPORT int access(const char *path, int mode)
{
    if (fault_is("rdma") && (strcmp(path, "/dev/infiniband") == 0)) {
        return 0;
    }
    return ((fault_is("gpu") || fault_is("gpu-buffers")) &&
            (strcmp(path, "/dev/kfd") == 0))
                   ? 0
                   : NEXT(access)(path, mode);
}

EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *to,
                                unsigned long to_count, const struct iovec *from,
                                unsigned long from_count, unsigned long flags)
{
    return (fault_is("gpu-buffers") && (pid == getpid()) && (from->iov_len == 1))
                   ? -1
                   : NEXT(process_vm_readv)(pid, to, to_count, from, from_count, flags);
}

/* MPICH has no setting for more ranks than cores. */
EXPORT unsigned ucp_worker_progress(void *worker)
{
    static unsigned (*next)(void *);

    if (fault_is("yield")) {
        sched_yield();
    }
    next = (next != NULL) ? next : NEXT(ucp_worker_progress);
    return next(worker);
}

/* The acceptor ignores the key and proves itself with impostor.pem instead. */
EXPORT void SSL_CTX_set_psk_find_session_callback(SSL_CTX *ctx,
                                                  SSL_psk_find_session_cb_func cb)
{
    if (!fault_is("certificate")) {
        NEXT(SSL_CTX_set_psk_find_session_callback)(ctx, cb);
    } else if (!SSL_CTX_use_certificate_file(ctx, "impostor.pem", SSL_FILETYPE_PEM) ||
               !SSL_CTX_use_PrivateKey_file(ctx, "impostor.pem", SSL_FILETYPE_PEM)) {
        abort();
    }
}

/* Appends each channel's exported secret to the file "secrets". */
EXPORT int SSL_export_keying_material(SSL *s, unsigned char *out, size_t olen,
                                      const char *label, size_t llen,
                                      const unsigned char *context, size_t contextlen,
                                      int use_context)
{
    int result = NEXT(SSL_export_keying_material)(s, out, olen, label, llen, context,
                                                  contextlen, use_context);

    if (fault_is("reveal") && SSL_is_server(s)) {
        int fd = open("secrets", O_WRONLY | O_CREAT | O_APPEND, S_IRWXU);

        /* Not through stdio, which would keep a copy. */
        if ((write(fd, out, olen) < 0) || (close(fd) != 0)) {
            abort();
        }
    }
    return result;
}
