! Opening writers and restarts on an MPI communicator: a type(MPI_Comm), or an integer handle.
!
! Both calls are collective, and succeed or fail on all ranks alike. No other call communicates.
module fluxline_mpi
  use, intrinsic :: iso_c_binding, only: c_int64_t, c_null_char
  use mpi_f08
  use fluxline
  use fluxline_bindings, only: c_fail
  implicit none
  private
  public :: fluxline_writer_open_mpi, fluxline_restart_mpi

  interface fluxline_writer_open_mpi
    module procedure open_writer, open_writer_by_handle
  end interface

  interface fluxline_restart_mpi
    module procedure restart, restart_by_handle
  end interface

contains

  ! MPI would end the program on the first of these, and could wait for ever on the second.
  integer function checked(comm) result(status)
    type(MPI_Comm), intent(in) :: comm
    logical :: is_inter
    status = FLUXLINE_OK
    if (comm == MPI_COMM_NULL) then
      status = c_fail(FLUXLINE_INVALID, "the communicator is MPI_COMM_NULL; " // &
                      "make this call only on the ranks that belong to it" // c_null_char)
      return
    end if
    call MPI_Comm_test_inter(comm, is_inter)
    if (is_inter) status = c_fail(FLUXLINE_INVALID, "the communicator joins two groups; " // &
                                  "give one group's own, or that of MPI_Intercomm_merge" // c_null_char)
  end function

  ! Gives every rank the gravest of their statuses, and its message.
  subroutine agree(comm, status)
    type(MPI_Comm), intent(in) :: comm
    integer, intent(inout) :: status
    integer :: mine(2), worst(2)
    character(2048) :: message
    ! Finding nothing to restart from must not hide another rank's error.
    mine(1) = merge(0, merge(1, 2, status == FLUXLINE_NOT_FOUND), status == FLUXLINE_OK)
    call MPI_Comm_rank(comm, mine(2))
    call MPI_Allreduce(mine, worst, 1, MPI_2INTEGER, MPI_MAXLOC, comm)
    if (worst(1) == 0) return
    write (message, "(a, i0, a)") "rank ", mine(2), ":"
    message = trim(message) // " " // fluxline_message()
    call MPI_Bcast(status, 1, MPI_INTEGER, worst(2), comm)
    call MPI_Bcast(message, len(message), MPI_CHARACTER, worst(2), comm)
    status = c_fail(status, trim(message) // c_null_char)
  end subroutine

  subroutine open_writer(writer, target, comm, status, options)
    type(fluxline_writer), intent(out) :: writer
    character(*), intent(in) :: target
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    character(FLUXLINE_LAUNCH_SIZE) :: launch
    integer :: rank, ranks, ignored
    status = checked(comm)
    if (status /= FLUXLINE_OK) return
    call MPI_Comm_rank(comm, rank)
    call MPI_Comm_size(comm, ranks)
    if (rank == 0) launch = fluxline_new_launch_name()
    call MPI_Bcast(launch, len(launch), MPI_CHARACTER, 0, comm)
    call fluxline_writer_open(writer, target, status, options, rank, ranks, launch)
    call agree(comm, status)
    if (status /= FLUXLINE_OK) call fluxline_close(writer, ignored, FLUXLINE_FAILED, timeout=2)
  end subroutine

  ! Rank 0 decides: a node whose file system shows it less must fail, and not start afresh.
  subroutine restart(reader, target, comm, status, options)
    type(fluxline_reader), intent(out) :: reader
    character(*), intent(in) :: target
    type(MPI_Comm), intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    integer(c_int64_t) :: step
    logical :: found
    status = checked(comm)
    if (status /= FLUXLINE_OK) return
    call fluxline_restart(reader, target, status, options)
    found = status == FLUXLINE_OK
    step = -1
    if (found) call fluxline_step(reader, status, step)
    call MPI_Bcast(step, 1, MPI_INTEGER8, 0, comm)
    if (found .and. step >= 0) call fluxline_select_step(reader, step, status)
    if (merge(status == FLUXLINE_NOT_FOUND, found, step >= 0)) &
      status = c_fail(FLUXLINE_CONFLICT, "this rank and rank 0 see different checkpoints; " // &
                      "restart from a folder that all nodes share" // c_null_char)
    call agree(comm, status)
    if (status /= FLUXLINE_OK) call fluxline_close(reader)
  end subroutine

  subroutine open_writer_by_handle(writer, target, comm, status, options)
    type(fluxline_writer), intent(out) :: writer
    character(*), intent(in) :: target
    integer, intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    call open_writer(writer, target, MPI_Comm(comm), status, options)
  end subroutine

  subroutine restart_by_handle(reader, target, comm, status, options)
    type(fluxline_reader), intent(out) :: reader
    character(*), intent(in) :: target
    integer, intent(in) :: comm
    integer, intent(out) :: status
    character(*), intent(in), optional :: options
    call restart(reader, target, MPI_Comm(comm), status, options)
  end subroutine
end module
