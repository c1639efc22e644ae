/* A line of named values, as NAME=VALUE words or as a JSON object. No value can break
 * out of its place. */

#ifndef UCT_CRYPTO_LINE_H_
#define UCT_CRYPTO_LINE_H_

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *out;
    bool json;
    bool started;
} uct_crypto_line_t;

/* Starts a value that the caller writes itself. */
void uct_crypto_line_name(uct_crypto_line_t *line, const char *name);

void uct_crypto_line_text(uct_crypto_line_t *line, const char *name, const char *value);
void uct_crypto_line_number(uct_crypto_line_t *line, const char *name, uint64_t value);

/* Writes no newline. */
void uct_crypto_line_end(uct_crypto_line_t *line);

#endif
