! Sends the marker through the Fortran 2008 bindings.
program marker
    use mpi_f08
    implicit none
    character(len=24) :: sent(40000), received(40000)
    integer :: rank

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    sent = "PATIENT-4711-IS-POSITIVE"
    call MPI_Sendrecv(sent, 24 * size(sent), MPI_CHARACTER, 1 - rank, 0, &
                      received, 24 * size(sent), MPI_CHARACTER, 1 - rank, 0, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    if (any(received /= sent)) error stop "wrong data"
    call MPI_Finalize()
    if (rank == 0) print "(a, i0)", "ok payload=", 24 * size(sent)
end program
