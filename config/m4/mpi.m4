# CRYPTO_CHECK_MPI: optional. The collectives need the headers of each MPI that they are to
# serve, and the tests a compiler. The plugin itself is built against no MPI.
AC_DEFUN([CRYPTO_CHECK_MPI], [
    CRYPTO_CHECK_MODULE([openmpi], [OPENMPI], [libopenmpi-dev],
                        [PKG_CHECK_MODULES([OPENMPI], [ompi-c], [have_openmpi=yes], [:])])
    CRYPTO_CHECK_MODULE([mpich], [MPICH], [libmpich-dev],
                        [PKG_CHECK_MODULES([MPICH], [mpich], [have_mpich=yes], [:])])
    AC_ARG_VAR([MPICC], [MPI's C compiler, for the tests and the benchmark])
    AC_CHECK_PROGS([MPICC], [mpicc.openmpi mpicc])
])
