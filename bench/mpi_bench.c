/*
 * Times MPI, on the requests that measure.h describes. The first half of the ranks is
 * paired with the second half.
 */

#include "measure.h"

#include <mpi.h>
#include <unistd.h>

#define BURST      64
#define SWEEP_STEP 20e-6
#define HALO_FACES 4
#define HALO_STEP  200e-6

static int rank, ranks, peer, leads;

static void send_to_peer(int size)
{
    MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

static void receive_from_peer(int size)
{
    MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int latency(int size)
{
    for (int turn = 0; turn < 2 * round_trips(size); ++turn) {
        ((leads != turn % 2) ? send_to_peer : receive_from_peer)(size);
    }
    return 2 * round_trips(size);
}

/* A window of messages on one buffer, then a reply. */
static int windowed(int size, int length, int both_ways, int blocking)
{
    static MPI_Request requests[2 * 65];
    static MPI_Status statuses[2 * 65];
    int count = 0;

    for (int i = 0; (i < length) && (both_ways || !leads); ++i) {
        MPI_Irecv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    }

    for (int i = 0; (i < length) && (both_ways || leads); ++i) {
        if (blocking) {
            send_to_peer(size);
        } else {
            MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
        }
    }

    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it ignores the count */
    MPI_Waitall(count, requests, statuses);
    (leads ? receive_from_peer : send_to_peer)(0);
    return length * (both_ways ? 2 : 1);
}

static int stream(int size)
{
    return windowed(size, window(size), 0, 0);
}

static int blocking(int size)
{
    return windowed(size, window(size), 0, 1);
}

static int both_ways(int size)
{
    return windowed(size, window(size), 1, 0);
}

static void compute(double seconds)
{
    for (double end = now() + seconds; now() < end;) {
    }
}

/* How long a burst takes to arrive from a rank that then leaves MPI alone. */
static int burst_then_compute(int size, int blocking)
{
    MPI_Request requests[BURST];
    MPI_Status statuses[BURST];

    (leads ? send_to_peer : receive_from_peer)(0);
    for (int i = 0; i < BURST; ++i) {
        requests[i] = MPI_REQUEST_NULL;
        if (leads) {
            receive_from_peer(size);
        } else if (blocking) {
            send_to_peer(size);
        } else {
            MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }

    compute(leads ? 0 : 1);
    MPI_Waitall(BURST, requests, statuses);
    return 1;
}

static int isend_burst(int size)
{
    return burst_then_compute(size, 0);
}

static int send_burst(int size)
{
    return burst_then_compute(size, 1);
}

/* A sweep each way, as in NAS LU. The steps are short enough to look like a burst. */
static int wavefront(int size)
{
    for (int step = 0; step < 2 * BURST; ++step) {
        int is_upstream = (leads == (step < BURST));

        if (!is_upstream) {
            receive_from_peer(size);
        }
        compute(SWEEP_STEP);
        if (is_upstream) {
            send_to_peer(size);
        }
    }
    return 2 * BURST;
}

/* A few messages each way, then some computing, as in a stencil code. */
static int halo(int size)
{
    windowed(size, HALO_FACES, 1, 0);
    compute(HALO_STEP);
    return 1;
}

static int to_self(int size)
{
    MPI_Sendrecv(out, size, MPI_BYTE, rank, 0, in, size, MPI_BYTE, rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return 1;
}

/* A window of puts or gets between two fences. */
static int one_sided(int size, int is_put)
{
    static MPI_Win exposed  = MPI_WIN_NULL;
    static int exposed_size = -1;
    char *memory;

    if (exposed_size != size) {
        if (exposed != MPI_WIN_NULL) {
            MPI_Win_free(&exposed);
        }
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&memory,
                         &exposed);
        MPI_Win_fence(0, exposed);
        exposed_size = size;
    }

    for (int i = 0; leads && (i < window(size)); ++i) {
        if (is_put) {
            MPI_Put(out, size, MPI_BYTE, peer, 0, size, MPI_BYTE, exposed);
        } else {
            MPI_Get(in, size, MPI_BYTE, peer, 0, size, MPI_BYTE, exposed);
        }
    }
    MPI_Win_fence(0, exposed);
    return window(size);
}

static int put(int size)
{
    return one_sided(size, 1);
}

static int get(int size)
{
    return one_sided(size, 0);
}

/* There and back, since the root of one alone may be done before it arrives. */
static int broadcast(int size)
{
    MPI_Bcast(out, size, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Bcast(out, size, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
    return 2;
}

static int all_to_all(int size)
{
    MPI_Alltoall(out, size / ranks, MPI_BYTE, in, size / ranks, MPI_BYTE,
                 MPI_COMM_WORLD);
    return 1;
}

static int all_reduce(int size)
{
    MPI_Allreduce(out, in, (size + 3) / 4, MPI_INT, MPI_BOR, MPI_COMM_WORLD);
    return 1;
}

static int all_gather(int size)
{
    MPI_Allgather(out, size / ranks, MPI_BYTE, in, size / ranks, MPI_BYTE,
                  MPI_COMM_WORLD);
    return 1;
}

static const pattern_t patterns[] = {{"latency", latency},
                                     {"stream", stream},
                                     {"blocking", blocking},
                                     {"bothways", both_ways},
                                     {"isendburst", isend_burst},
                                     {"sendburst", send_burst},
                                     {"wavefront", wavefront},
                                     {"halo", halo},
                                     {"self", to_self},
                                     {"put", put},
                                     {"get", get},
                                     {"bcast", broadcast},
                                     {"alltoall", all_to_all},
                                     {"allreduce", all_reduce},
                                     {"allgather", all_gather},
                                     {NULL}};

/* A reduction, so that the next sample starts at the same time everywhere. No contender
 * replaces the non-blocking one. */
static int agree(int more)
{
    MPI_Request pending;

    more = more || (rank != 0);
    MPI_Iallreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &pending);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    return more;
}

static void share(char *request)
{
    MPI_Request pending;
    int done = 0;

    MPI_Ibcast(request, MAX_REQUEST, MPI_CHAR, 0, MPI_COMM_WORLD, &pending);
    while (!done) {
        /* One call may not poll every socket. */
        for (int i = 0; (i < 8) && !done; ++i) {
            MPI_Test(&pending, &done, MPI_STATUS_IGNORE);
        }
        usleep(done ? 0 : 10000);
    }
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    agree(1);
}

int main(int argc, char **argv)
{
    const char *start = getenv("BENCH_START");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    leads = rank < ranks / 2;
    peer  = (rank + (ranks / 2)) % ranks;

    /* BENCH_START is the time, in seconds since 1970, before any wrapper ran. */
    if (start != NULL) {
        struct timespec time;
        double init_seconds;

        agree(1);
        clock_gettime(CLOCK_REALTIME, &time);
        init_seconds = (double)time.tv_sec + ((double)time.tv_nsec * 1e-9) -
                       strtod(start, NULL);
        if (rank == 0) {
            printf("startup 0 %.1f\n", init_seconds * 1e6);
            fflush(stdout);
        }
    }

    serve(patterns, rank == 0);
    MPI_Finalize();
    return 0;
}
