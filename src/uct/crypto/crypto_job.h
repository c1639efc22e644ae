/* Who this process is, as its launcher and its scheduler say. */

#ifndef UCT_CRYPTO_JOB_H_
#define UCT_CRYPTO_JOB_H_

#include <stddef.h>

/* Each is "" if it is not known. */
const char *uct_crypto_job_id(void);
const char *uct_crypto_job_rank(void);
const char *uct_crypto_job_local_rank(void);

/* As in "node7:4711, rank 3". */
void uct_crypto_job_describe_self(char *text, size_t size);

#endif
