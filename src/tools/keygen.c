/* ucx-crypto keygen: makes a key, and writes it here or on other hosts. */

#include "tool.h"

#include <fcntl.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <spawn.h>
#include <sys/wait.h>
#include <uct/crypto/channel/keyfile.h>
#include <uct/crypto/crypto_log.h>
#include <uct/crypto/crypto_settings.h>

#define UCX_CRYPTO_HOST_SEPARATORS ", \t\r\n"

typedef struct {
    int force;
    int from_stdin;
    int check;
    bool trust_fs;
    char *hosts;
    const char *purpose; /* of --derive */
    char *path;
    bool path_given; /* if not, each host uses its own default */
    uint8_t key[UCT_CRYPTO_PSK_LEN];
} ucx_crypto_keygen_t;

static bool ucx_crypto_write_key(int fd, const uint8_t *key)
{
    char text[(2 * UCT_CRYPTO_PSK_LEN) + 1];
    bool ok = OPENSSL_buf2hexstr_ex(text, sizeof(text), NULL, key, UCT_CRYPTO_PSK_LEN,
                                    '\0');

    uct_crypto_clean_word(text);
    text[sizeof(text) - 1] = '\n';
    ok                     = ok && (write(fd, text, sizeof(text)) == sizeof(text));
    OPENSSL_cleanse(text, sizeof(text));
    return ok;
}

/* Opens the folder that will hold the key. With `create` it makes what is missing,
 * and without, it opens the nearest folder that exists. */
static int ucx_crypto_open_folder(const char *path, bool create)
{
    char folder[PATH_MAX];
    const char *parent;
    int fd;

    ucs_strncpy_safe(folder, path, sizeof(folder));
    parent = dirname(folder);
    fd     = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if ((fd >= 0) || (errno != ENOENT) || (strcmp(parent, path) == 0)) {
        return fd;
    }

    fd = ucx_crypto_open_folder(parent, create);
    if ((fd < 0) || !create) {
        return fd;
    }

    close(fd);
    mkdir(parent, S_IRWXU);
    return open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* Hosts may share a trusted file system, so the key may be there already. */
static bool ucx_crypto_holds_key(const ucx_crypto_keygen_t *args)
{
    uint8_t key[UCT_CRYPTO_PSK_LEN];
    uct_crypto_key_error_t error;
    bool same = args->from_stdin &&
                uct_crypto_keyfile_load(args->path, args->trust_fs, key, &error) &&
                (CRYPTO_memcmp(key, args->key, sizeof(key)) == 0);

    OPENSSL_cleanse(key, sizeof(key));
    return same;
}

static bool ucx_crypto_check_path(const ucx_crypto_keygen_t *args)
{
    int fd = ucx_crypto_open_folder(args->path, false);
    uct_crypto_key_error_t error;
    struct stat st;
    bool exists = (lstat(args->path, &st) == 0), ok = false;

    if ((fd < 0) || (faccessat(fd, ".", W_OK, AT_EACCESS) != 0)) {
        uct_crypto_say("cannot write '%s': %m. Give another path", args->path);
    } else if (!args->trust_fs &&
               !uct_crypto_keyfile_check_fs(fd, args->path, &error)) {
        uct_crypto_say("%s", error.text);
    } else if (exists && !S_ISREG(st.st_mode) && !S_ISLNK(st.st_mode)) {
        uct_crypto_say("'%s' is not a regular file. Give the path of the key file",
                       args->path);
    } else if (exists && !args->force) {
        uct_crypto_say("'%s' exists. Add --force to replace it", args->path);
    } else {
        ok = true;
    }

    if (fd >= 0) {
        close(fd);
    }
    return ok;
}

/* By way of a private temporary file, so that no job reads half a key. */
static bool ucx_crypto_store_key(const ucx_crypto_keygen_t *args)
{
    char temporary[PATH_MAX + 8];
    int fd = ucx_crypto_open_folder(args->path, true);
    bool ok;

    if (fd >= 0) {
        close(fd);
    }

    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", args->path);
    fd = mkstemp(temporary);
    ok = (fd >= 0) && ucx_crypto_write_key(fd, args->key) && (fsync(fd) == 0) &&
         ((args->force ? rename : link)(temporary, args->path) == 0);
    if (ok) {
        uct_crypto_say("wrote a key to %s", args->path);
    } else {
        uct_crypto_say("cannot write '%s': %m. Give another path", args->path);
    }

    if (fd >= 0) {
        unlink(temporary);
        close(fd);
    }
    return ok;
}

/* ssh joins its arguments into a line for the remote shell. */
static void ucx_crypto_quote(FILE *out, const char *word)
{
    fputs(" '", out);
    for (; *word != '\0'; ++word) {
        if (*word == '\'') {
            fputs("'\\'", out);
        }
        fputc(*word, out);
    }
    fputc('\'', out);
}

static char *ucx_crypto_remote_command(const ucx_crypto_keygen_t *args, bool check)
{
    char *command = NULL;
    size_t length;
    FILE *out = open_memstream(&command, &length);

    if (out == NULL) {
        uct_crypto_stop("out of memory");
    }

    fputs(args->trust_fs ? "env UCX_CRYPTO_TRUST_FS=y" : "exec", out);
    ucx_crypto_quote(out, ucx_crypto_self());
    fprintf(out, " keygen %s%s --", check ? "--check" : "--stdin",
            args->force ? " --force" : "");
    if (args->path_given) {
        ucx_crypto_quote(out, args->path);
    }
    fclose(out);
    return command;
}

/* The key goes through a pipe, never on a command line or a terminal. */
static bool ucx_crypto_ssh(const ucx_crypto_keygen_t *args, char *host, bool check)
{
    char *argv[] = {"ssh", "-T", "--", host, ucx_crypto_remote_command(args, check),
                    NULL};
    posix_spawn_file_actions_t actions;
    int fds[2], status = -1, error;
    pid_t pid;

    if ((pipe2(fds, O_CLOEXEC) != 0) ||
        (!check && !ucx_crypto_write_key(fds[1], args->key))) {
        uct_crypto_stop("cannot make a pipe: %m");
    }
    close(fds[1]);

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fds[0], STDIN_FILENO);
    error = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ);
    if (error != 0) {
        uct_crypto_stop("cannot run ssh: %s. Install an ssh client", strerror(error));
    }

    waitpid(pid, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    close(fds[0]);
    free(argv[4]);
    return status == 0;
}

