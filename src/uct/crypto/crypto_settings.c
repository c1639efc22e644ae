#include "crypto_settings.h"

#include "crypto_log.h"
#include "link/link.h"
#include "pipeline/pool.h"

#include <coll/module.h>
#include <ctype.h>
#include <dlfcn.h>
#include <pwd.h>

#define UCT_CRYPTO_KEY_SUBPATH "ucx-crypto/key"

static const char *uct_crypto_on_error_names[] = {"auto", "abort", "report", NULL};

#define UCT_CRYPTO_ALGORITHM_NAME(_name, _shape, _exchange) _name,

const char *uct_crypto_allreduce_names[] = {
        "auto", COLL_ALGORITHMS(UCT_CRYPTO_ALGORITHM_NAME) NULL};

char *uct_crypto_clean_word(char *word)
{
    for (char *c = word; *c != '\0'; ++c) {
        *c = (char)tolower((unsigned char)*c);
    }
    return ucs_strtrim(word);
}

/* UCS's parsers, but blind to letter case and to blanks around the value. */
#define UCT_CRYPTO_LENIENT_PARSER(_type)                                          \
    static int uct_crypto_sscanf_##_type(const char *text, void *dest,            \
                                         const void *arg)                         \
    {                                                                             \
        char word[64];                                                            \
                                                                                  \
        return (snprintf(word, sizeof(word), "%s", text) < (int)sizeof(word)) &&  \
               ucs_config_sscanf_##_type(uct_crypto_clean_word(word), dest, arg); \
    }

UCT_CRYPTO_LENIENT_PARSER(enum)
UCT_CRYPTO_LENIENT_PARSER(bool)
UCT_CRYPTO_LENIENT_PARSER(ulunits)
UCT_CRYPTO_LENIENT_PARSER(memunits)

/* clang-format off */
#define UCT_CRYPTO_FIELD(_name) offsetof(uct_crypto_settings_t, _name)

ucs_config_field_t uct_crypto_settings_table[] = {
    {"KEY_FILE", "",
     "File with the key, as 64 hex digits. If empty, " UCT_CRYPTO_KEY_SUBPATH " under\n"
     "$XDG_CONFIG_HOME, or else under ~/.config.",
     UCT_CRYPTO_FIELD(key_file), UCS_CONFIG_TYPE_STRING},

    {"TRUST_FS", "n",
     "Accept a key file on a network file system. Say yes only if that file\n"
     "system's traffic is protected.",
     UCT_CRYPTO_FIELD(trust_fs), UCS_CONFIG_TYPE_BOOL},

    {"TLS", "dc_mlx5,rc_mlx5,rc_verbs,srd," UCT_CRYPTO_SOCK_NAME,
     "Transports that carry the ciphertext. Each device uses the first that it\n"
     "supports. sock is the plugin's own TCP. UCX's tcp and ud write to addresses\n"
     "that they take from the wire, so name them only on a trusted network.",
     UCT_CRYPTO_FIELD(tls), UCS_CONFIG_TYPE_STRING_ARRAY},

    {"CIPHER", "aes256gcm",
     "Cipher of the records. Must be the same on all hosts.",
     UCT_CRYPTO_FIELD(cipher), UCS_CONFIG_TYPE_ENUM(uct_crypto_cipher_names)},

    {"LIB", "auto",
     "Cipher library. auto is the fastest present, or OpenSSL in FIPS mode.",
     UCT_CRYPTO_FIELD(lib), UCS_CONFIG_TYPE_ENUM(uct_crypto_lib_names)},

    {"THREADS", "auto",
     "Threads that help to seal and open large messages: 0 to 64.\n"
     "auto uses spare CPUs only.",
     UCT_CRYPTO_FIELD(threads), UCS_CONFIG_TYPE_ULUNITS},

    {"ON_ERROR", "auto",
     "What to do when a channel fails: abort ends the process, report calls UCX's\n"
     "error handler. auto is abort under MPI, which would hang, and otherwise report.",
     UCT_CRYPTO_FIELD(on_error), UCS_CONFIG_TYPE_ENUM(uct_crypto_on_error_names)},

    {"REPORT", "n",
     "At exit, print one line of counters on standard error.",
     UCT_CRYPTO_FIELD(report), UCS_CONFIG_TYPE_BOOL},

    {"AUDIT", "off",
     "Write a record when a process starts and when it ends: off, syslog, or text or\n"
     "json. These two go to standard error, or with :PATH to the end of that file.",
     UCT_CRYPTO_FIELD(audit), UCS_CONFIG_TYPE_STRING},

    {"REKEY", "64g",
     "The most data that one key protects: a power of two from 1m to 64g.\n"
     "Must be the same on all hosts.",
     UCT_CRYPTO_FIELD(rekey),
     UCS_CONFIG_TYPE_MEMUNITS},

    {"STAGING_SLOTS", "32",
     "Fragments in flight by RDMA, per worker, device and direction: 1 to 32.",
     UCT_CRYPTO_FIELD(staging_slots), UCS_CONFIG_TYPE_ULUNITS},

    {"ALLREDUCE", "auto",
     "Algorithm of MPI_Allreduce under 'ucx-crypto run --coll'. auto picks by size\n"
     "and shape. Must be the same on all hosts.",
     UCT_CRYPTO_FIELD(allreduce), UCS_CONFIG_TYPE_ENUM(uct_crypto_allreduce_names)},

    {NULL}
};
/* clang-format on */

