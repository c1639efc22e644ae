# CRYPTO_CHECK_GTEST: optional, for the unit tests.
AC_DEFUN([CRYPTO_CHECK_GTEST], [
    PKG_CHECK_MODULES([GTEST], [gtest_main], [have_gtest=yes],
                      [have_gtest=no
                       AC_MSG_NOTICE([building without unit tests; libgtest-dev adds them])])
    AM_CONDITIONAL([HAVE_GTEST], [test $have_gtest = yes])
])
