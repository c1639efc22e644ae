# CRYPTO_CHECK_IPSECMB: optional. It is the fastest cipher library on x86-64.
AC_DEFUN([CRYPTO_CHECK_IPSECMB], [
    AC_ARG_WITH([ipsecmb],
                [AS_HELP_STRING([--with-ipsecmb],
                                [use intel-ipsec-mb @<:@if present@:>@])])

    have_ipsecmb=no
    AS_IF([test "$with_ipsecmb" != no],
          [AC_CHECK_HEADER([intel-ipsec-mb.h],
                           [AC_CHECK_LIB([IPSec_MB], [init_mb_mgr_auto], [have_ipsecmb=yes])])])

    AS_IF([test $have_ipsecmb = yes],
          [AC_DEFINE([HAVE_IPSECMB], [1])
           AC_SUBST([IPSECMB_LIBS], [-lIPSec_MB])],
          [test "$with_ipsecmb" = yes],
          [AC_MSG_ERROR([no intel-ipsec-mb 1.0 or later. Install libipsec-mb-dev.])],
          [AC_MSG_NOTICE([building without intel-ipsec-mb; on x86-64, libipsec-mb-dev adds speed])])
    AM_CONDITIONAL([HAVE_IPSECMB], [test $have_ipsecmb = yes])
])
