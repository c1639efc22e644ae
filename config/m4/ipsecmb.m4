# CRYPTO_CHECK_IPSECMB: optional. It is the fastest cipher library on x86-64.
AC_DEFUN([CRYPTO_CHECK_IPSECMB], [
    AC_ARG_WITH([ipsecmb],
                [AS_HELP_STRING([--with-ipsecmb@<:@=PREFIX@:>@],
                                [use intel-ipsec-mb @<:@if present@:>@])],
                [], [with_ipsecmb=check])

    IPSECMB_LIBS=-lIPSec_MB
    AS_CASE([$with_ipsecmb], [yes|no|check], [],
            [IPSECMB_CPPFLAGS="-isystem $with_ipsecmb/include"
             IPSECMB_LIBS="-L$with_ipsecmb/lib $IPSECMB_LIBS"
             CRYPTO_LDFLAGS="$CRYPTO_LDFLAGS -Wl,-rpath,$with_ipsecmb/lib"])

    crypto_saved_CPPFLAGS=$CPPFLAGS
    crypto_saved_LIBS=$LIBS
    CPPFLAGS="$IPSECMB_CPPFLAGS $CPPFLAGS"
    LIBS="$IPSECMB_LIBS $LIBS"
    have_ipsecmb=no
    AS_IF([test "$with_ipsecmb" != no],
          [AC_CHECK_HEADER([intel-ipsec-mb.h],
                           [AC_CHECK_FUNC([init_mb_mgr_auto], [have_ipsecmb=yes])])])
    AS_IF([test $have_ipsecmb = yes],
          [AC_DEFINE([HAVE_IPSECMB], [1])
           AC_CHECK_FUNC([aes_gcm_enc_256_vaes_avx2], [AC_DEFINE([HAVE_IPSECMB_VAES_AVX2], [1])])],
          [test "$with_ipsecmb" = check || test "$with_ipsecmb" = no],
          [IPSECMB_LIBS=
           AC_MSG_NOTICE([building without intel-ipsec-mb; on x86-64, libipsec-mb-dev adds speed])],
          [AC_MSG_ERROR([no intel-ipsec-mb 1.0 or later. Install libipsec-mb-dev.])])
    CPPFLAGS=$crypto_saved_CPPFLAGS
    LIBS=$crypto_saved_LIBS

    AC_SUBST([IPSECMB_CPPFLAGS])
    AC_SUBST([IPSECMB_LIBS])
    AM_CONDITIONAL([HAVE_IPSECMB], [test $have_ipsecmb = yes])
])
