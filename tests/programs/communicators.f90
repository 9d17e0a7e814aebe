! On two ranks: prints why each communicator is refused.
program communicators
  use mpi_f08
  use fluxline
  use fluxline_mpi
  implicit none
  type(MPI_Comm) :: refused(2)
  type(fluxline_writer) :: out
  type(fluxline_reader) :: in
  integer :: rank, n, opened, restarted
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  refused(1) = MPI_COMM_NULL
  call MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, refused(2))
  do n = 1, 2
    call fluxline_writer_open_mpi(out, "run", refused(n), opened)
    call fluxline_restart_mpi(in, "run", refused(n)%MPI_VAL, restarted)
    if (any([opened, restarted] /= FLUXLINE_INVALID)) error stop
    if (rank == 0) print "(a)", fluxline_message()
  end do
  call MPI_Finalize()
end program
