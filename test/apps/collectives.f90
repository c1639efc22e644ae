! An all-reduce in place and an all-gather of 1 MiB, through the binding that MODULE names.
program collectives
    use MODULE
    implicit none
    integer, parameter :: n = 262144
    integer :: sums(n), blocks(n), own(n / 4), rank, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    sums = rank
    own = rank
    call MPI_Allreduce(MPI_IN_PLACE, sums, n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    call MPI_Allgather(own, n / 4, MPI_INTEGER, blocks, n / 4, MPI_INTEGER, &
                       MPI_COMM_WORLD, error)
    if (any(sums /= 6) .or. any(blocks(1::n / 4) /= [0, 1, 2, 3])) error stop "wrong data"
    call MPI_Finalize(error)
end program
