#include "crypto_line.h"

#include <inttypes.h>

void uct_crypto_line_name(uct_crypto_line_t *line, const char *name)
{
    if (line->json) {
        fprintf(line->out, "%s\"%s\":", line->started ? "," : "{", name);
    } else {
        fprintf(line->out, "%s%s=", line->started ? " " : "", name);
    }
    line->started = true;
}

static bool uct_crypto_line_must_escape(unsigned char c)
{
    return (c < ' ') || (c == '"') || (c == '\\') || (c == 0x7f);
}

void uct_crypto_line_text(uct_crypto_line_t *line, const char *name, const char *value)
{
    bool quoted = line->json;

    for (const char *c = value; *c != '\0'; ++c) {
        quoted |= (*c == ' ') || (*c == '=') || uct_crypto_line_must_escape(*c);
    }

    uct_crypto_line_name(line, name);
    fputs(quoted ? "\"" : "", line->out);
    for (const char *c = value; *c != '\0'; ++c) {
        fprintf(line->out, uct_crypto_line_must_escape(*c) ? "\\u%04x" : "%c", *c);
    }
    fputs(quoted ? "\"" : "", line->out);
}

void uct_crypto_line_number(uct_crypto_line_t *line, const char *name, uint64_t value)
{
    uct_crypto_line_name(line, name);
    fprintf(line->out, "%" PRIu64, value);
}

void uct_crypto_line_end(uct_crypto_line_t *line)
{
    fputs(line->json ? "}" : "", line->out);
}
