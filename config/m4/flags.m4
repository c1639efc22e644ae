# CRYPTO_FLAGS: warnings, hardening and --enable-sanitizer.
AC_DEFUN([CRYPTO_FLAGS], [
    CRYPTO_CFLAGS="-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers"
    CRYPTO_CFLAGS="$CRYPTO_CFLAGS -Wno-cast-function-type" dnl UCS's stubs need casts

    CRYPTO_CFLAGS="$CRYPTO_CFLAGS -fvisibility=hidden -fstack-protector-strong -pthread"
    CRYPTO_LDFLAGS="-Wl,-z,relro -Wl,-z,now"

    dnl A newer compiler's warnings must not break a user's build.
    AC_ARG_ENABLE([werror],
                  [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
    AS_IF([test "$enable_werror" = yes], [CRYPTO_CFLAGS="$CRYPTO_CFLAGS -Werror"])

    AC_ARG_ENABLE([sanitizer],
                  [AS_HELP_STRING([--enable-sanitizer=LIST],
                                  [build with -fsanitize=LIST, for tests])])
    AS_IF([test "${enable_sanitizer:-no}" != no],
          [CRYPTO_CFLAGS="$CRYPTO_CFLAGS -fsanitize=$enable_sanitizer -fno-sanitize-recover=all"],
          [CRYPTO_CFLAGS="$CRYPTO_CFLAGS -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"])

    AC_SUBST([CRYPTO_CFLAGS])
    AC_SUBST([CRYPTO_LDFLAGS])
])
