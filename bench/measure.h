/*
 * The timing that the benchmark programs share. A program stays up and takes requests,
 * so that the driver can alternate between contenders faster than the machine drifts.
 *
 *   standard input:   PATTERN BYTES SECONDS
 *   standard output:  PATTERN BYTES MICROSECONDS
 */

#ifndef BENCH_MEASURE_H_
#define BENCH_MEASURE_H_

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_SAMPLES 100000
#define MAX_REQUEST 64
#define PAGE        4096L

/* A pattern returns how many messages it timed. */
typedef struct {
    const char *name;
    int (*run)(int size);
} pattern_t;

/* Each program has these. They give every process the first one's value, and the
 * second keeps off the CPU while it waits. */
static int agree(int more);
static void share(char *request);

static char *out, *in;

static inline double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

static inline int round_trips(int size)
{
    return (size <= 65536) ? 16 : 1;
}

/* Messages in flight, as in OSU's osu_bw, but fewer once they are large. */
static inline int window(int size)
{
    return (size <= (1 << 20)) ? 64 : (1 + ((64 << 20) / size));
}

static inline int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* The median time per message, after a warm-up that connects, touches the memory and
 * opens TCP's window. */
static inline double measure(int (*run)(int), int size, double seconds)
{
    static double samples[MAX_SAMPLES];
    double end = now() + (seconds / 4);
    int count  = 0;

    do {
        run(size);
    } while (agree(now() < end));

    end = now() + seconds;
    do {
        double start = now();
        int messages = run(size);

        samples[count++] = (now() - start) / messages;
    } while (agree((count < MAX_SAMPLES) && (now() < end)));

    qsort(samples, count, sizeof(*samples), compare);
    return samples[count / 2];
}

static inline void answer(const pattern_t *pattern, char *request, int is_first)
{
    const char *name = strtok(request, " ");
    char *rest       = strtok(NULL, "");
    int size         = (rest == NULL) ? -1 : (int)strtol(rest, &rest, 10);
    size_t span      = ((size / PAGE) + 2) * PAGE;
    void *memory;
    double time;

    while ((size >= 0) && (pattern->name != NULL) &&
           (strcmp(pattern->name, name) != 0)) {
        ++pattern;
    }

    if ((size < 0) || (pattern->name == NULL) ||
        (posix_memalign(&memory, PAGE, 2 * span) != 0)) {
        fprintf(stderr, "cannot run '%s'; expected PATTERN BYTES SECONDS\n", request);
        exit(2);
    }

    /* Near the start of a page, AMD's CPUs would often copy at a fraction of their
     * speed for plaintext UCX, which would flatter encryption. */
    out = (char *)memory + (PAGE / 4);
    in  = out + span;
    memset(memory, 'x', 2 * span);
    time = measure(pattern->run, size, strtod(rest, NULL));
    if (is_first) {
        printf("%s %d %.4f\n", name, size, time * 1e6);
        fflush(stdout);
    }
    free(memory);
}

/* Until the end of the input. */
static inline void serve(const pattern_t *patterns, int is_first)
{
    for (;;) {
        char request[MAX_REQUEST] = "";

        if (is_first && (fgets(request, sizeof(request), stdin) == NULL)) {
            request[0] = '\0';
        }

        share(request);
        if (request[0] == '\0') {
            return;
        }
        answer(patterns, request, is_first);
    }
}

#endif
