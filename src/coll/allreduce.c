/* MPI_Allreduce: three shapes over four exchanges, and the rule that picks among them.
 */

#include "coll.h"

/* The rule's limits, in bytes. */
#define COLL_SMALL      512
#define COLL_LARGE      ((size_t)64 * 1024)
#define COLL_RING_PART  ((size_t)8 * 1024)
#define COLL_MOST_NODES 8 /* for an exchange in which each sends to each */

typedef struct {
    enum {
        COLL_FLAT,   /* every rank */
        COLL_SINGLE, /* one leader per node */
        COLL_MULTI   /* many leaders, each for a part of the data */
    } shape;
    enum {
        COLL_DOUBLING,
        COLL_RABENSEIFNER,
        COLL_RING,
        COLL_GATHER
    } exchange;
} coll_algorithm_t;

#define COLL_ENTRY(_name, _shape, _exchange) {COLL_##_shape, COLL_##_exchange},

static coll_algorithm_t coll_choose(const coll_layout_t *layout, size_t bytes)
{
    static const coll_algorithm_t forced[] = {COLL_ALGORITHMS(COLL_ENTRY)};
    const int nodes                        = layout->lane.size;

    if (coll_forced > 0) {
        return forced[coll_forced - 1];
    }

    if (bytes <= COLL_SMALL) {
        return (coll_algorithm_t){
                COLL_SINGLE, (nodes <= COLL_MOST_NODES) ? COLL_GATHER : COLL_DOUBLING};
    }
    if (bytes < COLL_LARGE) {
        return (coll_algorithm_t){COLL_MULTI, COLL_DOUBLING};
    }

    /* The ring has more steps, but no node sends more than another. */
    return (coll_algorithm_t){
            COLL_MULTI,
            (powerof2(nodes) || (bytes / layout->leaders / nodes < COLL_RING_PART))
                    ? COLL_RABENSEIFNER
                    : COLL_RING};
}

static void coll_share_parts(coll_sum_t sum, int leaders)
{
    for (int i = 0; i < leaders; ++i) {
        sum.layout->spans[i] = coll_sum_span(coll_sum_parts(sum, i, i + 1, leaders));
    }
    coll_node_share(sum.layout, leaders);
}

static void coll_reduce_piece(coll_algorithm_t algorithm, coll_sum_t sum,
                              const uint8_t *in, int leaders)
{
    void (*exchange)(coll_sum_t, const coll_group_t *) =
            (algorithm.exchange == COLL_RING)           ? coll_exchange_ring
            : (algorithm.exchange == COLL_RABENSEIFNER) ? coll_exchange_rabenseifner
                                                        : coll_exchange_doubling;
    const int me = sum.layout->node.me;

    if (algorithm.shape == COLL_FLAT) {
        memmove(sum.data, in, coll_sum_span(sum).length);
        exchange(sum, &sum.layout->all);
        return;
    }

    coll_node_reduce(sum, in, leaders);
    if (algorithm.exchange == COLL_GATHER) {
        if (sum.layout->lane.size > 2) {
            coll_share_parts(sum, leaders);
        }
        coll_exchange_gather(sum);
    } else if (me < leaders) {
        exchange(coll_sum_parts(sum, me, me + 1, leaders), &sum.layout->lane);
    }
    coll_share_parts(sum, leaders);
}

/* 0 unless elements can be copied as bytes. The gaps in a named pair are only padding.
 */
static size_t coll_plain_extent(MPI_Datatype type)
{
    MPI_Count size, lower, extent, true_lower, true_extent;

    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    PMPI_Type_get_true_extent_x(type, &true_lower, &true_extent);
    return ((lower == 0) && (true_lower == 0) &&
            (((size == extent) && (size == true_extent)) || coll_type_is_named(type)))
                   ? extent
                   : 0;
}

/* If not, MPI's own routine reports it, on every rank. */
static bool coll_op_fits_type(coll_sum_t sum)
{
    return PMPI_Reduce_local(sum.layout->scratch, sum.data, 0, sum.type, sum.op) ==
           MPI_SUCCESS;
}

/* MPI has all ranks pass the same count, type and operation, so they decide alike. */
bool coll_allreduce(const void *in, void *out, int count, ucp_crypto_handle_t type,
                    ucp_crypto_handle_t op, ucp_crypto_handle_t comm)
{
    coll_sum_t sum = {.layout = coll_layout((MPI_Comm)comm),
                      .type   = (MPI_Datatype)type,
                      .op     = (MPI_Op)op,
                      .data   = out,
                      .count  = count};
    coll_algorithm_t algorithm;
    int commutes, leaders;
    size_t step;

    if ((sum.layout == NULL) || (count <= 0) || (sum.type == MPI_DATATYPE_NULL) ||
        (sum.op == MPI_OP_NULL) ||
        (PMPI_Op_commutative(sum.op, &commutes) != MPI_SUCCESS) || !commutes) {
        return false;
    }

    sum.extent = coll_plain_extent(sum.type);
    algorithm  = coll_choose(sum.layout, count * sum.extent);
    leaders    = (algorithm.shape == COLL_MULTI) ? sum.layout->leaders : 1;
    if ((sum.extent == 0) || (sum.extent > COLL_SLOT / leaders)) {
        return false;
    }

    /* So much that a leader's part, or every node's sum, fits the scratch. */
    step = leaders *
           (COLL_SCRATCH / sum.extent /
            ((algorithm.exchange == COLL_GATHER) ? sum.layout->lane.size : 1));

    /* With GPUs about, a small call would take twice as long to agree. */
    if ((step == 0) || (sum.layout->has_gpus && (count * sum.extent < COLL_LARGE)) ||
        !coll_op_fits_type(sum) || !coll_is_host_memory(sum.layout, in, out)) {
        return false;
    }

    in = (in == MPI_IN_PLACE) ? out : in;
    for (size_t done = 0; done < sum.count; done += step) {
        coll_reduce_piece(algorithm, coll_sum_range(sum, done, done + step),
                          (const uint8_t *)in + (done * sum.extent), leaders);
    }
    return true;
}
