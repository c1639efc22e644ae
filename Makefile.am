ACLOCAL_AMFLAGS = -I config/m4

base_cppflags = -include include/crypto_config.h -I$(srcdir)/src

DEFS        =
AM_CPPFLAGS = $(base_cppflags) $(UCX_CPPFLAGS) $(OPENSSL_CFLAGS) $(IPSECMB_CPPFLAGS)
AM_CFLAGS   = -std=gnu11 $(CRYPTO_CFLAGS)
AM_CXXFLAGS = -std=gnu++17 $(CRYPTO_CFLAGS)
AM_LDFLAGS  = $(CRYPTO_LDFLAGS)

# By name, or a folder would also bring what was built in its namesake.
EXTRA_DIST = $(shell cd $(srcdir) && find .ci .clang-* *.md LICENSE ruff.toml setup bench docs \
                     test config/debian.sh config/packaging config/site -type f ! -name '*.pyc')

AM_DISTCHECK_CONFIGURE_FLAGS = --with-ucx='$(UCX_PREFIX)' --with-ucx-source='$(UCX_SOURCE)'

dist_man_MANS  = docs/ucx-crypto.1
DISTCLEANFILES = include/crypto_config.h include/ucx/config.h
CLEANFILES     =

include config/Makefile.am
include src/Makefile.am
include test/Makefile.am
