noinst_LTLIBRARIES = libchannel.la libshared.la

# Knows nothing of UCX.
libchannel_la_SOURCES = \
    src/uct/crypto/aead/aead.c \
    src/uct/crypto/aead/aead.h \
    src/uct/crypto/aead/aead_evp.c \
    src/uct/crypto/aead/secret.c \
    src/uct/crypto/aead/secret.h \
    src/uct/crypto/channel/handshake.c \
    src/uct/crypto/channel/handshake.h \
    src/uct/crypto/channel/keyfile.c \
    src/uct/crypto/channel/keyfile.h \
    src/uct/crypto/channel/record.c \
    src/uct/crypto/channel/record.h \
    src/uct/crypto/channel/wire.h
libchannel_la_LIBADD = $(OPENSSL_LIBS) $(IPSECMB_LIBS) -ldl
if HAVE_IPSECMB
libchannel_la_SOURCES += src/uct/crypto/aead/aead_ipsecmb.c
endif

# What the plugin and the command have in common.
libshared_la_SOURCES = \
    src/ucp/environment.c \
    src/ucp/environment.h \
    src/ucp/symbols.c \
    src/ucp/symbols.h \
    src/ucp/tls_list.c \
    src/uct/crypto/compat.h \
    src/uct/crypto/crypto_job.c \
    src/uct/crypto/crypto_job.h \
    src/uct/crypto/crypto_line.c \
    src/uct/crypto/crypto_line.h \
    src/uct/crypto/crypto_log.c \
    src/uct/crypto/crypto_log.h \
    src/uct/crypto/crypto_settings.c \
    src/uct/crypto/crypto_settings.h \
    src/uct/crypto/pipeline/cpus.c \
    src/uct/crypto/pipeline/pool.c \
    src/uct/crypto/pipeline/pool.h
libshared_la_LIBADD = libchannel.la

# UCX's loader wants the name libuct_crypto.so.0. It may dlclose() a module whose
# entries are still on its lists, hence nodelete. It names only libucp, which brings the
# others: a program with another UCX then gets all of that one and our clear message,
# not a mixture that the loader cannot link.
moduledir                = $(libdir)/ucx
module_LTLIBRARIES       = libuct_crypto.la
libuct_crypto_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -Wl,-z,nodelete
libuct_crypto_la_LIBADD  = libshared.la $(UCP_LIBS)
libuct_crypto_la_SOURCES = \
    src/ucp/guard.c \
    src/ucp/guard.h \
    src/ucp/guard_mpi.c \
    src/ucp/guard_peers.c \
    src/ucp/guard_pmpi.c \
    src/ucp/guard_transports.c \
    src/uct/crypto/crypto.h \
    src/uct/crypto/crypto_address.c \
    src/uct/crypto/crypto_am.c \
    src/uct/crypto/crypto_audit.c \
    src/uct/crypto/crypto_audit.h \
    src/uct/crypto/crypto_caps.c \
    src/uct/crypto/crypto_close.c \
    src/uct/crypto/crypto_conn.c \
    src/uct/crypto/crypto_connect.c \
    src/uct/crypto/crypto_ep.c \
    src/uct/crypto/crypto_iface.c \
    src/uct/crypto/crypto_md.c \
    src/uct/crypto/crypto_op.c \
    src/uct/crypto/crypto_process.c \
    src/uct/crypto/crypto_process.h \
    src/uct/crypto/crypto_rma.c \
    src/uct/crypto/crypto_stall.c \
    src/uct/crypto/link/buf.c \
    src/uct/crypto/link/buf.h \
    src/uct/crypto/link/inner.h \
    src/uct/crypto/link/inner_link.c \
    src/uct/crypto/link/inner_route.c \
    src/uct/crypto/link/inner_staging.c \
    src/uct/crypto/link/inner_stream.c \
    src/uct/crypto/link/link.h \
    src/uct/crypto/link/pulse.c \
    src/uct/crypto/link/pulse.h \
    src/uct/crypto/link/sock.h \
    src/uct/crypto/link/sock_address.c \
    src/uct/crypto/link/sock_link.c \
    src/uct/crypto/link/sock_recv.c \
    src/uct/crypto/link/sock_send.c \
    src/uct/crypto/link/sock_socket.c \
    src/uct/crypto/link/sock_timers.c \
    src/uct/crypto/link/table.h \
    src/uct/crypto/pipeline/pipe.c \
    src/uct/crypto/pipeline/pipe.h

