/* What is known of each communicator. It is found on first use, and kept as an
 * attribute.
 */

#include "coll.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <uct/crypto/crypto_log.h>

/* Each takes memory, and one of the 2,048 communicators that MPICH allows. */
#define COLL_MAX_LAYOUTS 32

/* What each rank tells all others. */
typedef struct {
    uint64_t nonce; /* a node's first rank names the shared memory */
    int first;      /* that rank */
    uint16_t forced;
    uint16_t has_gpu;
} coll_card_t;

const coll_module_t ucx_crypto_coll_module = {coll_init, coll_allreduce,
                                              coll_allgather};

unsigned coll_forced;
static int coll_key;
static atomic_int coll_num_layouts;

/* Other ranks are waiting, so there is no way back. */
void *coll_alloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (memory == NULL) {
        uct_crypto_stop("out of memory");
    }
    return memory;
}

static size_t coll_shared_size(const coll_layout_t *layout)
{
    return 2 * COLL_SLOT * layout->node.size;
}

static int coll_layout_free(MPI_Comm comm, int key, void *value, void *unused)
{
    coll_layout_t *layout = value;
    int finalized;

    if (layout == NULL) {
        return MPI_SUCCESS;
    }

    PMPI_Finalized(&finalized);
    if (!finalized) {
        PMPI_Comm_free(&layout->comm);
    }
    if (layout->shared != MAP_FAILED) {
        munmap(layout->shared, coll_shared_size(layout));
    }
    free(layout->scratch);
    free(layout->requests);
    free(layout->spans);
    free(layout->storage);
    free(layout->nodes);
    free(layout);
    --coll_num_layouts;
    return MPI_SUCCESS;
}

void coll_init(unsigned forced)
{
    coll_forced = forced;
}

static void coll_create_key(void)
{
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, coll_layout_free, &coll_key, NULL);
}

static bool coll_on_all_ranks(MPI_Comm comm, int holds)
{
    PMPI_Allreduce(MPI_IN_PLACE, &holds, 1, MPI_INT, MPI_MIN, comm);
    return holds;
}

