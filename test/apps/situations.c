/* An MPI program that gets into the situations in which TCP under UCX is known to fail.
 */

#include "payload.h"

#include <pthread.h>

#define THREADS      8
#define LATE_SECONDS 120

static void *exchange_on_own_tag(void *arg)
{
    for (size_t size = 1; size <= max_size; size = (size * 3) + 1) {
        swap(MPI_COMM_WORLD, (int)(uintptr_t)arg, size);
    }
    return NULL;
}

static void with_threads(size_t size)
{
    pthread_t threads[THREADS];

    for (uintptr_t i = 0; i < THREADS; ++i) {
        require(pthread_create(&threads[i], NULL, exchange_on_own_tag, (void *)i) == 0,
                "a thread", 0);
    }
    for (int i = 0; i < THREADS; ++i) {
        pthread_join(threads[i], NULL);
    }
}

static void both_ways(size_t size)
{
    swap(MPI_COMM_WORLD, 0, size);
}

/* Every rank adds to a large array on every rank, under locks. Then each reads its
 * peer's. */
static void under_locks(size_t size)
{
    int count   = (int)(size / sizeof(int)), *exposed;
    int *values = (int *)marked(size, 1), *sums = (int *)zeros(size);
    MPI_Win window;

    MPI_Win_allocate((MPI_Aint)size, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                     (void *)&exposed, &window);
    memset(exposed, 0, size);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 2 * ranks; ++i) {
        int target = (rank + i) % ranks;

        MPI_Win_lock((i < ranks) ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0,
                     window);
        MPI_Accumulate(values, count, MPI_UNSIGNED, target, 0, count, MPI_UNSIGNED,
                       MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    MPI_Get_accumulate(NULL, 0, MPI_UNSIGNED, sums, count, MPI_UNSIGNED, peer, 0, count,
                       MPI_UNSIGNED, MPI_NO_OP, window);
    MPI_Win_unlock_all(window);
    for (int i = 0; i < count; ++i) {
        require((unsigned)sums[i] == 2U * ranks * values[i], "an accumulate", size);
    }

    payload += size;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_free(&window);
    free(values);
    free(sums);
}

/* Two children, one on each of the hosts c and d, started by the command in SPAWN_TOOL.
 */
static void parent(size_t size)
{
    char *commands[] = {getenv("SPAWN_TOOL"), getenv("SPAWN_TOOL")};
    char *words[] = {"run", program, "child", NULL}, **arguments[] = {words, words};
    char *in = zeros(size);
    MPI_Comm children;
    MPI_Info hosts[2];

    for (int i = 0; i < 2; ++i) {
        MPI_Info_create(&hosts[i]);
        MPI_Info_set(hosts[i], "host", (i == 0) ? "c" : "d");
    }

    MPI_Comm_spawn_multiple(2, commands, arguments, (int[]){1, 1}, hosts, 0,
                            MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Recv(in, (int)size, MPI_BYTE, peer, 0, children, MPI_STATUS_IGNORE);
    expect(in, size, peer, "a child's message");
    MPI_Comm_disconnect(&children);
    free(in);
}

static void child(size_t size)
{
    char *out = marked(size, rank), name[MPI_MAX_PROCESSOR_NAME];
    MPI_Comm parents;
    int length;

    swap(MPI_COMM_WORLD, 0, size);
    MPI_Get_processor_name(name, &length);
    printf("child on %s\n", name);
    MPI_Comm_get_parent(&parents);
    MPI_Send(out, (int)size, MPI_BYTE, peer, 0, parents);
    MPI_Comm_disconnect(&parents);
    free(out);
}

/* Rank 0 makes no MPI call for two minutes. All sleep, to leave the CPUs to other
 * tests. */
static void late(size_t size)
{
    char *buffer = marked(size, rank);
    MPI_Request request;

    if (rank == 0) {
        sleep(LATE_SECONDS);
        for (int from = 1; from < ranks; ++from) {
            MPI_Recv(buffer, (int)size, MPI_BYTE, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            expect(buffer, size, from, "a send to a late rank");
        }
    } else {
        MPI_Issend(buffer, (int)size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        for (int done = 0; !done; usleep(5000)) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    free(buffer);
}

/* Rank 1 goes on polling while rank 0 is in MPI_Finalize. */
static void polls_longer(size_t size)
{
    double end;
    int found;

    swap(MPI_COMM_WORLD, 0, size);
    for (end = MPI_Wtime() + 0.1; (rank == 1) && (MPI_Wtime() < end);) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found,
                   MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    static const scenario_t scenarios[] = {
            {"threads", with_threads, .threads = 1},
            {"both-ways", both_ways},
            {"locks", under_locks},
            {"parent", parent},
            {"child", child},
            {"late", late},
            {"polls-longer", polls_longer},
            {NULL},
    };

    return run_scenario(scenarios, argc, argv);
}
