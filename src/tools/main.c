#include "tool.h"

#include <limits.h>
#include <string.h>
#include <uct/crypto/crypto_log.h>

/* Stands in for the call by which libucs has libucm patch mmap() and its kin. This
 * program needs no such hooks, and UCX 1.22 takes 0.4 seconds over them. */
__attribute__((visibility("default"))) void ucm_set_global_opts(const void *options)
{
}

int ucx_crypto_usage(FILE *stream)
{
    fputs("Encrypts the traffic between the hosts of an MPI or UCX job.\n"
          "\n"
          "usage: ucx-crypto keygen [--force] [--hosts HOST,...] [PATH]\n"
          "       ucx-crypto run [--coll] [--] PROGRAM [ARGUMENT...]\n"
          "       ucx-crypto doctor [--json]\n"
          "       ucx-crypto speed\n"
          "       ucx-crypto --help | --version\n"
          "\n"
          "keygen writes a new key to PATH, or else to UCX_CRYPTO_KEY_FILE or\n"
          "~/.config/ucx-crypto/key.\n"
          "  --force          replace an existing key\n"
          "  --hosts HOST,... write it on these hosts, over ssh, instead of here\n"
          "  --stdin          take the key from standard input\n"
          "  --derive TEXT    make the key for TEXT from the one on standard input\n"
          "  --check          only check that the key could be written\n"
          "\n"
          "run starts PROGRAM with encryption on. Put it in front of each rank:\n"
          "  mpirun -H a,b ucx-crypto run ./app\n"
          "  --coll           use node-aware MPI_Allreduce and MPI_Allgather\n"
          "\n"
          "doctor checks this host or, under mpirun or srun, each host.\n"
          "  --json           print one JSON object per host\n"
          "\n"
          "speed times the cipher libraries on this host.\n",
          stream);
    return (stream == stdout) ? EXIT_SUCCESS : UCX_CRYPTO_EXIT_USAGE;
}

int ucx_crypto_common_option(int option)
{
    if (option != 'V') {
        return ucx_crypto_usage((option == 'h') ? stdout : stderr);
    }

    puts("ucx-crypto " UCT_CRYPTO_VERSION ", for UCX " UCT_CRYPTO_UCX_VERSION);
    return EXIT_SUCCESS;
}

int ucx_crypto_no_options(int argc, char **argv)
{
    static const struct option options[] = {UCX_CRYPTO_COMMON_OPTIONS};

    return ucx_crypto_common_option(getopt_long(argc, argv, "+h", options, NULL));
}

const char *ucx_crypto_self(void)
{
    static char path[PATH_MAX];

    if (realpath("/proc/self/exe", path) == NULL) {
        uct_crypto_stop("cannot find this program's own path: %m");
    }
    return path;
}

const char *ucx_crypto_plugin_folder(void)
{
    static char folder[2 * PATH_MAX];
    const char *self = ucx_crypto_self();

    snprintf(folder, sizeof(folder), "%.*s/" UCT_CRYPTO_PLUGIN_FROM_BINDIR,
             (int)(strrchr(self, '/') - self), self);
    return folder;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*run)(int argc, char **argv);
    } commands[] = {{"doctor", ucx_crypto_doctor},
                    {"keygen", ucx_crypto_keygen},
                    {"run", ucx_crypto_run},
                    {"speed", ucx_crypto_speed}};

    for (size_t i = 0; (argc > 1) && (i < sizeof(commands) / sizeof(*commands)); ++i) {
        if (strcmp(argv[1], commands[i].name) == 0) {
            return commands[i].run(argc - 1, argv + 1);
        }
    }
    return ucx_crypto_no_options(argc, argv);
}
