! `calls FOLDER EDGE VARIABLES` times put and read on arrays and sections, beside assignments.
! Each line is a case, and then the seconds of a put, its assignment, a read and its assignment.
program calls
  use, intrinsic :: iso_fortran_env
  use fluxline
  implicit none
  integer, parameter :: put = 1, gather = 2, read = 3, scatter = 4, rounds = 4
  character(*), parameter :: cases(*) = [character(26) :: "whole", "inside ghost cells", &
    "every second cell", "many variables of 64 bytes", "logical"]
  character(4096) :: folder, text
  character(12), allocatable :: names(:)
  real(real64), allocatable :: field(:, :, :), copy(:, :, :), small(:, :), little(:, :)
  logical, allocatable :: mask(:, :, :), masked(:, :, :)
  type(fluxline_writer) :: out
  type(fluxline_reader) :: in
  real(real64) :: best(4)
  integer(int64) :: begun, ended, rate
  integer :: n, variables, which, part, round, i, status

  call get_command_argument(1, folder)
  call get_command_argument(2, text)
  read (text, *) n
  call get_command_argument(3, text)
  read (text, *) variables
  allocate (field(n, n, n), copy(n, n, n), small(8, variables), little(8, variables), source=1d0)
  allocate (mask(n, n, n), masked(n, n, n), source=.true.)
  allocate (names(variables))
  write (names, "('v', i0)") [(i, i=1, variables)]

  do which = 1, size(cases)
    text = trim(folder) // "/" // cases(which)
    best = huge(best)
    do part = put, scatter
      if (part == put) call fluxline_writer_open(out, text, status, "buffer = '2 GB', keep = 1")
      if (part == read) call fluxline_restart(in, text, status)
      do round = 1, rounds
        call system_clock(begun, rate)
        call work()
        call system_clock(ended)
        if (status /= FLUXLINE_OK) error stop fluxline_message()
        best(part) = min(best(part), real(ended - begun, real64) / rate)
        if (part == put) call fluxline_end_step(out)
        if (part == put) call fluxline_flush(out)
      end do
      call fluxline_close(out)
      call fluxline_close(in)
    end do
    print "(a, 4(a, es10.3))", trim(cases(which)), (achar(9), best(part), part=put, scatter)
  end do

contains

  subroutine work()
    select case (which)
    case (1)
      call move(field, copy)
    case (2)
      call move(field(2:n - 1, 2:n - 1, 2:n - 1), copy(:n - 2, :n - 2, :n - 2))
    case (3)
      call move(field(2::2, 2::2, 2::2), copy(:n / 2, :n / 2, :n / 2))
    case (4)
      do i = 1, variables
        if (part == put) call fluxline_put(out, names(i), small(:, i), status=status)
        if (part == gather) little(:, i) = small(:, i)
        if (part == read) call fluxline_read(in, names(i), small(:, i), status)
        if (part == scatter) small(:, i) = little(:, i)
      end do
    case (5)
      if (part == put) call fluxline_put(out, "x", mask, status=status)
      if (part == gather) masked = mask
      if (part == read) call fluxline_read(in, "x", mask, status)
      if (part == scatter) mask = masked
    end select
  end subroutine

  subroutine move(section, other)
    real(real64), intent(inout) :: section(:, :, :), other(:, :, :)
    if (part == put) call fluxline_put(out, "x", section, status=status)
    if (part == gather) other = section
    if (part == read) call fluxline_read(in, "x", section, status)
    if (part == scatter) section = other
  end subroutine
end program
