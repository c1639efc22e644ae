# BoringSSL has no pkg-config file, so --with-boringssl also takes a prefix, with
# include/ and a shared lib/libcrypto.so. Without one, look where Debian puts it.
AC_DEFUN([CRYPTO_FIND_BORINGSSL], [
    AS_CASE([$with_boringssl],
            [yes|check], [crypto_include=/usr/include/android
                          crypto_lib=/usr/lib/$($CC -print-multiarch)/android],
            [crypto_include=$with_boringssl/include
             crypto_lib=$with_boringssl/lib])

    AC_MSG_CHECKING([for BoringSSL in $crypto_lib])
    AS_IF([test -e "$crypto_include/openssl/aead.h" && test -e "$crypto_lib/libcrypto.so"],
          [have_boringssl=yes])
    AC_MSG_RESULT([$have_boringssl])
    AC_SUBST([BORINGSSL_CFLAGS], ["-isystem $crypto_include"])
    AC_SUBST([BORINGSSL_LIBS], ["-Wl,$crypto_lib/libcrypto.so -Wl,-rpath,$crypto_lib"])

    dnl It does not say which code it runs. This level of its interface is known to have VAES.
    AS_IF([test $have_boringssl = yes &&
           test "$(sed -n 's/^#define BORINGSSL_API_VERSION //p' "$crypto_include/openssl/base.h")" -ge 44],
          [AC_DEFINE([HAVE_BORINGSSL_VAES], [1])])
])

AC_DEFUN([CRYPTO_CHECK_MODULES], [
    CRYPTO_CHECK_MODULE([boringssl], [BORINGSSL], [android-libboringssl-dev],
                        [CRYPTO_FIND_BORINGSSL])
    CRYPTO_CHECK_MODULE([sodium], [SODIUM], [libsodium-dev],
                        [PKG_CHECK_MODULES([SODIUM], [libsodium], [have_sodium=yes], [:])])
    CRYPTO_CHECK_MODULE([cryptopp], [CRYPTOPP], [libcrypto++-dev],
                        [PKG_CHECK_MODULES([CRYPTOPP], [libcrypto++], [have_cryptopp=yes], [:])])
])
