/* The four ways in which ranks reduce by messages. */

#include "coll.h"

typedef void (*coll_core_t)(coll_sum_t sum, const coll_group_t *group);

/* Either rank may be MPI_PROC_NULL. Returns where the data arrived. */
static uint8_t *coll_swap(coll_sum_t out, int to, coll_sum_t in, int from)
{
    PMPI_Sendrecv(out.data, (int)coll_sum_span(out).length, MPI_BYTE, to, COLL_TAG_DATA,
                  in.data, (int)coll_sum_span(in).length, MPI_BYTE, from, COLL_TAG_DATA,
                  out.layout->comm, MPI_STATUS_IGNORE);
    return in.data;
}

static coll_sum_t coll_in_scratch(coll_sum_t sum)
{
    sum.data = sum.layout->scratch;
    return sum;
}

/* The ranks beyond the largest power of two hand their data to a partner, and wait. */
static void coll_fold(coll_sum_t sum, const coll_group_t *group, coll_core_t core)
{
    const coll_sum_t nothing = coll_sum_range(sum, 0, 0);
    coll_group_t inner       = *group;
    int partner;

    while (!powerof2(inner.size)) {
        inner.size &= inner.size - 1;
    }

    partner = ((group->me ^ inner.size) < group->size)
                      ? group->ranks[group->me ^ inner.size]
                      : MPI_PROC_NULL;
    if (group->me >= inner.size) {
        coll_swap(sum, partner, nothing, MPI_PROC_NULL);
        coll_swap(nothing, MPI_PROC_NULL, sum, partner);
    } else if (partner != MPI_PROC_NULL) {
        coll_sum_add(sum,
                     coll_swap(nothing, MPI_PROC_NULL, coll_in_scratch(sum), partner));
        core(sum, &inner);
        coll_swap(sum, partner, nothing, MPI_PROC_NULL);
    } else {
        core(sum, &inner);
    }
}

/* Both partners take the operands in the same order. Even a commutative operation can
 * tell them apart, as the maximum of 0.0 and -0.0 does. */
static void coll_double(coll_sum_t sum, const coll_group_t *group)
{
    const coll_sum_t theirs = coll_in_scratch(sum);

    for (int bit = 1; bit < group->size; bit *= 2) {
        int partner = group->ranks[group->me ^ bit];

        coll_swap(sum, partner, theirs, partner);
        if (group->me & bit) {
            coll_sum_add(sum, theirs.data);
        } else {
            coll_sum_add(theirs, sum.data);
            memcpy(sum.data, theirs.data, coll_sum_span(sum).length);
        }
    }
}

/* Halves on the way down, and doubles on the way back. */
static void coll_halve_from(coll_sum_t sum, const coll_group_t *group, int bit)
{
    const int side        = (group->me & bit) != 0;
    const coll_sum_t kept = coll_sum_parts(sum, side, side + 1, 2),
                     lent = coll_sum_parts(sum, !side, !side + 1, 2);

    if (bit < group->size) {
        int partner = group->ranks[group->me ^ bit];

        coll_sum_add(kept, coll_swap(lent, partner, coll_in_scratch(kept), partner));
        coll_halve_from(kept, group, 2 * bit);
        coll_swap(kept, partner, lent, partner);
    }
}

static void coll_halve(coll_sum_t sum, const coll_group_t *group)
{
    coll_halve_from(sum, group, 1);
}

void coll_exchange_doubling(coll_sum_t sum, const coll_group_t *group)
{
    coll_fold(sum, group, coll_double);
}

void coll_exchange_rabenseifner(coll_sum_t sum, const coll_group_t *group)
{
    coll_fold(sum, group, coll_halve);
}

static coll_sum_t coll_ring_part(coll_sum_t sum, const coll_group_t *group, int step)
{
    int part = (group->me - step + (2 * group->size)) % group->size;

    return coll_sum_parts(sum, part, part + 1, group->size);
}

/* Each part goes round once to be reduced, and once more to be copied. */
void coll_exchange_ring(coll_sum_t sum, const coll_group_t *group)
{
    const int next     = coll_group_rank(group, group->me + 1),
              previous = coll_group_rank(group, group->me - 1);

    for (int step = 0; step < 2 * (group->size - 1); ++step) {
        coll_sum_t out = coll_ring_part(sum, group, step),
                   in  = coll_ring_part(sum, group, step + 1);

        if (step < group->size - 1) {
            coll_sum_add(in, coll_swap(out, next, coll_in_scratch(in), previous));
        } else {
            coll_swap(out, next, in, previous);
        }
    }
}

/*
 * Each node's first rank collects every node's sum, and reduces them in the same order.
 * A transport cannot pass on ciphertext, so each copy must be sealed. All ranks have
 * their node's sum when they come here, and share that work.
 */
void coll_exchange_gather(coll_sum_t sum)
{
    coll_layout_t *layout = sum.layout;
    const int nodes = layout->lane.size, here = layout->lane.me, me = layout->node.me;
    const size_t length = coll_sum_span(sum).length;
    int count           = 0;

    for (int distance = 1; distance < nodes; ++distance) {
        int to = (here + distance) % nodes, from = (here - distance + nodes) % nodes;

        if (me == 0) {
            PMPI_Irecv(layout->scratch + (from * length), (int)length, MPI_BYTE,
                       coll_group_rank(&layout->nodes[from], distance - 1),
                       COLL_TAG_DATA, layout->comm, &layout->requests[count++]);
        }
        if (me == (distance - 1) % layout->node.size) {
            PMPI_Isend(sum.data, (int)length, MPI_BYTE, layout->nodes[to].ranks[0],
                       COLL_TAG_DATA, layout->comm, &layout->requests[count++]);
        }
    }
    coll_wait(layout, count);

    if (me == 0) {
        memcpy(layout->scratch + (here * length), sum.data, length);
        memcpy(sum.data, layout->scratch, length);
        for (int i = 1; i < nodes; ++i) {
            coll_sum_add(sum, layout->scratch + (i * length));
        }
    }
}
