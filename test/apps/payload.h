/*
 * What the MPI test programs share: a payload full of the marker, and their main().
 *
 *   usage: PROGRAM SCENARIO [MAX_BYTES]
 *
 * Rank 0 ends with "ok payload=N": N bytes, at least, went between ranks 0 and 1.
 */

#ifndef TEST_PAYLOAD_H_
#define TEST_PAYLOAD_H_

#include "faults.h"

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The payload is cells of the marker and a number that shows misplaced data. */
#define CELL 32

static int rank, ranks, peer;
static size_t max_size = 1 << 20;
static _Atomic size_t payload;
static char *program;

static inline void require(int ok, const char *what, size_t size)
{
    if (!ok) {
        fprintf(stderr, "rank %d: %s of %zu bytes is wrong\n", rank, what, size);
        MPI_Abort(MPI_COMM_WORLD, 3);
        abort();
    }
}

static inline void make_cell(char *cell, size_t offset, int from)
{
    uint64_t number = (offset * 1000) + from;

    memcpy(cell, MARKER, CELL - sizeof(number));
    memcpy(cell + CELL - sizeof(number), &number, sizeof(number));
}

static inline char *zeros(size_t size)
{
    char *buffer = calloc(size + CELL, 1);

    require(buffer != NULL, "allocation", size);
    return buffer;
}

static inline void fill(char *buffer, size_t size, int from)
{
    char cell[CELL];

    for (size_t i = 0; i < size; i += CELL) {
        make_cell(cell, i, from);
        memcpy(buffer + i, cell, (size - i < CELL) ? (size - i) : CELL);
    }
}

static inline char *marked(size_t size, int from)
{
    char *buffer = zeros(size);

    fill(buffer, size, from);
    return buffer;
}

/* Checks the buffer, and clears it for the next use. */
static inline void expect(char *buffer, size_t size, int from, const char *what)
{
    char cell[CELL];

    for (size_t i = 0; i < size; i += CELL) {
        make_cell(cell, i, from);
        require(memcmp(buffer + i, cell, (size - i < CELL) ? (size - i) : CELL) == 0,
                what, size);
    }
    memset(buffer, 0, size);
    payload += (rank == 0) && (from == 1) ? size : 0;
}

/* Both ways at once. */
static inline void swap(MPI_Comm comm, int tag, size_t size)
{
    char *out = marked(size, rank), *in = zeros(size);

    MPI_Sendrecv(out, (int)size, MPI_BYTE, peer, tag, in, (int)size, MPI_BYTE, peer,
                 tag, comm, MPI_STATUS_IGNORE);
    expect(in, size, peer, "an exchange");
    free(out);
    free(in);
}

static inline void each_size(void (*scenario)(size_t))
{
    static const size_t sizes[] = {0,     1,      31,     1000,    8192,   16385,
                                   65536, 100003, 262144, 1048577, 4194304};

    for (size_t i = 0; (i < sizeof(sizes) / sizeof(*sizes)) && (sizes[i] < max_size);
         ++i) {
        scenario(sizes[i]);
    }
    scenario(max_size);
}

typedef struct {
    const char *name;
    void (*run)(size_t size);
    int all_sizes;
    int threads; /* needs MPI_THREAD_MULTIPLE */
} scenario_t;

static inline int run_scenario(const scenario_t *scenario, int argc, char **argv)
{
    int provided;

    while ((argc > 1) && (scenario->name != NULL) &&
           (strcmp(scenario->name, argv[1]) != 0)) {
        ++scenario;
    }

    if (scenario->threads) {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
        require(provided == MPI_THREAD_MULTIPLE, "the thread level", 0);
    } else {
        MPI_Init(&argc, &argv);
    }

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    program  = argv[0];
    peer     = rank ^ 1;
    max_size = (argc > 2) ? strtoull(argv[2], NULL, 10) : max_size;
    require((argc > 1) && (scenario->name != NULL) && (ranks % 2 == 0), "usage", 0);

    if (scenario->all_sizes) {
        each_size(scenario->run);
    } else {
        scenario->run(max_size);
    }

    MPI_Finalize();
    if (rank == 0) {
        printf("ok payload=%zu\n", payload);
    }
    return 0;
}

#endif
