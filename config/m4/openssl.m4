# CRYPTO_CHECK_OPENSSL: required, for the handshake and as a cipher library.
AC_DEFUN([CRYPTO_CHECK_OPENSSL], [
    PKG_CHECK_MODULES([OPENSSL], [libssl >= 3.0 libcrypto >= 3.0], [],
                      [AC_MSG_ERROR([no OpenSSL 3. Install libssl-dev (Debian) or openssl-devel
(Red Hat), or add its folder to PKG_CONFIG_PATH.])])
])
