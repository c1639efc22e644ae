/* An MPI program that sends a marker in every way and checks what arrives. */

#include "payload.h"

#include <sys/resource.h>
#include <sys/wait.h>

/* Every second cell, on both sides. */
static void strided(size_t size)
{
    size_t cells = size / CELL;
    char *packed = marked(size, rank), *out = zeros(2 * size), *in = zeros(2 * size);
    MPI_Datatype type;

    for (size_t i = 0; i < cells; ++i) {
        memcpy(out + (2 * i * CELL), packed + (i * CELL), CELL);
    }

    MPI_Type_vector((int)cells, CELL, 2 * CELL, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, 1, type, peer, 0, in, 1, type, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Type_free(&type);

    for (size_t i = 0; i < cells; ++i) {
        memcpy(packed + (i * CELL), in + (2 * i * CELL), CELL);
    }
    expect(packed, cells * CELL, peer, "a derived type");
    free(packed);
    free(out);
    free(in);
}

static void point_to_point(size_t size)
{
    int (*const sends[])(const void *, int, MPI_Datatype, int, int,
                         MPI_Comm) = {MPI_Send, MPI_Ssend};
    char *out = marked(size, rank), *in = zeros(size);
    MPI_Request requests[2];

    for (int turn = 0; turn < 4; ++turn) {
        if ((rank % 2) == (turn % 2)) {
            sends[turn / 2](out, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            expect(in, size, peer, "a blocking send");
        }
    }

    /* Both ways at once, and unexpected. */
    MPI_Isend(out, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Probe(peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, (int)size, MPI_BYTE, peer, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    expect(in, size, peer, "a non-blocking send");

    free(out);
    free(in);
    strided(size);
}

static void all_to_all(size_t size)
{
    char *out = zeros(size * ranks), *in = zeros(size * ranks);
    MPI_Request request;

    for (int i = 0; i < ranks; ++i) {
        fill(out + (i * size), size, rank);
    }

    for (int blocking = 0; blocking < 2; ++blocking) {
        if (blocking) {
            MPI_Alltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE,
                         MPI_COMM_WORLD);
        } else {
            MPI_Ialltoall(out, (int)size, MPI_BYTE, in, (int)size, MPI_BYTE,
                          MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        for (int i = 0; i < ranks; ++i) {
            expect(in + (i * size), size, i, "an all-to-all");
        }
    }
    free(out);
    free(in);
}

/* Only rank 1 adds anything to the reduction, so the marker survives it. */
static void collectives(size_t size)
{
    char *out = (rank == 1) ? marked(size, 1) : zeros(size), *in = zeros(size);
    char *shared = (rank == 1) ? out : in;
    MPI_Request request;

    MPI_Allreduce(out, in, (int)size, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    expect(in, size, 1, "an all-reduce");

    MPI_Iallreduce(out, in, (int)size, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(in, size, 1, "a non-blocking all-reduce");

    MPI_Bcast(shared, (int)size, MPI_BYTE, 1, MPI_COMM_WORLD);
    expect(shared, size, 1, "a broadcast");

    free(out);
    free(in);
    all_to_all(size);
}

static void one_sided(size_t size)
{
    char *out = marked(size, rank), *in = zeros(size), *exposed = zeros(size);
    MPI_Win window;

    MPI_Win_create(exposed, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    expect(exposed, size, peer, "a put");

    MPI_Win_fence(0, window);
    MPI_Accumulate(out, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, MPI_BOR,
                   window);
    MPI_Win_fence(0, window);
    expect(exposed, size, peer, "an accumulate");

    fill(exposed, size, rank);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
    MPI_Get(in, (int)size, MPI_BYTE, peer, 0, (int)size, MPI_BYTE, window);
    MPI_Win_unlock(peer, window);
    expect(in, size, peer, "a get");

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_free(&window);
    free(out);
    free(in);
    free(exposed);
}

/* One message, from rank 1 to rank 0, which therefore never dials. */
static void one_way(size_t size)
{
    char *buffer = (rank == 1) ? marked(size, 1) : zeros(size);
    struct rusage usage;
    MPI_Datatype cell;

    MPI_Type_contiguous(CELL, MPI_BYTE, &cell);
    MPI_Type_commit(&cell);
    if (rank == 1) {
        MPI_Ssend(buffer, (int)(size / CELL), cell, 0, 0, MPI_COMM_WORLD);
    } else if (rank == 0) {
        MPI_Recv(buffer, (int)(size / CELL), cell, 1, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        expect(buffer, size / CELL * CELL, 1, "a send");
    }
    MPI_Type_free(&cell);
    getrusage(RUSAGE_SELF, &usage);
    printf("peak=%ld KiB\n", usage.ru_maxrss);
    free(buffer);
}

static void say_connected(size_t size)
{
    point_to_point(size);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("connected %d\n", getpid());
    fflush(stdout);
}

/* Both ranks wait for a message that never comes. */
static void wait_for_ever(size_t size)
{
    say_connected(size);
    MPI_Recv(NULL, 0, MPI_BYTE, peer, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Keeps up traffic until the file "stop" appears. */
static void until_stopped(size_t size)
{
    int stop = 0;

    say_connected(size);
    while (!stop) {
        point_to_point(size);
        stop = (access("stop", F_OK) == 0);
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

/* Connects only when the file "go" appears. */
static void late(size_t size)
{
    int flag;

    printf("started\n");
    fflush(stdout);
    while (access("go", F_OK) != 0) {
        MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    until_stopped(size);
}

/* Until "stop" too, with collectives and ever other sizes. */
static void mixed(size_t size)
{
    int stop = 0;

    say_connected(size);
    for (size_t round = 0; !stop; ++round) {
        size_t next = ((round * 2654435761U) % size) >> (round % 16);

        point_to_point(next);
        collectives(next);
        stop = (access("stop", F_OK) == 0);
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

/* Rank 0 sends for ever, and waits for nothing. */
static void flood(size_t size)
{
    char *buffer = marked(size, 0);

    for (say_connected(size); rank == 0;) {
        MPI_Send(buffer, (int)size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        usleep(1);
    }
    for (;;) {
        MPI_Recv(buffer, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 1 sends a burst, then makes no MPI call until rank 0 has all of it. */
static void burst(size_t size)
{
    char *buffer = marked(size, 1);

    point_to_point(size);
    for (int i = 0; i < 64; ++i) {
        if (rank == 1) {
            MPI_Send(buffer, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, (int)size, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            expect(buffer, size, 1, "a burst");
        }
    }

    if (rank == 0) {
        fclose(fopen("received", "w"));
    }
    while (access("received", F_OK) != 0) {
        usleep(1000);
    }
    free(buffer);
}

static void with_children(size_t size)
{
    for (int i = 0; i < 3; ++i) {
        int status = -1;
        pid_t child;

        point_to_point(size);
        child = fork();
        if (child == 0) {
            exit(0);
        }
        require((waitpid(child, &status, 0) == child) && (status == 0), "fork", 0);
        require(system("true") == 0, "system", 0); /* NOLINT(cert-env33-c) */
    }
    point_to_point(size);
}

static void spawn(size_t size)
{
    MPI_Comm children;

    MPI_Comm_spawn(program, (char *[]){"p2p", NULL}, 2, MPI_INFO_NULL, 0,
                   MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
}

static const scenario_t scenarios[] = {
        {"p2p", point_to_point, 1}, {"coll", collectives, 1},
        {"rma", one_sided, 1},      {"alltoall", all_to_all},
        {"one-way", one_way},       {"wait", wait_for_ever},
        {"loop", until_stopped},    {"mixed", mixed},
        {"flood", flood},           {"late", late},
        {"burst", burst},           {"fork", with_children},
        {"spawn", spawn},           {NULL},
};

int main(int argc, char **argv)
{
    const char *tls = getenv("MARKER_SETS_TLS");

    if (tls != NULL) {
        setenv("UCX_TLS", tls, 1);
    }
    return run_scenario(scenarios, argc, argv);
}