static bool ucx_crypto_on_hosts(const ucx_crypto_keygen_t *args, bool check)
{
    char *hosts = strdup(args->hosts), *host, *rest;
    bool ok     = (hosts != NULL);

    for (host = ok ? strtok_r(hosts, UCX_CRYPTO_HOST_SEPARATORS, &rest) : NULL;
         ok && (host != NULL);
         host = strtok_r(NULL, UCX_CRYPTO_HOST_SEPARATORS, &rest)) {
        ok = ucx_crypto_ssh(args, host, check);
        if (!ok && check) {
            uct_crypto_say("%s cannot take the key, so no host was changed. Each "
                           "host needs ssh access and this program at %s",
                           host, ucx_crypto_self());
        } else if (!ok) {
            uct_crypto_say("%s did not get the key, but the hosts before it did. "
                           "Run the command again with --force",
                           host);
        }
    }
    free(hosts);
    return ok;
}

static void ucx_crypto_find_path(ucx_crypto_keygen_t *args, const char *given)
{
    uct_crypto_settings_t *settings = uct_crypto_settings_read();
    char *path, *cwd;

    if (settings == NULL) {
        exit(EXIT_FAILURE);
    }

    path = (given != NULL) ? strdup(given) : uct_crypto_settings_key_path(settings);
    args->trust_fs   = settings->trust_fs;
    args->path_given = (given != NULL) || (settings->key_file[0] != '\0');
    uct_config_release(settings);
    if (path == NULL) {
        exit(EXIT_FAILURE);
    }

    /* Absolute, since ssh starts in another folder. */
    cwd = (path[0] == '/') ? strdup("") : get_current_dir_name();
    if ((cwd == NULL) ||
        (asprintf(&args->path, "%s%s%s", cwd, (*cwd != '\0') ? "/" : "", path) < 0) ||
        (strlen(args->path) >= PATH_MAX)) {
        uct_crypto_stop("the key's path is too long, or its folder is gone");
    }
    free(cwd);
    free(path);
}

static bool ucx_crypto_keygen_do(ucx_crypto_keygen_t *args)
{
    if (args->from_stdin ? !uct_crypto_keyfile_read(STDIN_FILENO, args->key)
                         : (RAND_priv_bytes(args->key, sizeof(args->key)) != 1)) {
        uct_crypto_say(args->from_stdin
                               ? "standard input does not hold a key: 64 hex digits"
                               : "OpenSSL has no random numbers. Check openssl.cnf");
        return false;
    }

    if ((args->purpose != NULL) && !uct_crypto_key_derive(args->key, args->purpose)) {
        uct_crypto_say("cannot derive a key. Give --derive at most 200 characters");
        return false;
    }

    /* Ask every host first, so that one refusal does not leave two keys about. */
    if (args->hosts != NULL) {
        return ucx_crypto_on_hosts(args, true) &&
               (args->check || ucx_crypto_on_hosts(args, false));
    }

    return ucx_crypto_holds_key(args) ||
           (ucx_crypto_check_path(args) && (args->check || ucx_crypto_store_key(args)));
}

int ucx_crypto_keygen(int argc, char **argv)
{
    ucx_crypto_keygen_t args      = {0};
    const struct option options[] = {{"force", no_argument, &args.force, 1},
                                     {"stdin", no_argument, &args.from_stdin, 1},
                                     {"check", no_argument, &args.check, 1},
                                     {"derive", required_argument, NULL, 'D'},
                                     {"hosts", required_argument, NULL, 'H'},
                                     UCX_CRYPTO_COMMON_OPTIONS};
    int option;
    bool ok;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
        if ((option == 'H') &&
            (optarg[strspn(optarg, UCX_CRYPTO_HOST_SEPARATORS)] != '\0')) {
            args.hosts = optarg;
        } else if ((option == 'D') && (*optarg != '\0')) {
            args.purpose    = optarg;
            args.from_stdin = 1;
        } else if (option != 0) {
            return ucx_crypto_common_option(option);
        }
    }

    if (argc - optind > 1) {
        return ucx_crypto_usage(stderr);
    }

    ucx_crypto_find_path(&args, argv[optind]);
    ok = ucx_crypto_keygen_do(&args);
    OPENSSL_cleanse(args.key, sizeof(args.key));
    free(args.path);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
