# CRYPTO_CHECK_MODULE(name, NAME, package, check): an optional library for which
# we build a module. `check` sets have_name and the NAME_ flags.
AC_DEFUN([CRYPTO_CHECK_MODULE], [
    AC_ARG_WITH([$1],
                [AS_HELP_STRING([--with-$1], [build the module for $1 @<:@if present@:>@])],
                [], [with_$1=check])
    have_$1=no
    AS_IF([test "$with_$1" != no], [$4])
    AS_IF([test $have_$1 = no && test "$with_$1" != no && test "$with_$1" != check],
          [AC_MSG_ERROR([--with-$1 was given, but the library is missing. Install $3.])])
    AM_CONDITIONAL([HAVE_$2], [test $have_$1 = yes])
])
