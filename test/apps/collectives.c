/*
 * Checks MPI_Allreduce and MPI_Allgather against the library's non-blocking ones, which
 * nothing replaces.
 *
 *   usage: collectives [SCENARIO NUMBER]
 */

#include "payload.h"

#include <math.h>
#include <stdbool.h>

#define COUNT(_array) (sizeof(_array) / sizeof(*(_array)))

/* All ranks draw from the first alike. */
static unsigned common_seed = 1, own_seed;

static size_t draw(unsigned *seed, size_t below)
{
    return (size_t)rand_r(seed) % below;
}

static int draw_count(size_t extent)
{
    static const size_t bytes[] = {1, 64, 600, 70000, 700000};

    return (int)draw(&common_seed,
                     2 + (bytes[draw(&common_seed, COUNT(bytes))] / extent));
}

typedef struct {
    double value;
    int index;
} pair_t;

typedef enum {
    BITS,
    TRUTH,
    FLOATS,
    DOUBLES,
    SIGNED_ZEROS,
    PAIRS
} kind_t;

static void invent(kind_t kind, void *data, size_t bytes)
{
    for (size_t i = 0; (kind <= TRUTH) && (i < bytes); ++i) {
        ((uint8_t *)data)[i] = draw(&own_seed, (kind == BITS) ? 256 : 2);
    }
    for (size_t i = 0; (kind == FLOATS) && (i < bytes / sizeof(float)); ++i) {
        ((float *)data)[i] = 1 + ((float)draw(&own_seed, 1000) / 7000);
    }
    for (size_t i = 0; (kind == DOUBLES) && (i < bytes / sizeof(double)); ++i) {
        ((double *)data)[i] = 1 + ((double)draw(&own_seed, 1000) / 7000);
    }
    for (size_t i = 0; (kind == SIGNED_ZEROS) && (i < bytes / sizeof(double)); ++i) {
        ((double *)data)[i] = draw(&own_seed, 2) ? 0.0 : -0.0;
    }
    for (size_t i = 0; (kind == PAIRS) && (i < bytes / sizeof(pair_t)); ++i) {
        ((pair_t *)data)[i].value = (double)draw(&own_seed, 5);
        ((pair_t *)data)[i].index = rank;
    }
}

static bool agrees(kind_t kind, const void *a, const void *b, size_t bytes)
{
    bool ok = (kind > TRUTH) || (memcmp(a, b, bytes) == 0);

    for (size_t i = 0; (kind == FLOATS) && (i < bytes / sizeof(float)); ++i) {
        ok &= fabsf(((const float *)a)[i] / ((const float *)b)[i] - 1) < 1e-5;
    }
    for (size_t i = 0;
         ((kind == DOUBLES) || (kind == SIGNED_ZEROS)) && (i < bytes / sizeof(double));
         ++i) {
        ok &= fabs(((const double *)a)[i] - ((const double *)b)[i]) < 1e-10;
    }
    for (size_t i = 0; (kind == PAIRS) && (i < bytes / sizeof(pair_t)); ++i) {
        const pair_t *x = (const pair_t *)a + i, *y = (const pair_t *)b + i;

        ok &= (x->value == y->value) && (x->index == y->index);
    }
    return ok;
}

/* The first and the last of every three integers. */
static void add_ends(void *in, void *out, int *count, MPI_Datatype *type)
{
    for (int i = 0; i < 3 * *count; ++i) {
        ((unsigned *)out)[i] += (i % 3 != 1) ? ((unsigned *)in)[i] : 0;
    }
}

static void keep_left(void *in, void *out, int *count, MPI_Datatype *type)
{
    memcpy(out, in, *count * sizeof(int));
}

static void add_triples(void *in, void *out, int *count, MPI_Datatype *type)
{
    for (int i = 0; i < 3 * *count; ++i) {
        ((unsigned *)out)[i] += ((unsigned *)in)[i];
    }
}

static MPI_Datatype triple, ends, backwards;
static MPI_Op sum_of_ends, sum_of_triples, leftmost;

/* MPI's own routines need not leave the same bits everywhere. */
static bool is_ours;

