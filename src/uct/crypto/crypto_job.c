#include "crypto_job.h"

#include "compat.h"

static const char *uct_crypto_first_variable(const char *const *names)
{
    const char *value = NULL;

    for (; (*names != NULL) && (value == NULL); ++names) {
        value = getenv(*names);
    }
    return (value == NULL) ? "" : value;
}

const char *uct_crypto_job_id(void)
{
    return uct_crypto_first_variable(
            (const char *[]){"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID",
                             "JOB_ID", "PMIX_NAMESPACE", NULL});
}

const char *uct_crypto_job_rank(void)
{
    return uct_crypto_first_variable((const char *[]){
            "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID", NULL});
}

/* Slurm's is last, because the ranks of mpirun inherit it from their daemon. */
const char *uct_crypto_job_local_rank(void)
{
    return uct_crypto_first_variable((const char *[]){
            "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID", NULL});
}

void uct_crypto_job_describe_self(char *text, size_t size)
{
    const char *rank = uct_crypto_job_rank();

    snprintf(text, size, "%.64s:%d%s%s", ucs_get_host_name(), getpid(),
             (*rank == '\0') ? "" : ", rank ", rank);
}
