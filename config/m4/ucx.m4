# CRYPTO_CHECK_UCX: the installed UCX, and the private headers in its source.
AC_DEFUN([CRYPTO_CHECK_UCX], [
    AC_ARG_WITH([ucx],
                [AS_HELP_STRING([--with-ucx=PREFIX],
                                [the UCX that applications use @<:@/usr@:>@])],
                [], [with_ucx=/usr])
    AC_ARG_WITH([ucx-source],
                [AS_HELP_STRING([--with-ucx-source=DIR],
                                [the source of that same release of UCX])])

    ucx_info="$with_ucx/bin/ucx_info"
    AS_IF([test ! -x "$ucx_info" || test ! -f "$with_ucx/include/uct/api/version.h"],
          [AC_MSG_ERROR([no UCX under $with_ucx. Install it with its headers and ucx_info
(Debian: libucx-dev ucx-utils), or give --with-ucx=PREFIX.])])

    with_ucx=$(cd "$with_ucx" && pwd)
    ucx_version=$(sed -n 's/.*UCT_VERNO_STRING *"\(.*\)"/\1/p' "$with_ucx/include/uct/api/version.h")
    AC_MSG_NOTICE([UCX $ucx_version in $with_ucx])
    AS_VERSION_COMPARE([$ucx_version], [1.13.0],
                       [AC_MSG_ERROR([UCX $ucx_version is too old. Install 1.13 or later.])])
    AC_DEFINE_UNQUOTED([UCT_CRYPTO_UCX_VERSION], ["$ucx_version"])
    AC_DEFINE_UNQUOTED([UCT_CRYPTO_UCX_PREFIX], ["$with_ucx"])

    CRYPTO_UCX_SOURCE
    CRYPTO_UCX_CONFIG_H

    UCX_CPPFLAGS="-DHAVE_CONFIG_H -isystem $(pwd)/include/ucx -isystem $with_ucx_source/src"
    UCP_LIBS=-lucp
    AS_IF([test "$with_ucx" != /usr], [
        UCX_CPPFLAGS="$UCX_CPPFLAGS -isystem $with_ucx/include"
        for ucx_libdir in "$with_ucx/lib" "$with_ucx/lib64"; do
            test -f "$ucx_libdir/libuct.so" && break
        done
        UCP_LIBS="-L$ucx_libdir $UCP_LIBS"
        CRYPTO_LDFLAGS="$CRYPTO_LDFLAGS -Wl,-rpath,$ucx_libdir"
    ])
    AC_SUBST([UCX_PREFIX], ["$with_ucx"])
    AC_SUBST([UCX_SOURCE], ["$with_ucx_source"])
    AC_SUBST([UCX_CPPFLAGS])
    AC_SUBST([UCP_LIBS])
    AC_SUBST([UCX_LIBS], ["$UCP_LIBS -luct -lucs"])

    CRYPTO_UCX_PROBES
])

AC_DEFUN([CRYPTO_UCX_SOURCE], [
    ucx_source_advice="UCX installs no private headers, so the plugin needs the
source of release $ucx_version: the tag v$ucx_version of https://github.com/openucx/ucx, or
'apt-get source ucx' for Debian's UCX. Unpack it and give --with-ucx-source=DIR."

    AS_IF([test ! -f "$with_ucx_source/src/uct/base/uct_iface.h"],
          [AC_MSG_ERROR([no UCX source. $ucx_source_advice])])

    with_ucx_source=$(cd "$with_ucx_source" && pwd)
    ucx_source_version=$(grep -E '^defin.*ucx_ver_(major|minor|patch)' "$with_ucx_source/configure.ac" |
                         sed 's/.*, *//; s/@<:@^0-9@:>@.*//' | paste -s -d .)
    AS_IF([test "$ucx_source_version" != "$ucx_version"],
          [AC_MSG_ERROR([$with_ucx_source holds UCX $ucx_source_version. $ucx_source_advice])])
])

# The layout of UCX's structures depends on its config.h, which is not installed.
AC_DEFUN([CRYPTO_UCX_CONFIG_H], [
    AS_MKDIR_P([include/ucx])
    "$ucx_info" -b | grep '^#define ' >include/ucx/config.h ||
        AC_MSG_ERROR([$ucx_info -b failed. Repair the UCX installation.])
])

# What src/uct/crypto/compat.h needs to know.
AC_DEFUN([CRYPTO_UCX_PROBES], [
    crypto_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$UCX_CPPFLAGS $CPPFLAGS"
    m4_pushdef([ucx_includes], [[
#undef PACKAGE
#undef VERSION
#include <config.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>
]])

    AC_CHECK_TYPE([uct_base_iface_t], [],
                  [AC_MSG_ERROR([UCX's private headers do not compile. See config.log.])],
                  [ucx_includes])
    AC_CHECK_TYPES([uct_md_attr_v2_t, uct_md_mem_reg_params_t, uct_rkey_unpack_params_t,
                    ucs_mpool_params_t], [], [], [ucx_includes])
    AC_CHECK_MEMBERS([uct_component_t.rkey_compare, uct_md_attr_v2_t.reg_alignment,
                      uct_perf_attr_t.path_bandwidth,
                      uct_iface_internal_ops_t.iface_query_v2,
                      uct_iface_internal_ops_t.iface_is_reachable_v2,
                      uct_iface_internal_ops_t.ep_connect_to_ep_v2,
                      uct_iface_internal_ops_t.ep_is_connected], [], [], [ucx_includes])
    AC_CHECK_DECLS([uct_iface_scope_is_reachable, ucs_config_doc_nop], [], [], [ucx_includes])

    m4_popdef([ucx_includes])
    CPPFLAGS=$crypto_saved_CPPFLAGS
])
