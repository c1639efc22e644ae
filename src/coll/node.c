/*
 * Steps within a node. In each turn the ranks write their slots, meet, and read. Turns
 * alternate between two slots, so a slot is written again only after a later meeting,
 * which no rank joins before it has read.
 */

#include "coll.h"

#include <stdatomic.h>

static uint8_t *coll_node_slot(const coll_layout_t *layout, int index)
{
    return layout->shared + (((2 * (size_t)index) + (layout->turn % 2)) * COLL_SLOT);
}

/* By messages, so that MPI makes progress, and yields the CPU if it is set to. */
static void coll_node_meet(const coll_layout_t *layout)
{
    const coll_group_t *node = &layout->node;

    atomic_thread_fence(memory_order_release);
    for (int step = 1; step < node->size; step *= 2) {
        PMPI_Sendrecv(NULL, 0, MPI_BYTE, coll_group_rank(node, node->me + step),
                      COLL_TAG_BARRIER, NULL, 0, MPI_BYTE,
                      coll_group_rank(node, node->me - step), COLL_TAG_BARRIER,
                      layout->comm, MPI_STATUS_IGNORE);
    }
    atomic_thread_fence(memory_order_acquire);
}

/* Leaves, in each leader's part of the sum, that of the node's inputs. */
void coll_node_reduce(coll_sum_t sum, const uint8_t *in, int leaders)
{
    coll_layout_t *layout = sum.layout;
    const size_t step     = COLL_SLOT / leaders / sum.extent;
    const int me          = layout->node.me;

    for (size_t done = 0; done < howmany(sum.count, leaders); done += step) {
        coll_sum_t own = {0};

        for (int leader = 0; leader < leaders; ++leader) {
            coll_sum_t piece = coll_sum_range(
                    coll_sum_parts(sum, leader, leader + 1, leaders), done,
                    done + step);
            const uint8_t *from = in + (piece.data - sum.data);
            uint8_t *to = coll_node_slot(layout, me) + (leader * step * sum.extent);

            if (leader == me) {
                own = piece;
                to  = piece.data;
            }
            if (to != from) {
                memcpy(to, from, piece.count * sum.extent);
            }
        }

        coll_node_meet(layout);
        for (int i = 1; (me < leaders) && (i < layout->node.size); ++i) {
            coll_sum_add(own, coll_node_slot(layout, (me + i) % layout->node.size) +
                                      (me * step * sum.extent));
        }
        ++layout->turn;
    }
}

/* Each of the node's first ranks has filled its own entry of `spans`. Fills the others.
 */
void coll_node_share(coll_layout_t *layout, int writers)
{
    const coll_span_t *spans = layout->spans;
    const int me             = layout->node.me;
    size_t longest           = 0;

    for (int i = 0; (i < writers) && (layout->node.size > 1); ++i) {
        longest = MAX(longest, spans[i].length);
    }

    for (size_t done = 0; done < longest; done += COLL_SLOT) {
        if ((me < writers) && (done < spans[me].length)) {
            memcpy(coll_node_slot(layout, me), spans[me].data + done,
                   MIN(spans[me].length - done, COLL_SLOT));
        }

        coll_node_meet(layout);
        for (int i = 0; i < writers; ++i) {
            if ((i != me) && (done < spans[i].length)) {
                memcpy(spans[i].data + done, coll_node_slot(layout, i),
                       MIN(spans[i].length - done, COLL_SLOT));
            }
        }
        ++layout->turn;
    }
}
