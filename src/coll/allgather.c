/*
 * MPI_Allgather. Each node's blocks go round a ring of the nodes, so a block enters a
 * node once. There the block with index i in its own node is carried by the rank with
 * index i, modulo the node's size. It shares the block with the node while passing it
 * on.
 */

#include "coll.h"

#include <limits.h>
#include <stdlib.h>

/* Below this, MPI's logarithmic number of steps is worth more than the bytes. */
#define COLL_MIN_BLOCK 8192

typedef struct {
    coll_layout_t *layout;
    uint8_t *data;
    size_t block;
} coll_blocks_t;

static const coll_group_t *coll_node_behind(const coll_layout_t *layout, int distance)
{
    return &layout->nodes[(layout->lane.me - distance + layout->lane.size) %
                          layout->lane.size];
}

/* Starts to send or receive what this rank carries of a node's blocks. */
static int coll_carry(coll_blocks_t blocks, int distance, bool sends,
                      MPI_Request *requests)
{
    const coll_layout_t *layout = blocks.layout;
    const coll_group_t *origin  = coll_node_behind(layout, distance),
                       *other   = coll_node_behind(layout, sends ? -1 : 1);
    int count                   = 0;

    for (int i = layout->node.me; i < origin->size; i += layout->node.size) {
        uint8_t *block = blocks.data + (origin->ranks[i] * blocks.block);

        if (sends) {
            PMPI_Isend(block, (int)blocks.block, MPI_BYTE, coll_group_rank(other, i),
                       COLL_TAG_DATA, layout->comm, &requests[count++]);
        } else {
            PMPI_Irecv(block, (int)blocks.block, MPI_BYTE, coll_group_rank(other, i),
                       COLL_TAG_DATA, layout->comm, &requests[count++]);
        }
    }
    return count;
}

static void coll_share_blocks(coll_blocks_t blocks, const coll_group_t *origin)
{
    coll_layout_t *layout = blocks.layout;

    for (int first = 0; first < origin->size; first += layout->node.size) {
        int writers = MIN(layout->node.size, origin->size - first);

        for (int i = 0; i < writers; ++i) {
            layout->spans[i] = (coll_span_t){
                    blocks.data + (origin->ranks[first + i] * blocks.block),
                    blocks.block};
        }
        coll_node_share(layout, writers);
    }
}

static void coll_circulate(coll_blocks_t blocks)
{
    coll_layout_t *layout = blocks.layout;

    for (int distance = 0; distance < layout->lane.size; ++distance) {
        int count = 0;

        if (distance + 1 < layout->lane.size) {
            count = coll_carry(blocks, distance + 1, false, layout->requests);
            count += coll_carry(blocks, distance, true, layout->requests + count);
        }
        coll_share_blocks(blocks, coll_node_behind(layout, distance));
        coll_wait(layout, count);
    }
}

static bool coll_is_plain(MPI_Datatype type)
{
    MPI_Count size, lower, extent;

    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    return (size == extent) && coll_type_is_named(type);
}

/* By a send to self, because MPICH's MPI_Pack refuses MPI_BOTTOM. */
static void coll_convert(const coll_layout_t *layout, const void *in, int in_count,
                         MPI_Datatype in_type, void *out, int count, MPI_Datatype type)
{
    if ((type == MPI_PACKED) && coll_is_plain(in_type)) {
        memcpy(out, in, count);
    } else {
        PMPI_Sendrecv(in, in_count, in_type, layout->all.me, COLL_TAG_DATA, out, count,
                      type, layout->all.me, COLL_TAG_DATA, layout->comm,
                      MPI_STATUS_IGNORE);
    }
}

/* The buffer may be MPI_BOTTOM, which is NULL. */
static void *coll_offset(const void *buffer, MPI_Count bytes)
{
    return (void *)((uintptr_t)buffer + bytes);
}

static const void *coll_first_byte(const void *buffer, MPI_Datatype type)
{
    MPI_Aint lower = 0, extent;

    if (buffer != MPI_IN_PLACE) {
        PMPI_Type_get_true_extent(type, &lower, &extent);
    }
    return coll_offset(buffer, lower);
}

/* Ranks may differ in their types, so only the size decides. A rank whose type is not a
 * plain one works on a packed copy. */
bool coll_allgather(const void *in, int in_count, ucp_crypto_handle_t in_handle,
                    void *out, int count, ucp_crypto_handle_t handle,
                    ucp_crypto_handle_t comm)
{
    MPI_Datatype in_type = (MPI_Datatype)in_handle, type = (MPI_Datatype)handle;
    coll_blocks_t blocks        = {coll_layout((MPI_Comm)comm), out};
    const coll_layout_t *layout = blocks.layout;
    MPI_Count size, lower, extent;
    uint8_t *own;

    if ((layout == NULL) || (count <= 0) || (type == MPI_DATATYPE_NULL)) {
        return false;
    }

    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    blocks.block = size * count;
    if ((blocks.block < COLL_MIN_BLOCK) || (blocks.block > INT_MAX) ||
        !coll_is_host_memory(layout, coll_first_byte(in, in_type),
                             coll_first_byte(out, type))) {
        return false;
    }

    blocks.data = coll_is_plain(type) ? out
                                      : coll_alloc(layout->all.size, blocks.block);
    own         = blocks.data + (layout->all.me * blocks.block);
    if (in != MPI_IN_PLACE) {
        coll_convert(layout, in, in_count, in_type, own, (int)blocks.block, MPI_PACKED);
    } else if (blocks.data != out) {
        coll_convert(layout, coll_offset(out, extent * count * layout->all.me), count,
                     type, own, (int)blocks.block, MPI_PACKED);
    }

    coll_circulate(blocks);
    if (blocks.data != out) {
        for (int rank = 0; rank < layout->all.size; ++rank) {
            coll_convert(layout, blocks.data + (rank * blocks.block), (int)blocks.block,
                         MPI_PACKED, coll_offset(out, extent * count * rank), count,
                         type);
        }
        free(blocks.data);
    }
    return true;
}