/* Whether the collectives' shared memory is mapped. */
static bool has_state(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    char line[512];

    while (fgets(line, sizeof(line), maps) != NULL) {
        found |= (strstr(line, "/dev/shm/ucx-crypto-coll") != NULL);
    }
    fclose(maps);
    return found;
}

static void check_allreduce(MPI_Comm comm)
{
    const struct {
        MPI_Datatype type;
        MPI_Op op;
        kind_t kind;
    } cases[] = {{MPI_UNSIGNED, MPI_SUM, BITS},
                 {MPI_UINT64_T, MPI_PROD, BITS},
                 {MPI_SHORT, MPI_MAX, BITS},
                 {MPI_SIGNED_CHAR, MPI_MIN, BITS},
                 {MPI_BYTE, MPI_BAND, BITS},
                 {MPI_LONG, MPI_BOR, BITS},
                 {MPI_INT, MPI_BXOR, BITS},
                 {MPI_C_BOOL, MPI_LAND, TRUTH},
                 {MPI_C_BOOL, MPI_LOR, TRUTH},
                 {MPI_UNSIGNED_CHAR, MPI_LXOR, TRUTH},
                 {MPI_FLOAT, MPI_SUM, FLOATS},
                 {MPI_DOUBLE, MPI_PROD, DOUBLES},
                 {MPI_C_DOUBLE_COMPLEX, MPI_SUM, DOUBLES},
                 {MPI_DOUBLE, MPI_MAX, SIGNED_ZEROS},
                 {MPI_DOUBLE_INT, MPI_MAXLOC, PAIRS},
                 {MPI_2INT, MPI_MINLOC, BITS},
                 {triple, sum_of_triples, BITS},
                 {ends, sum_of_ends, BITS},
                 {MPI_INT, leftmost, BITS}};

    for (size_t i = 0; i < COUNT(cases); ++i) {
        bool in_place = draw(&common_seed, 2);
        MPI_Aint lower, extent;
        MPI_Request request;

        MPI_Type_get_extent(cases[i].type, &lower, &extent);
        int count    = draw_count(extent);
        size_t bytes = count * extent;
        char *in = zeros(bytes), *out = zeros(bytes), *wanted = zeros(bytes);

        invent(cases[i].kind, in, bytes);
        if (in_place) {
            memcpy(out, in, bytes);
            memcpy(wanted, in, bytes);
        }
        MPI_Allreduce(in_place ? MPI_IN_PLACE : in, out, count, cases[i].type,
                      cases[i].op, comm);
        MPI_Iallreduce(in, wanted, count, cases[i].type, cases[i].op, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        require(agrees(cases[i].kind, out, wanted, bytes) && (out[bytes] == 0),
                "an all-reduce", bytes);

        memcpy(wanted, out, bytes);
        MPI_Bcast(wanted, count, cases[i].type, 0, comm);
        require(!is_ours || (memcmp(out, wanted, bytes) == 0), "a bit", bytes);
        free(in);
        free(out);
        free(wanted);
    }
}

/* Each rank has types of its own, for the same pairs of integers. But not in a call
 * that is left to MPI, because Open MPI 5.0 then gets it wrong. */
static void check_allgather(MPI_Comm comm, int size)
{
    const MPI_Datatype types[] = {MPI_INT, MPI_2INT, ends, backwards};
    bool in_place              = draw(&common_seed, 2);
    int pairs                  = draw_count(16);
    size_t kinds               = (is_ours && (pairs >= 1024)) ? 4 : 1;
    size_t from = draw(&own_seed, kinds), to = draw(&own_seed, kinds);
    size_t bytes = 3 * sizeof(int) * pairs * size;
    char *in = zeros(bytes), *out = zeros(bytes), *wanted = zeros(bytes);
    MPI_Request request;

    invent(BITS, in, bytes);
    invent(BITS, out, bytes);
    memcpy(wanted, out, bytes);
    MPI_Allgather(in_place ? MPI_IN_PLACE : in, pairs << (from == 0), types[from], out,
                  pairs << (to == 0), types[to], comm);
    MPI_Iallgather(in_place ? MPI_IN_PLACE : in, pairs << (from == 0), types[from],
                   wanted, pairs << (to == 0), types[to], comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(memcmp(out, wanted, bytes + 1) == 0, "an all-gather", bytes);
    free(in);
    free(out);
    free(wanted);
}

static void check_between_groups(void)
{
    MPI_Comm half, inter;
    int sum, one = 1;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !(rank % 2), 0, &inter);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, inter);
    require(sum == ranks / 2, "an all-reduce between groups", 0);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

static void make_types(void)
{
    MPI_Type_contiguous(3, MPI_UNSIGNED, &triple);
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &backwards);
    MPI_Type_commit(&triple);
    MPI_Type_commit(&ends);
    MPI_Type_commit(&backwards);
    MPI_Op_create(add_ends, 1, &sum_of_ends);
    MPI_Op_create(add_triples, 1, &sum_of_triples);
    MPI_Op_create(keep_left, 0, &leftmost);
}

