/*
 * Times MPI between ranks 0 and 1.
 *
 *   usage: mpi_bench SECONDS PATTERN:BYTES...
 *
 * Prints "PATTERN BYTES MICROSECONDS" for each: the median, over SECONDS, of the
 * time per message.
 */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW      64
#define MAX_SAMPLES 100000

static int rank, peer;
static char *out, *in;

/* Each pattern returns how many messages it timed. */
static int latency(int size)
{
    const int rounds = (size <= 65536) ? 16 : 1;

    for (int turn = 0; turn < 2 * rounds; ++turn) {
        if (rank == turn % 2) {
            MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    return 2 * rounds;
}

/* As in OSU's osu_bw: a window of messages on one buffer, then a reply. */
static int windowed(int size, int both_ways, int blocking)
{
    const int window = (size <= (1 << 20)) ? WINDOW : (1 + (WINDOW << 20) / size);
    static MPI_Request requests[2 * WINDOW];
    static MPI_Status statuses[2 * WINDOW];
    int count = 0;

    for (int i = 0; (i < window) && (both_ways || (rank == 1)); ++i) {
        MPI_Irecv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    }

    for (int i = 0; (i < window) && (both_ways || (rank == 0)); ++i) {
        if (blocking) {
            MPI_Send(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
        }
    }

    MPI_Waitall(count, requests, statuses);
    if (rank == 1) {
        MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return window * (both_ways ? 2 : 1);
}

static int stream(int size)
{
    return windowed(size, 0, 0);
}

static int blocking(int size)
{
    return windowed(size, 0, 1);
}

static int both_ways(int size)
{
    return windowed(size, 1, 0);
}

static int all_reduce(int size)
{
    MPI_Allreduce(out, in, (size + 3) / 4, MPI_INT, MPI_BOR, MPI_COMM_WORLD);
    return 1;
}

static const struct {
    const char *name;
    int (*run)(int size);
} patterns[] = {{"latency", latency},      {"stream", stream},
                {"blocking", blocking},    {"bothways", both_ways},
                {"allreduce", all_reduce}, {NULL}};

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double measure(int (*run)(int), int size, double seconds)
{
    static double samples[MAX_SAMPLES];
    int count = 0, more = 1;
    double end;

    run(size); /* connects, and touches the memory */
    end = MPI_Wtime() + seconds;
    while (more) {
        double start = MPI_Wtime();
        int messages = run(size);

        samples[count++] = (MPI_Wtime() - start) / messages;
        more             = (count < MAX_SAMPLES) && ((count < 3) || (start < end));
        MPI_Allreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }

    qsort(samples, count, sizeof(*samples), compare);
    return samples[count / 2];
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = rank ^ 1;

    for (int i = 2; i < argc; ++i) {
        const char *name = strtok(argv[i], ":"), *bytes = strtok(NULL, "");
        int size = (bytes == NULL) ? -1 : (int)strtol(bytes, NULL, 10), p = 0;
        double time;

        while ((patterns[p].name != NULL) && (strcmp(patterns[p].name, name) != 0)) {
            ++p;
        }

        out = malloc(size + 4L);
        in  = malloc(size + 4L);
        if ((patterns[p].name == NULL) || (size < 0) || (out == NULL) || (in == NULL)) {
            fprintf(stderr, "usage: mpi_bench SECONDS PATTERN:BYTES...\n");
            MPI_Abort(MPI_COMM_WORLD, 2);
            exit(2);
        }

        memset(out, 'x', size + 4L);
        time = measure(patterns[p].run, size, strtod(argv[1], NULL));
        if (rank == 0) {
            printf("%s %d %.4f\n", name, size, time * 1e6);
        }
        free(out);
        free(in);
    }

    MPI_Finalize();
    return 0;
}
