ACLOCAL_AMFLAGS = -I config/m4

base_cppflags = -include include/crypto_config.h -I$(srcdir)/src

DEFS        =
AM_CPPFLAGS = $(base_cppflags) $(UCX_CPPFLAGS) $(OPENSSL_CFLAGS) $(IPSECMB_CPPFLAGS)
AM_CFLAGS   = -std=gnu11 $(CRYPTO_CFLAGS)
AM_CXXFLAGS = -std=gnu++17 $(CRYPTO_CFLAGS)
AM_LDFLAGS  = $(CRYPTO_LDFLAGS)

EXTRA_DIST     = LICENSE README.md CHANGELOG.md docs setup config/debian.sh
DISTCLEANFILES = include/crypto_config.h include/ucx/config.h
CLEANFILES     =

include src/Makefile.am
include test/Makefile.am