# The back ends that are loaded on demand, from beside the plugin.
backend_ldflags = $(AM_LDFLAGS) -module -avoid-version

if HAVE_BORINGSSL
module_LTLIBRARIES              += ucx-crypto-boringssl.la
ucx_crypto_boringssl_la_SOURCES  = src/uct/crypto/aead/aead_evp.c
ucx_crypto_boringssl_la_CPPFLAGS = $(base_cppflags) $(BORINGSSL_CFLAGS)
ucx_crypto_boringssl_la_LDFLAGS  = $(backend_ldflags) $(BORINGSSL_LIBS)
endif

if HAVE_SODIUM
module_LTLIBRARIES           += ucx-crypto-sodium.la
ucx_crypto_sodium_la_SOURCES  = src/uct/crypto/aead/aead_sodium.c \
                                src/uct/crypto/aead/secret.c
ucx_crypto_sodium_la_CPPFLAGS = $(base_cppflags) $(SODIUM_CFLAGS)
ucx_crypto_sodium_la_LDFLAGS  = $(backend_ldflags)
ucx_crypto_sodium_la_LIBADD   = $(SODIUM_LIBS)
endif

if HAVE_CRYPTOPP
module_LTLIBRARIES             += ucx-crypto-cryptopp.la
ucx_crypto_cryptopp_la_SOURCES  = src/uct/crypto/aead/aead_cryptopp.cc
ucx_crypto_cryptopp_la_CPPFLAGS = $(base_cppflags) $(CRYPTOPP_CFLAGS)
ucx_crypto_cryptopp_la_LDFLAGS  = $(backend_ldflags)
ucx_crypto_cryptopp_la_LIBADD   = $(CRYPTOPP_LIBS)
endif

# The collectives. MPI's own symbols come from the process.
module_LTLIBRARIES            += libucx-crypto-coll.la
libucx_crypto_coll_la_SOURCES  = src/coll/module.h src/coll/preload.c
libucx_crypto_coll_la_LDFLAGS  = $(AM_LDFLAGS) -avoid-version
libucx_crypto_coll_la_LIBADD   = libshared.la $(UCP_LIBS)

coll_sources = \
    src/coll/allgather.c \
    src/coll/allreduce.c \
    src/coll/coll.h \
    src/coll/exchange.c \
    src/coll/layout.c \
    src/coll/node.c \
    src/uct/crypto/crypto_log.c

if HAVE_OPENMPI
module_LTLIBRARIES                  += ucx-crypto-coll-openmpi.la
ucx_crypto_coll_openmpi_la_SOURCES  = $(coll_sources)
ucx_crypto_coll_openmpi_la_CPPFLAGS = $(base_cppflags) $(OPENMPI_CFLAGS)
ucx_crypto_coll_openmpi_la_LDFLAGS  = $(backend_ldflags)
endif

if HAVE_MPICH
module_LTLIBRARIES                += ucx-crypto-coll-mpich.la
ucx_crypto_coll_mpich_la_SOURCES  = $(coll_sources)
ucx_crypto_coll_mpich_la_CPPFLAGS = $(base_cppflags) $(MPICH_CFLAGS)
ucx_crypto_coll_mpich_la_LDFLAGS  = $(backend_ldflags)
endif

plugin_from_bindir = $(shell realpath -ms --relative-to='$(bindir)' '$(moduledir)')

bin_PROGRAMS        = ucx-crypto
ucx_crypto_LDADD    = libshared.la $(UCX_LIBS)
ucx_crypto_CPPFLAGS = $(AM_CPPFLAGS) \
    -DUCT_CRYPTO_PLUGIN_FROM_BINDIR='"$(plugin_from_bindir)"'
ucx_crypto_SOURCES = \
    src/tools/doctor.c \
    src/tools/doctor.h \
    src/tools/doctor_checks.c \
    src/tools/keygen.c \
    src/tools/main.c \
    src/tools/run.c \
    src/tools/speed.c \
    src/tools/tool.h

install-data-hook:
	cd '$(DESTDIR)$(moduledir)' && rm -f $(module_LTLIBRARIES)

uninstall-local:
	cd '$(DESTDIR)$(moduledir)' && rm -f $(module_LTLIBRARIES:.la=.so*)
