/* The command line, the timing and the output that the benchmark programs share. */

#ifndef BENCH_MEASURE_H_
#define BENCH_MEASURE_H_

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_SAMPLES 100000

/* A pattern returns how many messages it timed. */
typedef struct {
    const char *name;
    int (*run)(int size);
} pattern_t;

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

/* The median time per message. `agree` gives every process the first one's answer. */
static inline double measure(int (*run)(int), int size, double seconds,
                             int (*agree)(int))
{
    static double samples[MAX_SAMPLES];
    int count = 0, more = 1;
    double end;

    run(size); /* connects, and touches the memory */
    end = now() + seconds;
    while (more) {
        double start = now();
        int messages = run(size);

        samples[count++] = (now() - start) / messages;
        more = agree((count < MAX_SAMPLES) && ((count < 3) || (now() < end)));
    }

    qsort(samples, count, sizeof(*samples), compare);
    return samples[count / 2];
}

/* Takes SECONDS PATTERN:BYTES..., and prints "PATTERN BYTES MICROSECONDS" for each. */
static inline void measure_all(char **argv, const pattern_t *patterns,
                               int (*agree)(int), int prints)
{
    for (char **spec = argv + 1; (*argv != NULL) && (*spec != NULL); ++spec) {
        const char *name = strtok(*spec, ":"), *bytes = strtok(NULL, "");
        int size                 = (bytes == NULL) ? -1 : (int)strtol(bytes, NULL, 10);
        const pattern_t *pattern = patterns;
        double time;

        while ((pattern->name != NULL) && (size >= 0) &&
               (strcmp(pattern->name, name) != 0)) {
            ++pattern;
        }

        out = malloc(size + 4L);
        in  = malloc(size + 4L);
        if ((pattern->name == NULL) || (size < 0) || (out == NULL) || (in == NULL)) {
            fprintf(stderr, "cannot run '%s'; expected SECONDS PATTERN:BYTES...\n",
                    *spec);
            exit(2);
        }

        memset(out, 'x', size + 4L);
        time = measure(pattern->run, size, strtod(*argv, NULL), agree);
        if (prints) {
            printf("%s %d %.4f\n", name, size, time * 1e6);
        }
        free(out);
        free(in);
    }
}

#endif
