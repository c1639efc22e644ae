/* Node-aware collectives over MPI's own sends. Shared by the module's files. */

#ifndef COLL_COLL_H_
#define COLL_COLL_H_

#include "module.h"

#include <mpi.h>
#include <string.h>
#include <sys/param.h>

/* What a rank writes to shared memory at a time. It has two such slots. */
#define COLL_SLOT ((size_t)128 * 1024)

/* The most that a rank receives at a time in an all-reduce. */
#define COLL_SCRATCH ((size_t)4 * 1024 * 1024)

/* Messages of the all-gather are in flight while the node synchronizes. */
enum {
    COLL_TAG_DATA,
    COLL_TAG_BARRIER
};

/* Some ranks of a communicator. */
typedef struct {
    int size;
    int me; /* this rank's index in `ranks`, if it is there */
    const int *ranks;
} coll_group_t;

typedef struct {
    uint8_t *data;
    size_t length;
} coll_span_t;

/* How a communicator lies on nodes, and what its collectives use. */
typedef struct {
    MPI_Comm comm; /* ours, so that no message meets a receive of the application's */
    coll_group_t *nodes;
    coll_group_t all, node;
    coll_group_t lane; /* the ranks that have our index in their nodes; one per node */
    int leaders;       /* that every node can provide */
    bool has_gpus;
    uint8_t *shared;
    unsigned turn;
    uint8_t *scratch;
    coll_span_t *spans;    /* one per rank of this node */
    MPI_Request *requests; /* two per rank of the communicator */
    int *storage;          /* of the groups */
} coll_layout_t;

/* An all-reduce, or a part of one. */
typedef struct {
    coll_layout_t *layout;
    MPI_Datatype type;
    MPI_Op op;
    size_t extent;
    uint8_t *data;
    size_t count;
} coll_sum_t;

/* Elements from `first` up to `end`. */
static inline coll_sum_t coll_sum_range(coll_sum_t sum, size_t first, size_t end)
{
    end   = MIN(end, sum.count);
    first = MIN(first, end);
    sum.data += first * sum.extent;
    sum.count = end - first;
    return sum;
}

/* Of `parts` nearly equal parts, those from `first` up to `end`. */
static inline coll_sum_t coll_sum_parts(coll_sum_t sum, int first, int end, int parts)
{
    return coll_sum_range(sum, sum.count * first / parts, sum.count * end / parts);
}

static inline coll_span_t coll_sum_span(coll_sum_t sum)
{
    return (coll_span_t){sum.data, sum.count * sum.extent};
}

/* The sum becomes `operand` op itself. */
static inline void coll_sum_add(coll_sum_t sum, const void *operand)
{
    if (sum.count > 0) {
        PMPI_Reduce_local(operand, sum.data, (int)sum.count, sum.type, sum.op);
    }
}

/* Any index is taken modulo the size. */
static inline int coll_group_rank(const coll_group_t *group, int index)
{
    return group->ranks[(index + group->size) % group->size];
}

/* layout.c */
extern unsigned coll_forced;
void coll_init(unsigned forced);
void *coll_alloc(size_t count, size_t size);

/* NULL if the communicator is better left to MPI. Collective the first time. */
coll_layout_t *coll_layout(MPI_Comm comm);

/* Whether all ranks' buffers are in the CPU's reach. Collective. */
bool coll_is_host_memory(const coll_layout_t *layout, const void *in, const void *out);

/* node.c: through shared memory */
void coll_node_reduce(coll_sum_t sum, const uint8_t *in, int leaders);
void coll_node_share(coll_layout_t *layout, int writers);

/* exchange.c: each leaves the same bits on every rank of the group */
void coll_exchange_doubling(coll_sum_t sum, const coll_group_t *group);
void coll_exchange_rabenseifner(coll_sum_t sum, const coll_group_t *group);
void coll_exchange_ring(coll_sum_t sum, const coll_group_t *group);
void coll_exchange_gather(coll_sum_t sum);

/* allreduce.c and allgather.c */
__typeof__(*ucx_crypto_coll_module.allreduce) coll_allreduce;
__typeof__(*ucx_crypto_coll_module.allgather) coll_allgather;

static inline bool coll_type_is_named(MPI_Datatype type)
{
    int unused, combiner;

    PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
    return combiner == MPI_COMBINER_NAMED;
}

/* The array of statuses that MPICH declares makes GCC warn about MPI_STATUSES_IGNORE.
 */
static inline void coll_wait(const coll_layout_t *layout, int count)
{
    for (int i = 0; i < count; ++i) {
        PMPI_Wait(&layout->requests[i], MPI_STATUS_IGNORE);
    }
}

#endif
