/*
 * UCX's private headers, and all that differs in them between releases. The
 * HAVE_ macros come from the probes in config/m4/ucx.m4.
 */

#ifndef UCT_CRYPTO_COMPAT_H_
#define UCT_CRYPTO_COMPAT_H_

#include "config.h" /* UCX's, rebuilt by configure */

#include <stdbool.h>
#include <ucs/sys/string.h>
#include <ucs/sys/sys.h>
#include <ucs/time/time.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>

/* Symbols that only some releases export are weak, so that under the wrong UCX
 * the plugin still loads and can say what is wrong. */
#ifdef HAVE_UCS_MPOOL_PARAMS_T
#pragma weak ucs_mpool_params_reset
#endif
#if HAVE_DECL_UCS_CONFIG_DOC_NOP
#pragma weak ucs_config_doc_nop
#endif
#ifdef HAVE_UCT_COMPONENT_T_RKEY_COMPARE
#pragma weak uct_base_rkey_compare
#endif
#ifdef HAVE_UCT_IFACE_INTERNAL_OPS_T_IFACE_QUERY_V2
#pragma weak uct_iface_base_query_v2
#endif

#ifdef HAVE_UCT_MD_ATTR_V2_T
typedef uct_md_attr_v2_t uct_crypto_md_attr_t;
#define UCT_CRYPTO_MD_CAP(_attr) (*(_attr))
#else
typedef uct_md_attr_t uct_crypto_md_attr_t;
#define UCT_CRYPTO_MD_CAP(_attr) ((_attr)->cap)
#endif

/* A domain that can do nothing. UCX passes a structure of its own to fill. */
static inline void uct_crypto_md_attr_init(uct_crypto_md_attr_t *attr)
{
    memset(attr, 0, sizeof(*attr));
#ifdef HAVE_UCT_MD_ATTR_V2_T
    attr->field_mask = UINT64_MAX; /* a UCX with assertions checks it */
#endif
#ifdef HAVE_UCT_MD_ATTR_V2_T_REG_ALIGNMENT
    attr->reg_alignment = 1;
#endif
}

#if HAVE_DECL_UCT_IFACE_SCOPE_IS_REACHABLE
#pragma weak uct_iface_scope_is_reachable
#define uct_crypto_scope_is_reachable uct_iface_scope_is_reachable
#else
#define uct_crypto_scope_is_reachable(_iface, _params) true
#endif

#ifdef UCT_IFACE_FLAG_PUT_AM_ORDER
#define UCT_CRYPTO_IFACE_FLAG_PUT_AM_ORDER UCT_IFACE_FLAG_PUT_AM_ORDER
#else
#define UCT_CRYPTO_IFACE_FLAG_PUT_AM_ORDER 0
#endif

#ifdef HAVE_UCT_MD_MEM_REG_PARAMS_T
typedef const uct_md_mem_reg_params_t *uct_crypto_reg_params_t;
#else
typedef unsigned uct_crypto_reg_params_t;
#endif

#ifdef HAVE_UCT_RKEY_UNPACK_PARAMS_T
#define UCT_CRYPTO_RKEY_UNPACK_PARAMS const uct_rkey_unpack_params_t *params,
#else
#define UCT_CRYPTO_RKEY_UNPACK_PARAMS
#endif

#ifdef UCT_IFACE_FLAG_INTER_NODE
#define UCT_CRYPTO_IFACE_FLAG_INTER_NODE UCT_IFACE_FLAG_INTER_NODE
#else
#define UCT_CRYPTO_IFACE_FLAG_INTER_NODE 0
#endif

/* UCX calls its operations without a check for NULL and adds some in most
 * releases, so each one that we do not set must decline. */
static inline void uct_crypto_ops_decline_rest(void *ops, size_t size)
{
    void **slots = (void **)ops;

    for (size_t i = 0; i < size / sizeof(*slots); ++i) {
        if (slots[i] == NULL) {
            slots[i] = (void *)ucs_empty_function_return_unsupported;
        }
    }
}

/* A pool of plain heap memory, which no device can reach. */
static inline ucs_status_t uct_crypto_mpool_init(ucs_mpool_t *mp, size_t elem_size,
                                                 unsigned elems_per_chunk,
                                                 const char *name)
{
    static ucs_mpool_ops_t ops = {.chunk_alloc   = ucs_mpool_chunk_malloc,
                                  .chunk_release = ucs_mpool_chunk_free};
#ifdef HAVE_UCS_MPOOL_PARAMS_T
    ucs_mpool_params_t params;

    ucs_mpool_params_reset(&params);
    params.elem_size       = elem_size;
    params.elems_per_chunk = elems_per_chunk;
    params.ops             = &ops;
    params.name            = name;
    return ucs_mpool_init(&params, mp);
#else
    return ucs_mpool_init(mp, 0, elem_size, 0, UCS_SYS_CACHE_LINE_SIZE, elems_per_chunk,
                          UINT_MAX, &ops, name);
#endif
}

/* For a link that is on no list while it points to itself. */
static inline void uct_crypto_list_leave(ucs_list_link_t *link)
{
    ucs_list_del(link);
    ucs_list_head_init(link);
}

/* Moves all of `from` to the empty list `to`. */
static inline void uct_crypto_list_take(ucs_list_link_t *to, ucs_list_link_t *from)
{
    ucs_list_splice_tail(to, from);
    ucs_list_head_init(from);
}

static inline void uct_crypto_list_join(ucs_list_link_t *head, ucs_list_link_t *link)
{
    if (ucs_list_is_empty(link)) {
        ucs_list_add_tail(head, link);
    }
}

#endif