/* The members of a parser differ between releases, so UCS's macros fill them. */
UCS_STATIC_INIT
{
    static int (*const parsers[][2])(const char *, void *, const void *) = {
            {ucs_config_sscanf_enum, uct_crypto_sscanf_enum},
            {ucs_config_sscanf_bool, uct_crypto_sscanf_bool},
            {ucs_config_sscanf_ulunits, uct_crypto_sscanf_ulunits},
            {ucs_config_sscanf_memunits, uct_crypto_sscanf_memunits}};

    for (ucs_config_field_t *field = uct_crypto_settings_table; field->name != NULL;
         ++field) {
        for (size_t i = 0; i < ucs_static_array_size(parsers); ++i) {
            if (field->parser.read == parsers[i][0]) {
                field->parser.read = parsers[i][1];
            }
        }
    }
}

static const char *uct_crypto_settings_check(const uct_crypto_settings_t *settings)
{
    if ((settings->threads != UCS_ULUNITS_AUTO) &&
        (settings->threads > UCT_CRYPTO_MAX_THREADS)) {
        return "UCX_CRYPTO_THREADS must be 0 to 64, or auto";
    }

    if (!ucs_is_pow2(settings->rekey) ||
        (settings->rekey < UCS_BIT(UCT_CRYPTO_MIN_REKEY_LOG2)) ||
        (settings->rekey > UCS_BIT(UCT_CRYPTO_MAX_REKEY_LOG2))) {
        return "UCX_CRYPTO_REKEY must be a power of two from 1m to 64g";
    }

    if ((settings->staging_slots < 1) || (settings->staging_slots > UCT_CRYPTO_SLOTS)) {
        return "UCX_CRYPTO_STAGING_SLOTS must be 1 to 32";
    }
    return NULL;
}

static bool uct_crypto_is_field(const ucs_config_field_t *field, const char *name)
{
    while ((field->name != NULL) && (strcmp(field->name, name) != 0)) {
        ++field;
    }
    return field->name != NULL;
}

/* UCX would only warn, and a misspelt KEY_FILE would then select another key. */
static bool uct_crypto_settings_check_names(void)
{
    /* Module systems describe an installed package with these. */
    static const char *others[] = {"ROOT", "HOME", "DIR", "PREFIX", "VERSION", NULL};
    static const char prefix[]  = "UCX_CRYPTO_";
    const size_t skip           = strlen(prefix);
    char name[64], valid[512] = "";

    for (char **entry = environ; *entry != NULL; ++entry) {
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(*entry, "="), *entry);
        if ((strncasecmp(name, prefix, skip) != 0) ||
            ((strncmp(name, prefix, skip) == 0) &&
             (uct_crypto_is_field(uct_crypto_settings_table, name + skip) ||
              uct_crypto_is_field(uct_iface_config_table, name + skip) ||
              (ucs_string_find_in_list(name + skip, others, 1) >= 0)))) {
            continue;
        }

        for (const ucs_config_field_t *field = uct_crypto_settings_table;
             field->name != NULL; ++field) {
            snprintf(strchr(valid, '\0'), sizeof(valid) - strlen(valid), " %s",
                     field->name);
        }
        uct_crypto_say("%s is not a setting. After %s, write one of:%s", name, prefix,
                       valid);
        return false;
    }
    return true;
}

