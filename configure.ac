AC_PREREQ([2.69])
AC_INIT([ucx-crypto], [0.1.0])
AC_CONFIG_SRCDIR([src/uct/crypto/crypto.h])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIR([config/m4])
AM_INIT_AUTOMAKE([1.13 foreign subdir-objects -Wall -Wno-portability tar-ustar])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"],
      [AC_MSG_ERROR([pkg-config is missing. Install the package pkg-config.])])

AC_DEFINE([_GNU_SOURCE], [1])
AC_DEFINE([UCT_CRYPTO_VERSION], ["AC_PACKAGE_VERSION"])

CRYPTO_FLAGS
CRYPTO_CHECK_UCX
CRYPTO_CHECK_OPENSSL
CRYPTO_CHECK_IPSECMB
CRYPTO_CHECK_MODULES
CRYPTO_CHECK_GTEST
CRYPTO_CHECK_MPI

dnl UCX's headers expect its config.h, with PACKAGE and VERSION, so ours has another
dnl name and only our own macros.
AC_CONFIG_COMMANDS_PRE([
    grep -E '^#define (_GNU_SOURCE|UCT_CRYPTO_|HAVE_(IPSECMB|BORINGSSL|UCS_|UCT_|DECL_UC))' \
        confdefs.h >include/crypto_config.h
    DEFS=
])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
