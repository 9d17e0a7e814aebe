! fluxline.h in Fortran, and the conversion of text and numbers on their way to it.
module fluxline_bindings
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none

  integer, parameter :: FLUXLINE_OK = 0, FLUXLINE_INVALID = 1, FLUXLINE_NOT_FOUND = 2, &
    FLUXLINE_DENIED = 3, FLUXLINE_CONFLICT = 4, FLUXLINE_DAMAGED = 5, FLUXLINE_UNREACHABLE = 6, &
    FLUXLINE_STORAGE = 7, FLUXLINE_SILENCE = 8, FLUXLINE_RUN_FAILED = 9, FLUXLINE_INTERNAL = 99, &
    FLUXLINE_END = -1
  integer, parameter :: FLUXLINE_FINISHED = 0, FLUXLINE_PAUSED = 1, FLUXLINE_FAILED = 2
  integer, parameter :: FLUXLINE_ALL_STEPS = -1, FLUXLINE_LAST_STEP = -2
  integer, parameter :: FLUXLINE_BOOL = 1, FLUXLINE_INT8 = 2, FLUXLINE_INT16 = 3, &
    FLUXLINE_INT32 = 4, FLUXLINE_INT64 = 5, FLUXLINE_UINT8 = 6, FLUXLINE_UINT16 = 7, &
    FLUXLINE_UINT32 = 8, FLUXLINE_UINT64 = 9, FLUXLINE_FLOAT16 = 10, FLUXLINE_FLOAT32 = 11, &
    FLUXLINE_FLOAT64 = 12, FLUXLINE_FLOAT128 = 13, FLUXLINE_FLOAT80 = 14, &
    FLUXLINE_COMPLEX64 = 15, FLUXLINE_COMPLEX128 = 16, FLUXLINE_COMPLEX256 = 17, &
    FLUXLINE_COMPLEX160 = 18, FLUXLINE_TEXT = 268435456, FLUXLINE_BYTES = 536870912, &
    FLUXLINE_CHARACTER = 805306368, FLUXLINE_LOGICAL = 1073741824
  integer, parameter :: FLUXLINE_STATIC = 1, FLUXLINE_APPEND = 2, FLUXLINE_BORROW = 4
  integer, parameter :: FLUXLINE_MAX_DIMS = 32, FLUXLINE_LAUNCH_SIZE = 201
  real(c_double), parameter :: FLUXLINE_FOREVER = -1

  type, bind(c) :: c_block
    integer(c_int32_t) :: ndim
    type(c_ptr) :: count, shape = c_null_ptr, start = c_null_ptr, ghosts = c_null_ptr, strides
    integer(c_int32_t) :: flags = 0
  end type

  type, bind(c) :: c_slice
    integer(c_int32_t) :: ndim
    type(c_ptr) :: count, start = c_null_ptr, every = c_null_ptr, ghosts = c_null_ptr, strides
    type(c_ptr) :: fill = c_null_ptr
  end type

  type, bind(c) :: c_info
    integer(c_int32_t) :: type, ndim
    integer(c_int64_t) :: shape(FLUXLINE_MAX_DIMS)
    type(c_ptr) :: dims(FLUXLINE_MAX_DIMS), units, coords, time_units
    integer(c_int32_t) :: time_axis
    logical(c_bool) :: is_static
  end type

  type, bind(c) :: c_summary
    integer(c_int32_t) :: rank, ndim
    integer(c_int64_t) :: start(FLUXLINE_MAX_DIMS), count(FLUXLINE_MAX_DIMS)
    real(c_double) :: min, max
    integer(c_int64_t) :: nans
  end type

  type, bind(c) :: fluxline_stats
    integer(c_int64_t) :: steps, steps_waiting, delivered, backlog, spool
    real(c_double) :: rate, lag, stalled
  end type

  ! An array or section where it lies. Its axes are in C's order, the reverse of Fortran's.
  type :: located
    integer :: type, ndim
    type(c_ptr) :: data
    integer(c_int64_t) :: count(FLUXLINE_MAX_DIMS), strides(FLUXLINE_MAX_DIMS)
  end type

  interface
    pure type(c_ptr) function c_message() bind(c, name="fluxline_message")
      import
    end function

    pure integer(c_size_t) function c_length(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function

    integer(c_int32_t) function c_fail(status, message) bind(c, name="fluxline_fail")
      import
      integer(c_int32_t), value :: status
      character(kind=c_char), intent(in) :: message(*)
    end function
  end interface

contains

  ! Why this thread's last failed call failed. Its length is not deferred, because gfortran would
  ! share such a length among threads.
  function fluxline_message() result(message)
    character(c_length(c_message())) :: message
    character(:), allocatable :: text
    call from_c(c_message(), text)
    message = text
  end function

  integer function refuse(message)
    character(*), intent(in) :: message
    refuse = c_fail(FLUXLINE_INVALID, message // c_null_char)
  end function

  ! Gives the caller a status or, if it takes none, prints any failure.
  subroutine conclude(outcome, status)
    integer, intent(in) :: outcome
    integer, intent(out), optional :: status
    if (present(status)) then
      status = outcome
    else if (outcome /= FLUXLINE_OK) then
      write (error_unit, "(2a)") "fluxline: ", fluxline_message()
    end if
  end subroutine

  subroutine explain_axes(status)
    integer, intent(inout) :: status
    if (status /= FLUXLINE_INVALID) return
    if (index(fluxline_message(), "shape") == 0 .or. index(fluxline_message(), "[") == 0) return
    status = refuse(fluxline_message() // " (C's order of axes, counted from 0)")
  end subroutine

  ! Absent text stays unallocated, which reaches C as NULL.
  subroutine to_c(text, converted)
    character(*), intent(in), optional :: text
    character(:), allocatable, intent(out) :: converted
    if (present(text)) converted = trim(text) // c_null_char
  end subroutine

  subroutine from_c(address, text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(address, letters, [c_length(address)])
    allocate (character(size(letters)) :: text)
    if (size(letters) > 0) text = transfer(letters, text)
  end subroutine

  ! What is absent stays unallocated, and so is absent where it is passed on.
  subroutine lengthen(given, long)
    integer, intent(in), optional :: given(:)
    integer(c_int64_t), allocatable, intent(out) :: long(:)
    if (present(given)) long = given
  end subroutine

  ! The procedures below do nothing once `status` is a failure.

  subroutine to_integer(given, what, number, status)
    class(*), intent(in) :: given
    character(*), intent(in) :: what
    integer(c_int64_t), intent(out) :: number
    integer, intent(inout) :: status
    number = 0
    select type (given)
    type is (integer(c_int32_t))
      number = given
    type is (integer(c_int64_t))
      number = given
    class default
      if (status == FLUXLINE_OK) status = refuse(what // " takes integers of 4 or 8 bytes")
    end select
  end subroutine

  subroutine to_real(given, what, number, status)
    class(*), intent(in) :: given
    character(*), intent(in) :: what
    real(c_double), intent(out) :: number
    integer, intent(inout) :: status
    number = 0
    select type (given)
    type is (real(c_float))
      number = given
    type is (real(c_double))
      number = given
    type is (integer(c_int32_t))
      number = given
    type is (integer(c_int64_t))
      number = real(given, c_double)
    class default
      if (status == FLUXLINE_OK) status = refuse(what // " takes a number of 4 or 8 bytes")
    end select
  end subroutine

  ! One number for each axis, reversed. `first` is 1 for indices, which C counts from 0.
  subroutine to_axes(given, what, ndim, first, numbers, status)
    integer(c_int64_t), intent(in) :: given(:)
    character(*), intent(in) :: what
    integer, intent(in) :: ndim, first
    integer(c_int64_t), intent(out) :: numbers(FLUXLINE_MAX_DIMS)
    integer, intent(inout) :: status
    if (status /= FLUXLINE_OK) return
    if (size(given) /= ndim .or. ndim > FLUXLINE_MAX_DIMS) then
      status = refuse(what // " needs one number for each axis")
      return
    end if
    numbers(ndim:1:-1) = given - first
    if (first == 1 .and. any(numbers(:ndim) < 0)) status = refuse(what // " counts from 1")
  end subroutine

  subroutine check_size_known(array, status)
    type(located), intent(in) :: array
    integer, intent(inout) :: status
    if (status == FLUXLINE_OK .and. any(array%count(:array%ndim) < 0)) &
      status = refuse("the size of an array declared with * is unknown; give a section of it. " // &
                      "gfortran passes an empty expression alike; assign that to a variable first")
  end subroutine
end module