uct_crypto_settings_t *uct_crypto_settings_read(void)
{
    /* This public call has stayed the same in all releases, unlike the parser. */
    uct_component_t component = {.md_config = UCT_CRYPTO_SETTINGS_ENTRY};
    uct_crypto_settings_t *settings;
    const char *problem;

    if (!uct_crypto_settings_check_names()) {
        return NULL;
    }

    if (uct_md_config_read(&component, NULL, NULL, (uct_md_config_t **)&settings) !=
        UCS_OK) {
        uct_crypto_say("a UCX_CRYPTO_ setting is invalid. UCX's log names it and "
                       "its valid values");
        return NULL;
    }

    problem = uct_crypto_settings_check(settings);
    if (problem != NULL) {
        uct_crypto_say("%s", problem);
        uct_config_release(settings);
        return NULL;
    }
    return settings;
}

const uct_crypto_aead_t *uct_crypto_settings_aead(const uct_crypto_settings_t *settings)
{
    const uct_crypto_aead_t *aead;
    const char *cause;

    dlerror(); /* forgets earlier failures, which are not the library's */
    aead  = uct_crypto_aead_find(settings->lib);
    cause = dlerror();
    if (aead == NULL) {
        uct_crypto_say("UCX_CRYPTO_LIB=%s cannot be used: %s. Use auto or openssl",
                       uct_crypto_lib_names[settings->lib],
                       (cause != NULL)
                               ? cause
                               : "it is not in this build, or not for this CPU");
    } else if (!uct_crypto_aead_has(aead, settings->cipher)) {
        uct_crypto_say("UCX_CRYPTO_LIB=%s has only AES-256. Use another library, or "
                       "UCX_CRYPTO_CIPHER=aes256gcm on all hosts",
                       uct_crypto_lib_names[settings->lib]);
        return NULL;
    }
    return aead;
}

static const char *uct_crypto_home(void)
{
    const char *home = getenv("HOME");
    const struct passwd *user;

    if ((home != NULL) && (*home != '\0')) {
        return home;
    }

    user = getpwuid(geteuid());
    return (user == NULL) ? "" : user->pw_dir;
}

/* A leading ~/ in `second` stands for the home folder. */
static char *uct_crypto_join_path(const char *first, const char *second)
{
    char *path;

    if (strncmp(second, "~/", 2) == 0) {
        first = uct_crypto_home();
        ++second;
    }

    if (asprintf(&path, "%s%s", first, second) < 0) {
        uct_crypto_say("out of memory");
        return NULL;
    }
    return path;
}

char *uct_crypto_settings_key_path(const uct_crypto_settings_t *settings)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *given  = ucs_strtrim(settings->key_file);

    /* The value would otherwise end up in a message about a missing file. */
    if (strspn(given, "0123456789abcdefABCDEF") >= 2UL * UCT_CRYPTO_PSK_LEN) {
        uct_crypto_say("UCX_CRYPTO_KEY_FILE holds a key instead of a path. "
                       "Launchers forward it in the clear, so make a new key "
                       "with 'ucx-crypto keygen' and give the file's path");
        return NULL;
    }

    if (*given != '\0') {
        return uct_crypto_join_path("", given);
    }
    return ((config != NULL) && (*config == '/'))
                   ? uct_crypto_join_path(config, "/" UCT_CRYPTO_KEY_SUBPATH)
                   : uct_crypto_join_path("", "~/.config/" UCT_CRYPTO_KEY_SUBPATH);
}

bool uct_crypto_settings_open_audit(const uct_crypto_settings_t *settings,
                                    uct_crypto_audit_format_t *format_p, int *fd_p)
{
    static const char *names[] = {"off", "text", "json", "syslog", NULL};
    char text[PATH_MAX], *file = text, *path;
    ssize_t format;

    ucs_strncpy_safe(text, settings->audit, sizeof(text));
    format = ucs_string_find_in_list(uct_crypto_clean_word(strsep(&file, ":")), names,
                                     1);
    if ((format < 0) || ((file != NULL) && (format != UCT_CRYPTO_AUDIT_TEXT) &&
                         (format != UCT_CRYPTO_AUDIT_JSON))) {
        uct_crypto_say("UCX_CRYPTO_AUDIT must be off, syslog, text, json, text:PATH or "
                       "json:PATH");
        return false;
    }

    *format_p = format;
    *fd_p     = STDERR_FILENO;
    if (file == NULL) {
        return true;
    }

    path = uct_crypto_join_path("", ucs_strtrim(file));
    if (path == NULL) {
        return false;
    }

    /* Without O_NONBLOCK, opening a FIFO would wait for a reader. */
    *fd_p = open(path,
                 O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                 DEFFILEMODE);
    if (*fd_p < 0) {
        uct_crypto_say("cannot open '%s' for UCX_CRYPTO_AUDIT: %m. Name a file that "
                       "every rank can write",
                       path);
    }
    free(path);
    return *fd_p >= 0;
}
