/* How many CPUs this process may use without taking them from another rank. */

#include "pool.h"

#include <uct/crypto/compat.h>

#include <sched.h>

#define UCT_CRYPTO_CGROUP_ROOT "/sys/fs/cgroup"

/* More than any one link can use. */
#define UCT_CRYPTO_MAX_AUTO_THREADS 8

/* The largest count in a value such as "4", "8,2" or Slurm's "2(x3),1". */
static long uct_crypto_env_count(const char *name)
{
    const char *item = getenv(name);
    long count       = 1;

    for (; item != NULL; item = strchr(item, ',')) {
        item += (*item == ',');
        count = ucs_max(count, strtol(item, NULL, 10));
    }
    return count;
}

static long uct_crypto_ranks_on_host(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "PMI_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE",
                                        "LOCAL_WORLD_SIZE"};
    long ranks                       = 1;

    for (size_t i = 0; i < ucs_static_array_size(names); ++i) {
        ranks = ucs_max(ranks, uct_crypto_env_count(names[i]));
    }
    return ranks;
}

/* The kernel cuts a request for every CPU down to the cgroup's cpuset. */
static long uct_crypto_cpuset_size(const cpu_set_t *own)
{
    cpu_set_t all;

    memset(&all, 0xff, sizeof(all));
    if ((sched_setaffinity(0, sizeof(all), &all) != 0) ||
        (sched_getaffinity(0, sizeof(all), &all) != 0)) {
        all = *own;
    }
    sched_setaffinity(0, sizeof(*own), own);
    return CPU_COUNT(&all);
}

/* Whole CPUs that one cgroup's own quota allows, in version 2 or 1. */
static long uct_crypto_cgroup_quota(const char *group)
{
    long quota = 0, period = 0;
    char text[64], *rest;

    if (ucs_read_file_str(text, sizeof(text), 1, UCT_CRYPTO_CGROUP_ROOT "%s/cpu.max",
                          group) > 0) {
        quota  = strtol(text, &rest, 10); /* "max" gives 0 */
        period = strtol(rest, NULL, 10);
    } else {
        ucs_read_file_number(&quota, 1,
                             UCT_CRYPTO_CGROUP_ROOT "/cpu%s/cpu.cfs_quota_us", group);
        ucs_read_file_number(&period, 1,
                             UCT_CRYPTO_CGROUP_ROOT "/cpu%s/cpu.cfs_period_us", group);
    }
    return ((quota > 0) && (period > 0)) ? (quota / period) : LONG_MAX;
}

/* The tightest quota on the way from each of our cgroups to the root. */
static long uct_crypto_quota(void)
{
    char text[PATH_MAX], *line, *rest, *group, *slash;
    long quota = LONG_MAX;

    if (ucs_read_file_str(text, sizeof(text), 1, "/proc/self/cgroup") <= 0) {
        return quota;
    }

    for (line = strtok_r(text, "\n", &rest); line != NULL;
         line = strtok_r(NULL, "\n", &rest)) {
        group = strchr(line, '/');
        while (group != NULL) {
            quota = ucs_min(quota, uct_crypto_cgroup_quota(group));
            slash = strrchr(group, '/');
            if (slash == NULL) {
                break;
            }
            *slash = '\0';
        }
    }
    return quota;
}

unsigned uct_crypto_spare_cpus(void)
{
    long busy = uct_crypto_env_count("OMP_NUM_THREADS");
    cpu_set_t own;
    long share;

    if ((sched_getaffinity(0, sizeof(own), &own) != 0) || (CPU_COUNT(&own) <= busy)) {
        return 0;
    }

    share = ucs_min(uct_crypto_cpuset_size(&own), uct_crypto_quota()) /
            uct_crypto_ranks_on_host();
    share = ucs_min(share, CPU_COUNT(&own));
    return ucs_min(ucs_max(share - busy, 0), UCT_CRYPTO_MAX_AUTO_THREADS);
}