/* Any subset of the ranks, in any order, with a wildcard receive posted throughout. The
 * payload counts the shapes that were not left to MPI. */
static void random_shapes(size_t shapes)
{
    own_seed = rank + 2;
    make_types();
    for (size_t shape = 0; shape < shapes; ++shape) {
        int size, matched, groups = 1 + (int)(shape % 3);
        MPI_Request wildcard;
        MPI_Comm comm;

        MPI_Comm_split(MPI_COMM_WORLD, (int)draw(&own_seed, groups),
                       (int)draw(&own_seed, 100), &comm);
        MPI_Comm_size(comm, &size);
        MPI_Irecv(&matched, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &wildcard);
        MPI_Allreduce(MPI_IN_PLACE, &size, 1, MPI_INT, MPI_MAX, comm);
        is_ours = has_state();
        payload += is_ours;

        check_allreduce(comm);
        for (int i = 0; i < 8; ++i) {
            check_allgather(comm, size);
        }

        MPI_Test(&wildcard, &matched, MPI_STATUS_IGNORE);
        require(!matched, "the wildcard receive", 0);
        MPI_Cancel(&wildcard);
        MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
        require(!has_state(), "the state of a freed communicator", 0);
    }
    check_between_groups();
}

static void one_allreduce(size_t size)
{
    char *out = (rank == 1) ? marked(size, 1) : zeros(size), *in = zeros(size);

    MPI_Allreduce(out, in, (int)size, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    expect(in, size, 1, "an all-reduce");
    free(out);
    free(in);
}

static void one_allgather(size_t size)
{
    size_t block = size / ranks;
    char *out = marked(block, rank), *in = zeros(size);

    MPI_Allgather(out, (int)block, MPI_BYTE, in, (int)block, MPI_BYTE, MPI_COMM_WORLD);
    for (int i = 0; i < ranks; ++i) {
        expect(in + (i * block), block, i, "an all-gather");
    }
    free(out);
    free(in);
}

static void at_absolute_addresses(size_t size)
{
    char *out = marked(size, rank), *in = zeros(size * ranks);
    MPI_Datatype types[2];
    MPI_Aint address;

    for (int i = 0; i < 2; ++i) {
        MPI_Get_address(i ? in : out, &address);
        MPI_Type_create_hindexed_block(1, (int)size, &address, MPI_BYTE, &types[i]);
        MPI_Type_commit(&types[i]);
    }
    MPI_Allgather(MPI_BOTTOM, 1, types[0], MPI_BOTTOM, 1, types[1], MPI_COMM_WORLD);
    for (int i = 0; i < ranks; ++i) {
        expect(in + (i * size), size, i, "an all-gather");
    }
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
    free(out);
    free(in);
}

static void check_count(MPI_Comm comm)
{
    int count = 1, size;

    MPI_Comm_size(comm, &size);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, comm);
    require(count == size, "an all-reduce", sizeof(count));
}

static void many_communicators(size_t count)
{
    for (payload = 0; payload < count; ++payload) {
        MPI_Comm comm;

        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        check_count(comm);
    }
}

/* With no MPI_Init. */
static int in_a_session(void)
{
#if MPI_VERSION >= 4
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                               &comm);
    check_count(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
#else
    return EXIT_FAILURE;
#endif
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        return in_a_session();
    }
    return run_scenario((const scenario_t[]){{"random", random_shapes},
                                             {"allreduce", one_allreduce},
                                             {"allgather", one_allgather},
                                             {"bottom", at_absolute_addresses},
                                             {"many", many_communicators},
                                             {NULL}},
                        argc, argv);
}
