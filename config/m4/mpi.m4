# CRYPTO_CHECK_MPI: optional, for the programs of the tests and the benchmark. The
# plugin itself is built against no MPI.
AC_DEFUN([CRYPTO_CHECK_MPI], [
    AC_ARG_VAR([MPICC], [MPI's C compiler, for the tests and the benchmark])
    AC_CHECK_PROGS([MPICC], [mpicc.openmpi mpicc])
])
