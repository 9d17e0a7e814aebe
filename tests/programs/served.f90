! Reads an HDF5 file and an MDSplus shot that hubs serve: `served FILE OPTIONS SHOT`.
program served
  use, intrinsic :: iso_fortran_env
  use fluxline
  implicit none
  character(4096) :: file, options, shot
  character(12) :: comment, units
  type(fluxline_reader) :: in
  type(fluxline_info) :: info
  integer(int64) :: first, count
  integer :: status, profile(5, 2)
  real(real64) :: times(2)
  real :: section(4, 3) = -1

  call get_command_argument(1, file)
  call get_command_argument(2, options)
  call get_command_argument(3, shot)

  call fluxline_open(in, file, status, options); call check()
  call fluxline_inquire(in, "shot/signal", info, status); call check()
  print *, info%shape, info%dims(1)%text, info%time_axis, info%time_units
  call fluxline_find_times(in, "shot/signal", 0.0095d0, 0.0115d0, first, count, status); call check()
  call fluxline_read(in, "shot/signal", section(2:1 + count, ::2), status, &
                     start=[first, 1_int64], every=[1_int64, 2_int64]); call check()
  print *, nint(section)
  call fluxline_read_attribute(in, "shot/signal", "units", units, status); call check()
  print *, units
  call fluxline_close(in)

  call fluxline_open(in, shot, status); call check()
  call fluxline_find_times(in, "te", 15d0, 30d0, first, count, status); call check()
  call fluxline_read(in, "te", profile, status, start=[1_int64, first]); call check()
  call fluxline_read_times(in, "te", times, status, first); call check()
  print *, profile, nint(times)
  call fluxline_read(in, "comment", comment, status); call check()
  print *, comment
  call fluxline_close(in)

contains

  subroutine check()
    if (status /= FLUXLINE_OK) error stop fluxline_message()
  end subroutine
end program