static coll_card_t *coll_exchange_cards(const coll_layout_t *layout)
{
    coll_card_t *cards = coll_alloc(layout->all.size, sizeof(*cards));
    coll_card_t own    = {.first   = layout->all.me,
                          .forced  = coll_forced,
                          .has_gpu = (access("/dev/nvidiactl", F_OK) == 0) ||
                                     (access("/dev/kfd", F_OK) == 0) ||
                                     (access("/dev/dri/renderD128", F_OK) == 0)};
    MPI_Comm node;

    if (getrandom(&own.nonce, sizeof(own.nonce), 0) < 0) {
        uct_crypto_stop("getrandom() failed: %m");
    }

    PMPI_Comm_split_type(layout->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    PMPI_Bcast(&own.first, 1, MPI_INT, 0, node);
    PMPI_Comm_free(&node);
    PMPI_Allgather(&own, sizeof(own), MPI_BYTE, cards, sizeof(own), MPI_BYTE,
                   layout->comm);

    for (int rank = 0; rank < layout->all.size; ++rank) {
        if (cards[rank].forced != own.forced) {
            uct_crypto_stop("ranks differ in UCX_CRYPTO_ALLREDUCE. Give it the same "
                            "value on every host");
        }
    }
    return cards;
}

/* Nodes, and the ranks in each, are in the order of the communicator. */
static void coll_layout_group(coll_layout_t *layout, const coll_card_t *cards)
{
    const int size = layout->all.size;
    int *all = coll_alloc(3 * (size_t)size, sizeof(int)), *members = all + size,
        *lane = members + size, *node_of = coll_alloc(size, sizeof(int)), count = 0;
    coll_group_t *nodes = coll_alloc(size, sizeof(*nodes)), *node;

    for (int rank = 0; rank < size; ++rank) {
        all[rank]     = rank;
        node_of[rank] = (cards[rank].first == rank) ? count++
                                                    : node_of[cards[rank].first];
        node          = &nodes[node_of[rank]];
        node->me      = (rank == layout->all.me) ? node->size : node->me;
        layout->has_gpus |= cards[rank].has_gpu;
        ++node->size;
    }

    layout->leaders = size;
    for (node = nodes; node < nodes + count; ++node) {
        layout->leaders = MIN(layout->leaders, node->size);
        node->ranks     = members;
        members += node->size;
        node->size = 0;
    }

    for (int rank = 0; rank < size; ++rank) {
        node                               = &nodes[node_of[rank]];
        ((int *)node->ranks)[node->size++] = rank;
    }

    layout->storage   = all;
    layout->all.ranks = all;
    layout->nodes     = nodes;
    layout->node      = nodes[node_of[layout->all.me]];
    layout->lane      = (coll_group_t){count, node_of[layout->all.me], lane};
    for (int i = 0; (i < count) && (layout->node.me < layout->leaders); ++i) {
        lane[i] = nodes[i].ranks[layout->node.me];
    }
    free(node_of);
}

/* The space is claimed now, since a full /dev/shm would otherwise be a crash later. */
static bool coll_layout_share_memory(coll_layout_t *layout, uint64_t nonce)
{
    const size_t size = coll_shared_size(layout);
    char name[64];
    bool ok;
    int fd;

    snprintf(name, sizeof(name), "/ucx-crypto-coll-%016" PRIx64, nonce);
    fd = (layout->node.me == 0)
                 ? shm_open(name, O_RDWR | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR)
                 : -1;
    ok = coll_on_all_ranks(layout->comm, (fd >= 0) || (layout->node.me != 0));
    if (ok && (layout->node.me != 0)) {
        fd = shm_open(name, O_RDWR, 0);
    }

    /* Each claims its own slots, which puts them on its NUMA node. */
    if (ok && (posix_fallocate(fd, (off_t)(2 * COLL_SLOT * layout->node.me),
                               2 * COLL_SLOT) == 0)) {
        layout->shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }

    ok = coll_on_all_ranks(layout->comm, layout->shared != MAP_FAILED);
    if (fd >= 0) {
        close(fd);
    }
    if (layout->node.me == 0) {
        shm_unlink(name);
    }
    return ok;
}

static coll_layout_t *coll_layout_create(MPI_Comm comm)
{
    coll_layout_t *layout;
    coll_card_t *cards;
    int is_inter, size;
    bool is_useful;

    PMPI_Comm_test_inter(comm, &is_inter);
    PMPI_Comm_size(comm, &size);
    if (is_inter || (size == 1) ||
        !coll_on_all_ranks(comm, coll_num_layouts < COLL_MAX_LAYOUTS)) {
        return NULL;
    }

    layout           = coll_alloc(1, sizeof(*layout));
    layout->shared   = MAP_FAILED;
    layout->all.size = size;
    PMPI_Comm_rank(comm, &layout->all.me);

    /* MPI_Comm_dup would run the application's callbacks for its attributes. */
    if (PMPI_Comm_split(comm, 0, 0, &layout->comm) != MPI_SUCCESS) {
        free(layout);
        return NULL;
    }
    ++coll_num_layouts;
    PMPI_Comm_set_errhandler(layout->comm, MPI_ERRORS_ARE_FATAL);

    cards = coll_exchange_cards(layout);
    coll_layout_group(layout, cards);
    is_useful = (layout->lane.size > 1) &&
                ((layout->lane.size < size) || coll_forced) &&
                coll_layout_share_memory(layout, cards[layout->node.ranks[0]].nonce);
    free(cards);
    if (!is_useful) {
        coll_layout_free(comm, coll_key, layout, NULL);
        return NULL;
    }

    layout->scratch  = coll_alloc(1, COLL_SCRATCH);
    layout->spans    = coll_alloc(layout->node.size, sizeof(*layout->spans));
    layout->requests = coll_alloc(2 * (size_t)size, sizeof(MPI_Request));
    return layout;
}

coll_layout_t *coll_layout(MPI_Comm comm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int found, initialized, finalized;
    void *layout = NULL;

    /* MPI_Reduce_local and our key need MPI_Init, which a program with sessions may
     * skip. */
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    if (!initialized || finalized || (comm == MPI_COMM_NULL)) {
        return NULL;
    }

    pthread_once(&once, coll_create_key);
    if ((PMPI_Comm_get_attr(comm, coll_key, (void *)&layout, &found) == MPI_SUCCESS) &&
        !found) {
        layout = coll_layout_create(comm);
        PMPI_Comm_set_attr(comm, coll_key, layout);
    }
    return layout;
}

/* The kernel cannot read a GPU's own memory, whoever made the GPU. */
static bool coll_can_read(const void *buffer)
{
    return (buffer == MPI_IN_PLACE) ||
           (process_vm_readv(getpid(), &(struct iovec){&(char){0}, 1}, 1,
                             &(struct iovec){(void *)buffer, 1}, 1, 0) == 1);
}

bool coll_is_host_memory(const coll_layout_t *layout, const void *in, const void *out)
{
    return !layout->has_gpus ||
           coll_on_all_ranks(layout->comm, coll_can_read(in) && coll_can_read(out));
}
