/* Sends the marker through OpenSHMEM's put and get, and counts with an atomic. */

#include "faults.h"

#include <shmem.h>
#include <stdio.h>

#define SIZE (1 << 20)

int main(void)
{
    static char sent[SIZE], fetched[SIZE];
    static long counter;
    char *exposed;
    int peer, ok;

    for (size_t i = 0; i < SIZE; ++i) {
        sent[i] = MARKER[i % strlen(MARKER)];
    }

    shmem_init();
    peer    = 1 - shmem_my_pe();
    exposed = shmem_malloc(SIZE);
    shmem_putmem(exposed, sent, SIZE, peer);
    shmem_barrier_all();
    shmem_getmem(fetched, exposed, SIZE, peer);
    ok = (memcmp(exposed, sent, SIZE) == 0) && (memcmp(fetched, sent, SIZE) == 0);
    shmem_long_atomic_add(&counter, ok, 0);
    shmem_barrier_all();

    /* Before the end, at which Debian's crashes even in plaintext. */
    if (counter == 2) {
        printf("ok payload=%d\n", 2 * SIZE);
        fflush(stdout);
    }
    shmem_barrier_all();
    shmem_finalize();
    return 0;
}
